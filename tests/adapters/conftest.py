import os

import pytest

from tests.adapters.bench import PLATFORMS, running


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def telegram_durations(monkeypatch):
    monkeypatch.setenv("PTB_TIMEDELTA", "1")  # Else every 429 brings a deprecation warning.


@pytest.fixture(params=PLATFORMS)
async def bench(request):
    """Every platform in turn. A module about one platform overrides this."""
    async with running(request.param) as bench:
        yield bench


@pytest.fixture
def prompt_acknowledgements(monkeypatch):
    """Makes a command count as slow without a long wait."""
    for module in ("adapters.slack.listeners", "adapters.discord.interactions", "tests.fakes.platform"):
        monkeypatch.setattr(f"{module}.ACK_SECONDS", 0.02)
