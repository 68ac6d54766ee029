"""Several machines that share one PostgreSQL ledger."""

from contextlib import AsyncExitStack, asynccontextmanager, suppress

from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger import nodes
from ledger.errors import Unavailable
from tests.fakes.waiting import until
from tests.support.home import Home


@asynccontextmanager
async def homes_in(folder, count):
    async with AsyncExitStack() as stack:
        homes = [Home(folder / f"node{number}") for number in range(count)]
        for home in homes:
            stack.push_async_callback(home.close)
        yield homes


async def holder_of(platform, homes):
    """Wait until one of these has the platform's account connected."""
    by_pid = {home.service.pid: home for home in homes}

    async def holder():
        with suppress(Unavailable):
            for service in await ledger.read(nodes.checked_in):
                states = {account.channel: account.state for account in service.accounts}
                if service.pid in by_pid and states[platform] in ("connected", "sends_failing"):
                    return by_pid[service.pid]
        return None

    async with SettingsProvider(StateFolder(homes[0].state)).open_ledger() as ledger:
        return await until(holder, 90)
