"""What Taskbell's processes cost in time to start, and in memory."""

import asyncio
import json
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any

import psutil

from benchmarks.figures import Figure, Sampler, medians, timed
from benchmarks.rig import MIB, Rig, cpu_seconds, new_rig
from benchmarks.run import SMALL_LEDGER, Run
from tests.fakes.waiting import until
from tests.support.home import PLACES, TASKBELL

_LIBRARIES = """
import aiosqlite, pydantic, rich.table, typer
class Model(pydantic.BaseModel):
    number: int
"""
_BARE_PYTHON = (sys.executable, "-c", "import json, socket, subprocess, threading")
_STARTED_AT_ONCE = 2


async def launch(run: Run) -> AsyncIterator[Figure]:
    _, rig = await run.filled()

    async def import_libraries() -> None:
        result = await rig.home.cli("-c", _LIBRARIES, program=sys.executable)
        assert result.code == 0, result.err

    bare, ours = await medians(run.rounds(31), timed(import_libraries), timed(partial(rig.taskbell, "tasks", "list")))
    yield Figure("`tasks list`, as a process", ours, bare, "importing its libraries", "ms", at_most=1.5)
    async with new_rig(["telegram"], jobs={"nothing": {"command": ["true"]}}) as rig:
        await rig.serve()
        samplers = await _runner_samplers(rig, run.sized(20, 2))
        bare, *measured = await medians(
            run.rounds(21), timed(partial(_succeed, rig, *_BARE_PYTHON)), *samplers.values()
        )
    for work, seconds in zip(samplers, measured, strict=True):
        yield Figure(work, seconds, bare, "a bare Python", "ms", at_most=3)


async def _succeed(rig: Rig, program: str, *arguments: str, **env: str) -> None:
    result = await rig.home.cli(*arguments, program=program, env=env)
    assert (result.code, result.err) == (0, "")


async def _runner_samplers(rig: Rig, steps: int) -> dict[str, Sampler]:
    home, me, task_id = rig.home, PLACES["telegram"].me, await rig.home.create()
    flow = {"name": "Steps", "steps": [{"id": f"s{number}", "run": "true"} for number in range(steps)]}
    (home.path / "flow.yaml").write_text(json.dumps(flow))

    async def newest_once_ended(count: int, since: float) -> list[dict[str, Any]]:
        async def ended() -> list[dict[str, Any]]:
            await asyncio.sleep(0.2)  # Asking more often would slow what is measured.
            found = (await home.api.get("/v1/tasks", params={"limit": count})).json()["tasks"]
            are_done = all(task["status"] == "succeeded" and task["createdAt"] >= since * 1000 for task in found)
            return found if are_done else []

        return await until(ended, 120)

    async def step() -> float:
        """From one step's end to the next one's."""
        since = time.time()
        await rig.taskbell("tasks", "flow", "run", "flow.yaml")
        last, *_, first = await newest_once_ended(steps, since)
        return (last["endedAt"] - first["endedAt"]) / (steps - 1) / 1000

    async def job() -> float:
        """From its request to the end of a command that does nothing."""
        since = time.time()
        await rig.fakes["telegram"].command(me, me, "run nothing")
        (task,) = await newest_once_ended(1, since)
        return (task["endedAt"] - task["createdAt"]) / 1000

    return {
        "`run -- true`": timed(partial(_succeed, rig, TASKBELL, "run", "--notify", "silent", "--", "true")),
        "`progress`": timed(partial(_succeed, rig, TASKBELL, "progress", "half way", TASKBELL_TASK_ID=task_id)),
        "A flow step": step,
        "A job's start": job,
    }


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
        running += await asyncio.gather(*(start() for _ in range(count - 1)))
        each = sum(_memory_with_children(process.pid) for process in running) / count
        await asyncio.gather(*(process.communicate(b"\n") for process in running))

        async def all_succeeded() -> bool:
            return [task["status"] for task in await rig.home.tasks()] == ["succeeded"] * count

        await until(all_succeeded, 120)  # A result that found the write lock taken arrives by the spool.
    yield Figure(f"Memory for each of {count} commands at once", each, 12 * MIB, "the budget", "MiB", at_most=1)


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
