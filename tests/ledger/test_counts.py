"""The counts that triggers keep must agree with counting the tasks."""

import random
from collections import Counter
from dataclasses import replace

from ledger.board import rows
from ledger.maintenance import people_sync, sweep
from ledger.tasks import listing
from ledger.tasks import records as tasks
from ledger.tasks.listing import Filter
from ledger.tasks.records import NotifyPolicy, Runtime, Status
from ledger.timing import HOUR, MINUTE, Timing

CHANNEL = "agent:main:slack:channel:C1"
THREAD = f"{CHANNEL}:thread:1.1"
MOVED = "agent:main:slack:channel:C2"


async def check(tx):
    stored = await tasks.select(tx, "TRUE")
    groups = Counter((task.status, task.runtime) for task in stored)
    assert {(status, runtime): number for status, runtime, number in await listing.groups(tx)} == groups
    assert await listing.count(tx, Filter(Runtime.CLI, Status.FAILED)) == groups[Status.FAILED, Runtime.CLI]
    for key in (CHANNEL, THREAD, MOVED):
        shown = [
            task
            for task in stored
            if task.owner_key.startswith(key)
            and not task.is_live
            and task.ended_at >= tx.now - tx.timing.board_recent
            and task.cleanup_after > tx.now
        ]
        assert (await rows.recent(tx, key)).totals.ended == len(shown)


async def test_they_follow_ends_expiry_pruning_and_merged_sessions(ledger):
    ledger.current_rules = replace(ledger.current_rules, timing=Timing(board_recent=HOUR, keep_lost=15 * MINUTE))
    chance = random.Random(1)
    for step in range(60):
        task = await ledger.new(
            session_key=chance.choice((CHANNEL, THREAD)),
            runtime=chance.choice((Runtime.CLI, Runtime.CRON)),
            notify_policy=NotifyPolicy.SILENT,
        )
        if status := chance.choice((None, Status.SUCCEEDED, Status.FAILED, Status.LOST)):
            await ledger.finish(task, status)
        if step == 30:
            await ledger.write(people_sync.merge_sessions, CHANNEL, MOVED)
        if step % 20 == 19:
            assert (await sweep.sweep(ledger)).pruned
        ledger.skip(chance.randrange(6 * MINUTE))
        await ledger.read(check)
    await ledger.write(lambda tx: tx.run("DELETE FROM task_runs"))
    await ledger.read(check)
    assert await ledger.read(lambda tx: tx.rows("SELECT * FROM board_counts")) == []
