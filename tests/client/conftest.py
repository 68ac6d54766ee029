import pytest

from tests.support.home import PEOPLE


@pytest.fixture
def machine(home):
    """Set up at a known port, with the service not started yet."""
    home.configure(**PEOPLE)
    home.url = f"http://127.0.0.1:{home.reserve_port()}"
    home.token = "operator-token-for-tests"
    (home.state / "operator-token").write_text(home.token)
    return home


@pytest.fixture
async def served(machine):
    await machine.serve()
    yield machine
    machine.check_log()
