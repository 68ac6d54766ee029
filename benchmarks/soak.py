"""Does anything grow? `python -m benchmarks.soak` keeps a service under a steady load, with pruning on."""

import argparse
import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from benchmarks.rig import MIB, Rig, cpu_seconds, new_rig
from tests.fakes.waiting import until
from tests.support.home import PLACES

TASKS_A_SECOND = 2
SAMPLES = 10
_HEADINGS = ("Minute", "Tasks made", "Tasks kept", "Memory", "Open files", "Threads", "WAL", "Database", "CPU")


class Load:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._fakes = itertools.cycle(rig.fakes.values())
        self.tasks_made = 0

    async def run_task(self) -> None:
        home, fake = self._rig.home, next(self._fakes)
        task_id = await home.create(f"Export batch {self.tasks_made}", to=PLACES[fake.name].me)
        await home.post(f"/v1/tasks/{task_id}/progress", percent=50)
        await home.post(f"/v1/tasks/{task_id}/finish", status="succeeded" if self.tasks_made % 10 else "failed")
        self.tasks_made += 1

    async def ask_for_boards(self) -> None:
        for fake in self._rig.fakes.values():
            me = PLACES[fake.name].me
            assert await fake.command(me, me), f"/tasks got no answer on {fake.name}"

    async def run_command(self) -> None:
        await self._rig.taskbell("run", "--to", PLACES["telegram"].me, "--", "seq", "1000")
        self.tasks_made += 1


async def _every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.gather(chore(), asyncio.sleep(seconds))


async def _print_samples(rig: Rig, load: Load, seconds: float) -> None:
    print(f"| {' | '.join(_HEADINGS)} |\n{'|---' * len(_HEADINGS)}|")
    process, database, began = rig.process, rig.home.database, time.monotonic()
    for _ in range(SAMPLES):
        cpu_before = cpu_seconds(process)
        await asyncio.sleep(seconds / SAMPLES)
        cells = (
            f"{(time.monotonic() - began) / 60:.0f}",
            f"{load.tasks_made:,}",
            f"{await _sum_of_metric(rig, 'taskbell_tasks'):,}",
            f"{process.memory_info().rss / MIB:.1f} MiB",
            str(process.num_fds()),
            str(process.num_threads()),
            *(f"{file.stat().st_size / MIB:.1f} MiB" for file in (Path(f"{database}-wal"), database)),
            f"{(cpu_seconds(process) - cpu_before) / (seconds / SAMPLES):.1%}",
        )
        print(f"| {' | '.join(cells)} |", flush=True)


async def _sum_of_metric(rig: Rig, name: str) -> int:
    lines = (await rig.home.api.get("/metrics")).text.splitlines()
    return round(sum(float(line.split()[-1]) for line in lines if line.startswith(name + "{")))


async def soak(seconds: float) -> None:
    # Tasks are kept for a tenth of the run, so that the ledger reaches its level early.
    async with new_rig(timing={"keep": f"{max(1, round(seconds / SAMPLES))}s"}) as rig:
        await rig.serve()
        load = Load(rig)
        chores = ((1 / TASKS_A_SECOND, load.run_task), (10, load.ask_for_boards), (60, load.run_command))
        async with asyncio.TaskGroup() as group:
            loops = [group.create_task(_every(*chore)) for chore in chores]
            await _print_samples(rig, load, seconds)
            for loop in loops:
                loop.cancel()

        async def is_all_sent() -> bool:
            return await _sum_of_metric(rig, "taskbell_outbox_depth") == 0

        await until(is_all_sent)
        await rig.home.stop()
        print("\nThe outbox emptied, and the service logged no traceback.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    asyncio.run(soak(parser.parse_args().minutes * 60))
