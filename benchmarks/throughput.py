"""Task lifecycles a second on SQLite: create, start and finish, with the timeline and a notice."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial

from benchmarks import bare_http, baselines
from benchmarks.figures import Figure, Sampler, medians
from benchmarks.rig import Rig, new_rig
from benchmarks.run import Run
from bot.operations import task_reports
from bot.operations.calls import Caller
from bot.web.task_calls import MAX_BATCH_CALLS
from ledger.database import Ledger

CALLERS = 64
_TO = "telegram:111"
_HUEY = "huey's no-op tasks"
_numbers = itertools.count()  # No two tasks have the same text, so that no cache flatters the figure.


def _new_task(to: str = _TO) -> dict[str, str]:
    number = next(_numbers)
    return {"task": f"python export.py --part {number}", "label": f"Export {number}", "to": to}


def _result() -> dict[str, str]:
    return {"status": "succeeded", "summary": f"Wrote {next(_numbers)} rows."}


async def lifecycle(ledger: Ledger, to: str = _TO) -> None:
    caller = Caller()
    task, _ = await ledger.write(task_reports.create, caller, task_reports.Create.model_validate(_new_task(to)), None)
    await ledger.write(task_reports.start, caller, task.task_id, task_reports.Start.model_validate({}))
    await ledger.write(task_reports.finish, caller, task.task_id, task_reports.Finish.model_validate(_result()))


async def _rate(callers: int, each: int, caller: Callable[[], Awaitable[None]]) -> float:
    began = time.perf_counter()
    await asyncio.gather(*(caller() for _ in range(callers)))
    return callers * each / (time.perf_counter() - began)


async def in_process(ledger: Ledger, callers: int, each: int) -> float:
    async def caller() -> None:
        for _ in range(each):
            await lifecycle(ledger)

    return await _rate(callers, each, caller)


async def over_http(rigs: Sequence[Rig], each: int) -> float:
    """The callers are spread evenly over the nodes."""
    nodes = itertools.cycle(rigs)

    async def caller() -> None:
        async with bare_http.connected(next(nodes).home) as api:
            for _ in range(each):
                task_id = (await api.call("POST", "/v1/tasks", **_new_task()))["taskId"]
                await api.call("POST", f"/v1/tasks/{task_id}/start")
                await api.call("POST", f"/v1/tasks/{task_id}/finish", **_result())

    return await _rate(CALLERS, each, caller)


async def _in_batches(rig: Rig, batches: int, size: int) -> float:
    async def caller() -> None:
        async with bare_http.connected(rig.home) as api:
            for _ in range(batches):
                calls = [{"path": "/v1/tasks", "body": _new_task() | _result()} for _ in range(size)]
                results = (await api.call("POST", "/v1/batch", calls=calls))["results"]
                assert [result["body"]["status"] for result in results] == ["succeeded"] * size

    return await _rate(2, batches * size, caller)


def _huey(run: Run) -> Sampler:
    tasks = CALLERS * run.rounds(10)
    return partial(asyncio.to_thread, baselines.huey_tasks_a_second, run.folder / "huey.db", tasks)


async def lifecycles(run: Run) -> AsyncIterator[Figure]:
    each = run.rounds(10)

    def bare(commits: int, per_commit: int) -> Awaitable[float]:
        return asyncio.to_thread(baselines.bare_lifecycles_a_second, run.folder / "bare.db", commits, per_commit)

    async with new_rig() as rig, rig.settings().open_ledger() as ledger:
        many, huey, bare_many, one, bare_one = await medians(
            run.rounds(11),
            partial(in_process, ledger, CALLERS, each),
            _huey(run),
            partial(bare, each, CALLERS),
            partial(in_process, ledger, 1, 10 * each),
            partial(bare, 10 * each, 1),
        )
    yield Figure(f"Lifecycles, {CALLERS} callers", many, huey, _HUEY, "/s", at_least=2)
    yield Figure(f"Lifecycles, {CALLERS} callers", many, bare_many, f"bare sqlite3, {CALLERS} to a commit", "/s")
    yield Figure("Lifecycles, one caller", one, huey, _HUEY, "/s")
    yield Figure("Lifecycles, one caller", one, bare_one, "bare sqlite3, one to a commit", "/s")


async def http(run: Run) -> AsyncIterator[Figure]:
    async with new_rig(platforms=()) as rig:
        await rig.serve()
        singly, huey, batched = await medians(
            run.rounds(11),
            partial(over_http, [rig], run.rounds(10)),
            _huey(run),
            partial(_in_batches, rig, run.rounds(2), run.rounds(MAX_BATCH_CALLS)),
        )
    yield Figure(f"Lifecycles as three HTTP calls each, {CALLERS} callers", singly, huey, _HUEY, "/s", at_least=0.5)
    yield Figure("Finished tasks through batch calls, 2 callers", batched, huey, _HUEY, "/s", at_least=2)
