"""How long a chat waits: for a result, and for its board while the service is busy."""

import asyncio
import itertools
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import closing

from telegram import Bot

from benchmarks import bare_http, baselines, history, throughput
from benchmarks.figures import Figure, interleaved, p99
from benchmarks.rig import Rig, new_rig
from benchmarks.run import Run
from ledger.tasks import listing
from tests.fakes.waiting import until

# Lets the service fall idle, and keeps within Telegram's 30 messages a second.
_PAUSE_SECONDS = 0.025
_CHATS_OWED = 100


async def finish_to_send(run: Run) -> AsyncIterator[Figure]:
    chats = itertools.count(1000)  # A new one each time, so that no rate limit is part of the figure.
    async with new_rig() as rig:
        await rig.serve()
        account = rig.fakes["telegram"].settings("bare")
        async with bare_http.connected(rig.home) as api, Bot(account["token"], f"{account['api_url']}/bot") as bot:
            database = run.stack.enter_context(closing(baselines.bare_database(run.folder / "bare.db")))

            async def through_the_service() -> float:
                chat = f"telegram:-{next(chats)}"
                task_id = (await api.call("POST", "/v1/tasks", task="Nightly export", to=chat))["taskId"]
                await asyncio.sleep(_PAUSE_SECONDS)
                finishing = api.call("POST", f"/v1/tasks/{task_id}/finish", status="succeeded")
                return await rig.seconds_to_post(finishing, lambda post: post.address == chat)

            async def bare() -> float:
                await asyncio.sleep(_PAUSE_SECONDS)
                began = time.perf_counter()
                with database:
                    database.execute("INSERT INTO notices VALUES (1)")
                await bot.send_message(-next(chats), "Nightly export succeeded")
                return time.perf_counter() - began

            ours, theirs = await interleaved(run.rounds(200), through_the_service, bare)
    for name, pick in (("median", statistics.median), ("p99", p99)):
        yield Figure(f"Finish to send, {name}", pick(ours), pick(theirs), "a commit and an SDK send", "ms", at_most=3)


async def _boards_while(is_busy: Callable[[], Awaitable[bool]], busy: Rig, idle: Rig, most: int) -> list[float]:
    """The p99 of each. They take turns until `busy` has nothing left to do."""
    taken: list[list[float]] = []
    while not taken or (len(taken) < most and await is_busy()):
        taken.append([await busy.seconds_to_board(), await idle.seconds_to_board()])
    return [p99(samples) for samples in zip(*taken, strict=True)]


async def draining(run: Run) -> AsyncIterator[Figure]:
    notices, (_, idle) = run.sized(10_000, _CHATS_OWED), await run.filled()
    async with new_rig() as rig, rig.settings().open_ledger() as ledger:
        chats = [f"telegram:-{1000 + number}" for number in range(_CHATS_OWED)]
        for _ in range(notices // _CHATS_OWED):
            await asyncio.gather(*(throughput.lifecycle(ledger, chat) for chat in chats))

        async def is_draining() -> bool:
            owed = "SELECT 1 FROM notices WHERE state <> 'delivered' LIMIT 1"
            return bool(await ledger.read(lambda tx: tx.value(owed)))

        await rig.serve()
        busy, calm = await _boards_while(is_draining, rig, idle, run.rounds(300))
    yield Figure(f"`/tasks` while {notices:,} notices drain, p99", busy, calm, "an idle service", "ms", at_most=5)


async def pruning(run: Run) -> AsyncIterator[Figure]:
    large, idle = await run.filled()
    await large.home.stop()
    expired = await asyncio.to_thread(history.expire, large.home.database)
    async with large.settings().open_ledger() as ledger:
        at_first = (await ledger.read(listing.counts)).total

        async def pruned() -> int:
            return at_first - (await ledger.read(listing.counts)).total

        async def is_pruning() -> bool:
            return await pruned() < expired

        await large.serve()
        await until(pruned, 60)
        busy, calm = await _boards_while(is_pruning, large, idle, run.rounds(300))
    yield Figure(f"`/tasks` while {expired:,} tasks are pruned, p99", busy, calm, "an idle service", "ms", at_most=5)
