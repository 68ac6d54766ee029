"""Task lifecycles a second on PostgreSQL: on loopback, 1 ms away, and through several nodes."""

import asyncio
import os
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from urllib.parse import urlsplit

import asyncpg
import procrastinate

from benchmarks import distance, throughput
from benchmarks.figures import Figure, Sampler, medians
from benchmarks.rig import Rig, new_rig
from benchmarks.run import Run
from benchmarks.throughput import CALLERS
from tests.support.postgres import own_server

_CONNECTIONS = 8  # As many as a ledger has.


async def _new_database(stack: AsyncExitStack, server: str) -> str:
    name, admin = f"taskbell_benchmark_{uuid.uuid4().hex}", await asyncpg.connect(server)
    stack.push_async_callback(admin.close)
    await admin.execute(f"CREATE DATABASE {name}")
    stack.push_async_callback(admin.execute, f"DROP DATABASE {name} WITH (FORCE)")
    return urlsplit(server)._replace(path=f"/{name}").geturl()


async def _near_and_far(stack: AsyncExitStack) -> tuple[str, str]:
    near = os.environ.get("TASKBELL_BENCHMARK_POSTGRES") or stack.enter_context(own_server())[0]
    connection = await asyncpg.connect(near)
    try:
        if {await connection.fetchval(f"SHOW {name}") for name in ("fsync", "synchronous_commit")} != {"on"}:
            raise SystemExit("The benchmarks need a PostgreSQL server with fsync and synchronous_commit on.")
    finally:
        await connection.close()
    return near, await stack.enter_async_context(distance.far_from(near))


async def _nothing() -> None:
    pass


@asynccontextmanager
async def _procrastinate(url: str, each: int) -> AsyncIterator[Sampler]:
    """Give a sampler that defers no-op jobs from as many callers as ours, and then works them off as many at once."""
    connector = procrastinate.PsycopgConnector(conninfo=url, min_size=_CONNECTIONS, max_size=_CONNECTIONS)
    async with procrastinate.App(connector=connector).open_async() as app:
        await app.schema_manager.apply_schema_async()
        job = app.task(name="nothing")(_nothing)

        async def defer() -> None:
            for _ in range(each):
                await job.defer_async()

        async def jobs_a_second() -> float:
            began = time.perf_counter()
            await asyncio.gather(*(defer() for _ in range(CALLERS)))
            await app.run_worker_async(
                concurrency=CALLERS, wait=False, listen_notify=False, install_signal_handlers=False
            )
            return CALLERS * each / (time.perf_counter() - began)

        yield jobs_a_second


async def in_process(run: Run) -> AsyncIterator[Figure]:
    async with AsyncExitStack() as stack:
        for place, server in zip(("on loopback", "1 ms away"), await _near_and_far(stack), strict=True):
            rig = await stack.enter_async_context(new_rig(platforms=(), database=await _new_database(stack, server)))
            peer = _procrastinate(await _new_database(stack, server), run.rounds(4))
            async with rig.settings().open_ledger() as ledger, peer as jobs_a_second:
                ours, theirs = await medians(
                    run.rounds(5), partial(throughput.in_process, ledger, CALLERS, run.rounds(10)), jobs_a_second
                )
            yield Figure(f"Lifecycles on PostgreSQL {place}", ours, theirs, "procrastinate", "/s", at_least=2)


async def over_http(run: Run) -> AsyncIterator[Figure]:
    async with AsyncExitStack() as stack:

        async def serving(server: str, count: int) -> list[Rig]:
            url = await _new_database(stack, server)
            rigs = [await stack.enter_async_context(new_rig(platforms=(), database=url)) for _ in range(count)]
            for rig in rigs:
                await rig.serve()
            return rigs

        near, far = await _near_and_far(stack)
        # Each has a database of its own, so that idle nodes do not share in the work of one.
        fleets = [await serving(near, 1), await serving(far, 1), await serving(far, 3)]
        on_loopback, away, three = await medians(
            run.rounds(7), *(partial(throughput.over_http, rigs, run.rounds(10)) for rigs in fleets)
        )
    yield Figure("The same as three HTTP calls each, 1 ms away", away, on_loopback, "on loopback", "/s", at_least=0.5)
    yield Figure("The same through three nodes", three, away, "one node", "/s", at_least=1)
