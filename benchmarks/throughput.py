"""Task lifecycles a second: create, start and finish, with the timeline and a notice."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from benchmarks import bare_http, baselines
from benchmarks.figures import Figure, medians
from benchmarks.rig import new_rig
from benchmarks.run import Run
from bot.operations import task_reports
from ledger.database import Ledger

CALLERS = 64
_CREATE = {"task": "python export.py --all", "label": "Nightly export", "to": "telegram:111"}
_FINISH = {"status": "succeeded", "summary": "Wrote 1200 rows."}


async def lifecycle(ledger: Ledger, to: str = _CREATE["to"]) -> None:
    caller = task_reports.Caller()
    task, _ = await ledger.write(
        task_reports.create, caller, task_reports.Create.model_validate(_CREATE | {"to": to}), None
    )
    await ledger.write(task_reports.start, caller, task.task_id, task_reports.Start.model_validate({}))
    await ledger.write(task_reports.finish, caller, task.task_id, task_reports.Finish.model_validate(_FINISH))


async def _rate(callers: int, each: int, caller: Callable[[int], Awaitable[None]]) -> float:
    began = time.perf_counter()
    await asyncio.gather(*(caller(each) for _ in range(callers)))
    return callers * each / (time.perf_counter() - began)


async def lifecycles(run: Run) -> AsyncIterator[Figure]:
    each = run.rounds(10)
    async with new_rig() as rig, rig.settings().open_ledger() as ledger:

        async def caller(times: int) -> None:
            for _ in range(times):
                await lifecycle(ledger)

        def bare(commits: int, per_commit: int) -> Awaitable[float]:
            return asyncio.to_thread(baselines.bare_lifecycles_a_second, run.folder / "bare.db", commits, per_commit)

        many, huey, bare_many, one, bare_one = await medians(
            run.rounds(15),
            partial(_rate, CALLERS, each, caller),
            partial(asyncio.to_thread, baselines.huey_tasks_a_second, run.folder / "huey.db", CALLERS * each),
            partial(bare, each, CALLERS),
            partial(_rate, 1, 10 * each, caller),
            partial(bare, 10 * each, 1),
        )
    yield Figure(f"Lifecycles, {CALLERS} callers", many, huey, "huey's no-op tasks", "/s", at_least=1.5)
    yield Figure(f"Lifecycles, {CALLERS} callers", many, bare_many, f"bare sqlite3, {CALLERS} to a commit", "/s")
    yield Figure("Lifecycles, one caller", one, huey, "huey's no-op tasks", "/s")
    yield Figure("Lifecycles, one caller", one, bare_one, "bare sqlite3, one to a commit", "/s")


async def http(run: Run) -> AsyncIterator[Figure]:
    async with new_rig(platforms=()) as rig:
        await rig.serve()

        async def reporter(requests: int) -> None:
            async with bare_http.connected(rig.home) as api:
                for _ in range(requests // 3):
                    task_id = (await api.call("POST", "/v1/tasks", **_CREATE))["taskId"]
                    await api.call("POST", f"/v1/tasks/{task_id}/start")
                    await api.call("POST", f"/v1/tasks/{task_id}/finish", **_FINISH)

        async def prober(requests: int) -> None:
            async with bare_http.connected(rig.home) as api:
                for _ in range(requests):
                    await api.call("GET", "/healthz")

        each = 3 * run.rounds(6)
        reported, empty = await medians(
            run.rounds(15), partial(_rate, CALLERS, each, reporter), partial(_rate, CALLERS, each, prober)
        )
    yield Figure(f"Their requests over HTTP, {CALLERS} callers", reported, empty, "`/healthz`", "/s", at_least=1 / 3)
