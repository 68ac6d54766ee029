"""What Taskbell's processes cost in time to start, and in memory."""

import asyncio
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

import psutil

from benchmarks.figures import Figure, medians, timed
from benchmarks.rig import MIB, Rig, cpu_seconds, new_rig
from benchmarks.run import SMALL_LEDGER, Run
from tests.fakes.waiting import until

_LIBRARIES = """
import aiosqlite, pydantic, rich.table, typer
class Model(pydantic.BaseModel):
    number: int
"""
_STARTED_AT_ONCE = 2


async def launch(run: Run) -> AsyncIterator[Figure]:
    _, rig = await run.filled()

    async def import_libraries() -> None:
        result = await rig.home.cli("-c", _LIBRARIES, program=sys.executable)
        assert result.code == 0, result.err

    commands = ("tasks list", "run -- true")
    bare, *ours = await medians(
        run.rounds(31), timed(import_libraries), *(timed(partial(rig.taskbell, *each.split())) for each in commands)
    )
    for command, seconds in zip(commands, ours, strict=True):
        yield Figure(f"`{command}`, as a process", seconds, bare, "importing its libraries", "ms", at_most=1.5)


async def idle(run: Run) -> AsyncIterator[Figure]:
    processes, seconds = [rig.process for rig in await run.filled()], run.rounds(20)
    await asyncio.sleep(seconds / 3)  # For the work of starting to end.
    before = list(map(cpu_seconds, processes))
    await asyncio.sleep(seconds)
    for tasks, process, used in zip((run.large_ledger, SMALL_LEDGER), processes, before, strict=True):
        work, share = f"Idle on three platforms, {tasks:,} tasks", (cpu_seconds(process) - used) / seconds
        yield Figure(f"{work}: memory", process.memory_info().rss, 150 * MIB, "the budget", "MiB", at_most=1)
        yield Figure(f"{work}: CPU", share, 0.01, "the budget", "% of a core", at_most=1)


def _memory_with_children(pid: int) -> int:
    """By proportional share, since the processes share their libraries."""
    parent = psutil.Process(pid)
    return sum(process.memory_full_info().pss for process in (parent, *parent.children(recursive=True)))


async def many_commands(run: Run) -> AsyncIterator[Figure]:
    count, turns = run.sized(200, 2), asyncio.Semaphore(_STARTED_AT_ONCE)
    async with new_rig() as rig:
        await rig.serve()

        async def start() -> asyncio.subprocess.Process:
            async with turns:
                process = await rig.home.spawn("run", "--", "sh", "-c", "echo; exec cat", stdin=subprocess.PIPE)
                assert await process.stdout.readline() == b"\n"
                return process

        running = [await start()]
        alone = _memory_with_children(running[0].pid)
        running += await asyncio.gather(*(start() for _ in range(count - 1)))
        each = sum(_memory_with_children(process.pid) for process in running) / count
        await asyncio.gather(*(process.communicate(b"\n") for process in running))

        async def all_succeeded() -> bool:
            return [task["status"] for task in await rig.home.tasks()] == ["succeeded"] * count

        await until(all_succeeded, 120)  # A result that found the write lock taken arrives by the spool.
    yield Figure(f"Memory for each of {count} commands at once", each, alone, "one alone", "MiB")


async def _peak_memory(rig: Rig, printed: int) -> int:
    script = f"yes 'a line of the kind that a build prints, again and again' | head -c {printed}"
    process = await rig.home.spawn("run", "--", "sh", "-c", script, stdout=subprocess.DEVNULL)
    supervisor, sizes = psutil.Process(process.pid), []

    def has_ended() -> bool:
        with suppress(psutil.NoSuchProcess):
            sizes.append(supervisor.memory_info().rss)
        return process.returncode is not None

    await until(has_ended, 600)
    assert process.returncode == 0
    return max(sizes)


async def much_output(run: Run) -> AsyncIterator[Figure]:
    much = run.sized(1024, 16)
    async with new_rig() as rig:
        await rig.serve()
        large, small = [await _peak_memory(rig, size * MIB) for size in (much, much // 16)]
    yield Figure(f"Memory while a command prints {much:,} MiB", large, small, f"for {much // 16} MiB", "MiB", 1.1)
