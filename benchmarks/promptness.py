"""How soon results arrive: `python -m benchmarks.promptness`. It runs the installed service on the fake platforms."""

import asyncio
import statistics
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

from tests.support.home import FAKES, PEOPLE, PLACES, Home

ROUNDS = 10
OUTAGE_SECONDS = 12


async def seconds_to_arrive(home: Home, fake, **place: str) -> list[float]:
    times = []
    for _ in range(ROUNDS):
        task_id = await home.create(**place)
        await asyncio.sleep(1.1)  # So that no rate limit is part of the figure.
        began = time.monotonic()
        await home.post(f"/v1/tasks/{task_id}/finish", status="succeeded")
        await fake.wait_for_post(PLACES[fake.name].me, task_id)
        times.append(time.monotonic() - began)
    return times


async def seconds_to_resume(home: Home, fake) -> float:
    await fake.go_down()
    task_id = await home.complete(to=PLACES[fake.name].me)
    await asyncio.sleep(OUTAGE_SECONDS)
    await fake.come_back()
    began = time.monotonic()
    await fake.wait_for_post(PLACES[fake.name].me, task_id, timeout=60)
    return time.monotonic() - began


async def main() -> None:
    async with AsyncExitStack() as stack:
        home = Home(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.push_async_callback(home.close)
        fakes = [await stack.enter_async_context(fake()) for fake in FAKES.values()]
        home.configure(*fakes, **PEOPLE)
        await home.serve()
        print("| Platform | Direct, median | By the heartbeat, median | The same, slowest | After a 12 s outage |")
        print("|---|---|---|---|---|")
        for fake in fakes:
            me = PLACES[fake.name].me
            await fake.command(me, me)
            direct = await seconds_to_arrive(home, fake, to=me)
            woken = await seconds_to_arrive(home, fake, notifyPolicy="done_only")
            figures = (
                statistics.median(direct),
                statistics.median(woken),
                max(woken),
                await seconds_to_resume(home, fake),
            )
            print(f"| {fake.name.title()} | {' | '.join(f'{seconds:.2f} s' for seconds in figures)} |")


if __name__ == "__main__":
    asyncio.run(main())
