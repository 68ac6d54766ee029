"""How soon another node takes over: `python -m benchmarks.failover`. It starts a PostgreSQL server of its own."""

import asyncio
import signal
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

from tests.fakes.waiting import until
from tests.support import postgres
from tests.support.home import FAKES, PEOPLE, PLACES, Home
from tests.support.nodes import holder_of, homes_in


async def seconds_until_answered(homes: list[Home], fakes: list, blow: signal.Signals) -> list[float]:
    """Strike the node that holds the accounts, and ask for the board until each platform gets one."""

    async def ask(fake) -> float:
        me, before = PLACES[fake.name].me, len(fake.posts)

        async def is_answered() -> bool:
            await fake.command(me, me, wait=False)
            await asyncio.sleep(0.25)
            return len(fake.posts) > before

        await until(is_answered, 60)
        return time.monotonic() - began

    holders = {await holder_of(fake.name, homes) for fake in fakes}
    if len(holders) == len(homes):
        holders.pop()
    began = time.monotonic()
    for home in holders:
        home.send(blow)
    seconds = await asyncio.gather(*map(ask, fakes))
    for home in holders:
        await home.stop(signal.SIGKILL)
        await home.serve()
    return seconds


async def main() -> None:
    async with AsyncExitStack() as stack:
        url, _ = stack.enter_context(postgres.own_server())
        homes = await stack.enter_async_context(homes_in(Path(stack.enter_context(tempfile.TemporaryDirectory())), 3))
        fakes = [await stack.enter_async_context(fake()) for fake in FAKES.values()]
        for home in homes:
            home.configure(*fakes, database=url, **PEOPLE)
            await home.serve()
        print("| Seconds until `/tasks` is answered | " + " | ".join(fake.name.title() for fake in fakes) + " |")
        print("|---" * (len(fakes) + 1) + "|")
        for what, blow in (("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP)):
            seconds = await seconds_until_answered(homes, fakes, blow)
            print(f"| The holder is {what} | {' | '.join(f'{each:.1f}' for each in seconds)} |")


if __name__ == "__main__":
    asyncio.run(main())
