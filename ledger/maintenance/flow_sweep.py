"""The sweep's part for flows."""

from ledger.flows import records, transitions
from ledger.flows.records import HAS_ACTIVE_TASK, LIVE
from ledger.tasks.leases import BATCH
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import Status
from ledger.timing import spell_duration
from ledger.transaction import Tx

_ABANDONED = f"""sync_mode = 'managed' AND updated_at <= :quiet_since AND wake_at IS NULL AND NOT {HAS_ACTIVE_TASK}
    AND NOT (status = 'queued' AND pool IS NOT NULL)"""
_UNSETTLED = f"{LIVE} AND (cancel_requested_at IS NOT NULL OR ({_ABANDONED}))"
_HAS_UNSENT_NOTICE = """EXISTS (SELECT 1 FROM notices
    WHERE flow_id = flow_runs.flow_id AND state <> 'delivered' AND created_at > :enqueued_since)"""
# True of every flow that has expired, and unlike `_expired` it can be looked up in indexes.
_MAY_HAVE_EXPIRED = "(updated_at <= :ended_before OR ended_at <= :ended_before OR task_pruned_at > 0)"


def _expired(task_is_kept: str = "TRUE") -> str:
    """Give the SQL condition for a flow that has expired.

    A mirrored flow is removed with its task. One that was imported without a task is kept as long as any other.
    """
    has_task = f"EXISTS (SELECT 1 FROM task_runs WHERE parent_flow_id = flow_runs.flow_id AND {task_is_kept})"
    return f"""CASE sync_mode
        WHEN 'managed' THEN NOT {LIVE} AND coalesce(ended_at, updated_at) <= :ended_before AND NOT {HAS_ACTIVE_TASK}
        ELSE NOT {has_task} AND (NOT imported OR updated_at <= :ended_before) END AND NOT {_HAS_UNSENT_NOTICE}"""


def _limits(tx: Tx) -> dict[str, int]:
    timing = tx.timing
    return {
        "quiet_since": tx.now - timing.flow_lost_after,
        "ended_before": tx.now - timing.keep,
        "enqueued_since": tx.now - timing.keep_undelivered,
    }


async def count_unsettled(tx: Tx) -> int:
    return int(await tx.value(f"SELECT count(*) FROM flow_runs WHERE {_UNSETTLED}", **_limits(tx)))


async def count_expired(tx: Tx, task_may_expire: str, task_is_kept: str) -> int:
    """Count the flows that will have expired once the tasks have been pruned."""
    candidates = f"""SELECT flow_id FROM flow_runs WHERE {_MAY_HAVE_EXPIRED}
        UNION ALL SELECT parent_flow_id FROM task_runs WHERE {task_may_expire}"""
    expired = f"flow_id IN ({candidates}) AND {_expired(task_is_kept)}"
    return int(await tx.value(f"SELECT count(*) FROM flow_runs WHERE {expired}", **_limits(tx)))


async def settle(tx: Tx) -> int:
    """Finish one batch of stored cancels, and give up on flows whose controllers have gone."""
    found = await records.select(tx, f"{_UNSETTLED} LIMIT {BATCH}", **_limits(tx))
    for flow in found:
        if flow.cancel_requested_at:
            await transitions.cancel(tx, flow, flow.error or "Cancelled.")
        else:
            error = f"Nothing has happened in it for {spell_duration(tx.timing.flow_lost_after)}."
            await transitions.end(tx, flow, Outcome(Status.LOST, error=error))
    return len(found)


async def put_times_in_order(tx: Tx) -> None:
    for flow in await records.select(tx, f"imported AND {records.TIMES_DISAGREE}"):
        updated_at = max(flow.updated_at, flow.created_at)
        ended_at = None if flow.is_live else flow.ended_at and max(flow.ended_at, updated_at)
        await records.update(tx, flow, updated_at=updated_at, ended_at=ended_at)


async def note_pruned_tasks(tx: Tx, flow_ids: list[str]) -> None:
    await tx.run("UPDATE flow_runs SET task_pruned_at = :now WHERE flow_id IN :ids", ids=flow_ids)


async def prune(tx: Tx) -> int:
    batch = f"SELECT seq FROM flow_runs WHERE {_MAY_HAVE_EXPIRED} AND {_expired()} LIMIT {BATCH}"
    return len(await tx.rows(f"DELETE FROM flow_runs WHERE seq IN ({batch}) RETURNING 1", **_limits(tx)))
