"""Which certificates the adapters trust, against fakes that speak TLS."""

import shutil
import ssl
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import truststore

from adapters.tls import tls_context
from tests.adapters.harness import PLATFORMS, AdapterHarness


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    folder = tmp_path_factory.mktemp("tls")
    request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=fake -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", *request.split(), "-keyout", "key.pem", "-out", "cert.pem"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem"


@pytest.fixture(autouse=True)
def fresh_trust(monkeypatch):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    tls_context.cache_clear()
    yield
    tls_context.cache_clear()


@pytest.fixture(params=PLATFORMS)
async def fake(request, certificate):
    fake = PLATFORMS[request.param].fake()
    fake.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    fake.tls.load_cert_chain(certificate, certificate.with_name("key.pem"))
    async with fake:
        yield fake


@pytest.fixture
def on_macos(monkeypatch):
    monkeypatch.setattr("adapters.tls.sys", SimpleNamespace(platform="darwin"))
    # There, truststore does not read OpenSSL's file for each connection, which on a busy machine takes seconds.
    monkeypatch.setattr(sys.modules["truststore._api"], "_configure_context", nullcontext)


@pytest.fixture(params=["here", "on macOS"])
def anywhere(request):
    if request.param == "on macOS":
        request.getfixturevalue("on_macos")


async def assert_it_works(fake):
    async with AdapterHarness(fake) as harness:
        assert harness.host.states == ["ready"]
        assert await fake.command(harness.user, harness.user)
        assert (await harness.send(harness.chat)).address == harness.chat


async def test_an_unknown_certificate_is_refused_by_name(fake, anywhere, monkeypatch):
    monkeypatch.setattr("adapters.network.CONNECT_SECONDS", 60)  # A busy machine must not end it as a timeout first.
    findings = [each.finding for each in await AdapterHarness(fake).adapter.check()]
    assert findings
    assert [each for each in findings if "certificate is not trusted; SSL_CERT_FILE" not in each] == []


async def test_ssl_cert_file_names_what_is_trusted(fake, anywhere, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    await assert_it_works(fake)


async def test_on_macos_what_only_the_systems_store_knows_is_trusted(fake, on_macos, certificate, monkeypatch):
    class SystemStore(truststore.SSLContext):
        def __init__(self, protocol):
            super().__init__(protocol)
            self.load_verify_locations(certificate)

    monkeypatch.setattr("adapters.tls.truststore", SimpleNamespace(SSLContext=SystemStore))
    await assert_it_works(fake)
