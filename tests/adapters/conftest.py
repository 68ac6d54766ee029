import pytest

from tests.adapters.harness import PLATFORMS, running


@pytest.fixture(params=PLATFORMS)
async def harness(request):
    """Every platform in turn. A module about one platform overrides this."""
    async with running(request.param) as harness:
        yield harness


@pytest.fixture
def prompt_acknowledgements(monkeypatch):
    """Makes a command count as slow without a long wait."""
    for module in ("adapters.slack.listeners", "adapters.discord.interactions", "tests.fakes.platform"):
        monkeypatch.setattr(f"{module}.ACK_SECONDS", 0.02)
