"""URLs as managed services give them, against a server with TLS, and through PgBouncer."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from ledger.errors import Unavailable
from tests.fakes.waiting import until
from tests.support import postgres
from tests.support.ledgers import ClockedLedger


@pytest.fixture(scope="module")
def tls_server():
    """Gives its URL by the name in its certificate, and that certificate."""
    with postgres.own_server() as (url, restart), tempfile.TemporaryDirectory() as folder:
        key, certificate = Path(folder, "key"), Path(folder, "certificate")
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost"
        names = ["-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate]
        subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True)
        for path in (folder, key, certificate) if os.geteuid() == 0 else ():
            shutil.chown(path, "postgres")
        for setting in ("ssl = on", f"ssl_key_file = '{key}'", f"ssl_cert_file = '{certificate}'"):
            postgres.execute(url, f"ALTER SYSTEM SET {setting}")
        restart()
        yield url.replace("127.0.0.1", "localhost"), certificate


async def is_encrypted(url):
    async with ClockedLedger(url) as ledger:
        await ledger.new()
        return await ledger.read(lambda tx: tx.value("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"))


async def test_managed_urls_work_and_are_as_safe_as_they_ask(tls_server, monkeypatch):
    url, certificate = tls_server
    assert await is_encrypted(f"{url}?sslmode=require&channel_binding=prefer&connect_timeout=10&keepalives=1")
    assert await is_encrypted(f"{url}?sslmode=require&channel_binding=require&sslrootcert={certificate}")
    for query, cause in (
        ("sslmode=require&channel_binding=require", "channel_binding=require.*certificate"),
        ("sslrootcert=system", "certificate"),
        ("sslrootcert=system&sslmode=require", "sslrootcert=system.*verify-full"),
        ("sslmode=verify-full&sslrootcert=/missing", "sslrootcert"),
        ("require_auth=scram-sha-256", "require_auth"),
        ("gssencmode=require", "gssencmode"),
        ("connect_timeout=soon", "connect_timeout"),
        ("sslmode=always", "sslmode"),
        ("pgbouncer=true", "pgbouncer"),
    ):
        with pytest.raises(Unavailable, match=cause):
            await is_encrypted(f"{url}?{query}")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    for query in ("sslmode=require&channel_binding=require", "sslmode=verify-full&sslrootcert=system"):
        assert await is_encrypted(f"{url}?{query}")
    with pytest.raises(Unavailable, match="certificate"):
        await is_encrypted(f"{url.replace('localhost', '127.0.0.1')}?sslrootcert=system")


@contextmanager
def pgbouncer(url, mode):
    program, server = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin"), urlsplit(url)
    if program is None:
        pytest.skip("needs PgBouncer")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.NamedTemporaryFile("w", suffix=".ini") as settings:
        settings.write(
            f"[databases]\nledger = host={server.hostname} port={server.port} user={server.username} "
            f"dbname={server.path[1:]}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n"
            f"unix_socket_dir =\nauth_type = any\npool_mode = {mode}\n"
        )
        settings.flush()
        user = ["--user", "postgres"] if os.geteuid() == 0 else []  # It refuses to run as root.
        with subprocess.Popen([program, "--quiet", *user, settings.name]) as process:
            try:
                yield f"postgresql://any@127.0.0.1:{port}/ledger", port
            finally:
                process.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


async def test_a_pooler_works_in_session_mode_and_is_refused_in_transaction_mode():
    with postgres.scratch_database() as direct:
        with pgbouncer(direct, "session") as (url, port):
            await until(lambda: is_listening(port))
            for _ in range(2):
                async with ClockedLedger(url) as ledger:
                    assert (await ledger.ended()).status == "succeeded"
        with pgbouncer(direct, "transaction") as (url, port):
            await until(lambda: is_listening(port))
            for _ in range(2):
                async with ClockedLedger(url) as ledger:
                    with pytest.raises(Unavailable, match="pooler in transaction mode"):
                        await ledger.new()
