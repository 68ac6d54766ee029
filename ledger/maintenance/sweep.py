"""The sweep: settle what is overdue, and remove what has been kept long enough."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ledger import file_transfers
from ledger.agents import sessions as agent_sessions
from ledger.board import countdown
from ledger.database import Ledger
from ledger.delivery import inbound, outbox, system_events, uploads
from ledger.delivery.messages import UNSENT
from ledger.flows.records import LIVE
from ledger.forms import records as forms
from ledger.maintenance import flow_sweep
from ledger.people import history
from ledger.questions import askers
from ledger.tasks import durations, files, leases
from ledger.tasks import records as tasks
from ledger.tasks.records import ACTIVE, UNDELIVERED
from ledger.transaction import Tx

# Small, so that other writers get their turn between batches.
_BATCH = leases.BATCH
_PRUNED_AT_ONCE = 25  # Each task takes rows of many tables and indexes with it.

_UNSTAMPED = f"cleanup_after IS NULL AND NOT {ACTIVE}"
_STILL_UNSENT = f"""EXISTS (
    SELECT 1 FROM notices WHERE task_id = task_runs.task_id AND created_at > :enqueued_since AND (
        state <> 'delivered' OR EXISTS (
            SELECT 1 FROM message_notices JOIN messages ON messages.id = message_id
            WHERE notice_id = notices.id AND messages.{UNSENT})))"""
# A running command still reports under the id of the lost task that it began as.
_STILL_NAMED = "EXISTS (SELECT 1 FROM task_runs AS later WHERE later.task_id = task_runs.continued_as)"
# A step file's flow needs its steps' output for as long as it can be retried.
_STILL_IN_A_FLOW = f"""EXISTS (SELECT 1 FROM flow_runs AS own WHERE own.flow_id = task_runs.parent_flow_id
    AND own.sync_mode = 'managed' AND (own.{LIVE} OR (own.plan_json IS NOT NULL AND own.ended_at > :ended_before)))"""
_STILL_STOPPING = "EXISTS (SELECT 1 FROM task_launches WHERE task_id = task_runs.task_id AND state = 'claimed')"
# A question may stay open for longer than `keep`. Its notices and messages take replies, and show the answer.
_ASKS_A_KEPT_QUESTION = """EXISTS (SELECT 1 FROM approvals
    WHERE approval_id = notices.approval_id AND (decided_at IS NULL OR decided_at >= :before))"""
_UNNEEDED = (
    f"NOT task_runs.{ACTIVE} AND NOT ({_STILL_UNSENT} OR {_STILL_NAMED} OR {_STILL_IN_A_FLOW} OR {_STILL_STOPPING})"
)


@dataclass(frozen=True)
class Swept:
    reconciled: int
    cleanup_stamped: int
    pruned: int
    flows_reconciled: int = 0
    flows_pruned: int = 0
    sessions_pruned: int = 0


def _limits(tx: Tx) -> dict[str, int]:
    return {"enqueued_since": tx.now - tx.timing.keep_undelivered, "ended_before": tx.now - tx.timing.keep}


def _stamp(tx: Tx) -> str:
    keep = f"CASE task_runs.status WHEN 'lost' THEN {tx.timing.keep_lost} ELSE {tx.timing.keep} END"
    return f"coalesce(task_runs.ended_at, last_event_at, task_runs.created_at) + {keep}"


async def preview(tx: Tx) -> Swept:
    expiring = f"coalesce(cleanup_after, {_stamp(tx)}) <= :now AND {_UNNEEDED}"
    may_expire = "(cleanup_after <= :now OR cleanup_after IS NULL)"  # Unlike `expiring`, it has an index.
    return Swept(
        await leases.count_overdue(tx),
        await tx.value(f"SELECT count(*) FROM task_runs WHERE {_UNSTAMPED}"),
        await tx.value(f"SELECT count(*) FROM task_runs WHERE {may_expire} AND {expiring}", **_limits(tx)),
        await flow_sweep.count_unsettled(tx),
        await flow_sweep.count_expired(tx, may_expire, f"NOT coalesce({expiring}, FALSE)"),
        await agent_sessions.count_expired(tx),
    )


async def sweep(ledger: Ledger) -> Swept:
    reconciled = await in_batches(ledger, leases.end_overdue)
    flows_reconciled = await in_batches(ledger, flow_sweep.settle)
    await ledger.write(countdown.mark_outdated)
    await ledger.write(_settle_imported)
    stamped = await in_batches(ledger, _stamp_cleanup)
    await file_transfers.clear_abandoned(ledger)
    pruned = await _prune_tasks(ledger)
    flows_pruned = await in_batches(ledger, flow_sweep.prune)
    await in_batches(ledger, _prune_messages)
    await in_batches(ledger, lambda tx: history.prune(tx, _BATCH))
    await ledger.write(_prune_rest)
    await in_batches(ledger, askers.prune)
    while await ledger.write(uploads.prune_some):
        pass
    await ledger.store.release_space()
    return Swept(reconciled, stamped, pruned, flows_reconciled, flows_pruned, await ledger.write(agent_sessions.sweep))


async def settle_deliveries(tx: Tx) -> None:
    """Give up on overdue deliveries. Only the service calls it, after checking in, so that downtime does not count."""
    await outbox.give_up_overdue(tx)
    await system_events.fail_overdue(tx)


async def in_batches(ledger: Ledger, operation: Callable[[Tx], Awaitable[int]]) -> int:
    total = 0
    while True:
        done = await ledger.write(operation)
        total += done
        if done < _BATCH:
            return total
        # Small checkpoints hold up the next writer for less time than a large one.
        await ledger.checkpoint(truncate=False)


async def _stamp_cleanup(tx: Tx) -> int:
    batch = f"SELECT seq FROM task_runs WHERE {_UNSTAMPED} LIMIT {_BATCH}"
    return len(await tx.rows(f"UPDATE task_runs SET cleanup_after = {_stamp(tx)} WHERE seq IN ({batch}) RETURNING 1"))


async def _prune_tasks(ledger: Ledger) -> int:
    total = 0
    while True:
        pruned = await ledger.write(_prune_some_tasks)
        total += pruned or 0
        if pruned is not None and pruned < _PRUNED_AT_ONCE:
            return total
        await ledger.checkpoint(truncate=False)


async def _prune_some_tasks(tx: Tx) -> int | None:
    """Remove a batch of expired tasks, and count them. None while their files are too large to free in one write."""
    expired = f"SELECT task_id FROM task_runs WHERE cleanup_after <= :now AND {_UNNEEDED} LIMIT {_PRUNED_AT_ONCE}"
    if not (task_ids := await tx.column(expired, **_limits(tx))):
        return 0
    if await files.shrink(tx, task_ids):
        return None
    await durations.remember(tx, task_ids)
    flow_ids = await tx.column("DELETE FROM task_runs WHERE task_id IN :ids RETURNING parent_flow_id", ids=task_ids)
    await flow_sweep.note_pruned_tasks(tx, list(filter(None, flow_ids)))
    return len(flow_ids)


async def _prune_messages(tx: Tx) -> int:
    batch = f"""SELECT id FROM messages WHERE created_at < :before AND NOT {UNSENT} AND NOT EXISTS (
        SELECT 1 FROM message_notices JOIN notices ON notices.id = notice_id
        WHERE message_id = messages.id AND {_ASKS_A_KEPT_QUESTION}) LIMIT {_BATCH}"""
    return len(await tx.rows(f"DELETE FROM messages WHERE id IN ({batch}) RETURNING 1", before=tx.now - tx.timing.keep))


async def _prune_rest(tx: Tx) -> None:
    await inbound.forget_old(tx)
    await forms.forget_old(tx)
    await durations.forget_old(tx)
    await tx.run(
        f"""DELETE FROM notices WHERE task_id IS NULL AND flow_id IS NULL AND created_at < :before
           AND (state = 'delivered' OR created_at < :enqueued_since) AND NOT {_ASKS_A_KEPT_QUESTION}""",
        before=tx.now - tx.timing.keep,
        **_limits(tx),
    )


async def _settle_imported(tx: Tx) -> None:
    """Mark imported tasks as needing no delivery, and put inconsistent times in order."""
    await tx.run(f"UPDATE task_runs SET delivery_status = 'not_applicable' WHERE {UNDELIVERED} AND imported")
    await flow_sweep.put_times_in_order(tx)
    for task in await tasks.select(tx, tasks.TIMES_DISAGREE):
        started_at = task.started_at and max(task.started_at, task.created_at)
        ended_at = (
            None if task.status.is_active else task.ended_at and max(task.ended_at, started_at or task.created_at)
        )
        await tasks.update(tx, task, started_at=started_at, ended_at=ended_at)
