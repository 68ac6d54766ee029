"""What more nodes give: `python -m benchmarks.nodes`. It starts a PostgreSQL server of its own."""

import asyncio
import itertools
import signal
import statistics
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp

from tests.fakes.waiting import until
from tests.support import postgres
from tests.support.home import FAKES, PEOPLE, PLACES, Home
from tests.support.nodes import holder_of, homes_in

CALLERS = 64
ROUNDS = 3
SECONDS_A_ROUND = 4


async def lifecycles_a_second(homes: list[Home]) -> float:
    async def call(home: Home) -> int:
        done = 0
        async with aiohttp.ClientSession(
            home.url, headers={"Authorization": f"Bearer {home.token}"}, raise_for_status=True
        ) as api:
            while time.monotonic() < began + SECONDS_A_ROUND:
                async with api.post("/v1/tasks", json={"task": "work"}) as answer:
                    path = f"/v1/tasks/{(await answer.json())['taskId']}"
                for step, body in (("start", {}), ("finish", {"status": "succeeded"})):
                    async with api.post(f"{path}/{step}", json=body):
                        pass
                done += 1
        return done

    began = time.monotonic()
    counts = await asyncio.gather(*map(call, itertools.islice(itertools.cycle(homes), CALLERS)))
    return sum(counts) / (time.monotonic() - began)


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
        rates = [(await lifecycles_a_second(homes[:1]), await lifecycles_a_second(homes)) for _ in range(ROUNDS)]
        one, three = map(statistics.median, zip(*rates, strict=True))
        print(f"\nLifecycles a second: {one:.0f} through one node, {three:.0f} through three ({three / one:.2f} times)")


if __name__ == "__main__":
    asyncio.run(main())
