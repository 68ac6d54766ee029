"""Pings a second on SQLite, against the service's own rate of API calls."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from functools import partial

from benchmarks import bare_http
from benchmarks.figures import Figure, medians
from benchmarks.rig import Rig, new_rig
from benchmarks.run import Run
from benchmarks.throughput import CALLERS, over_http
from ledger.checks import definitions
from ledger.tasks.ownership import Requester
from ledger.timing import DAY
from ledger.transaction import Tx

_CALLS = "API calls"


async def add_checks(tx: Tx) -> list[str]:
    return [(await definitions.add(tx, f"job-{number}", Requester(), every=DAY)).uuid for number in range(CALLERS)]


async def pings_a_second(rig: Rig, uuids: Sequence[str], endings: Sequence[str]) -> float:
    async def caller(uuid: str) -> None:
        async with bare_http.connected(rig.home) as api:
            for ending in endings:
                await api.send("GET", f"/ping/{uuid}{ending}")

    began = time.perf_counter()
    await asyncio.gather(*map(caller, uuids))
    return len(uuids) * len(endings) / (time.perf_counter() - began)


async def rates(run: Run) -> AsyncIterator[Figure]:
    async with new_rig(platforms=()) as rig:
        async with rig.settings().open_ledger() as ledger:
            uuids = await ledger.write(add_checks)
        await rig.serve()
        each = run.rounds(10)
        alone, paired, lifecycles = await medians(
            run.rounds(11),
            partial(pings_a_second, rig, uuids, [""] * 2 * each),
            partial(pings_a_second, rig, uuids, ["/start", ""] * each),
            partial(over_http, [rig], each),
        )
    yield Figure(f"Pings of success, {CALLERS} callers", alone, 3 * lifecycles, _CALLS, "/s", at_least=0.6)
    yield Figure(f"Pings of a start and its end, {CALLERS} callers", paired, 3 * lifecycles, _CALLS, "/s")
