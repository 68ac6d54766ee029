"""Bring back the instants that lie in the future after the system clock has gone back.

What only delays work is always brought back. What can start or end work is moved only when the clock is known to have
been ahead, since a clock that has gone back may also be the wrong one. The outbox corrects its own tables.
"""

from ledger.checks import interruptions
from ledger.cron import runs as cron_runs
from ledger.flows import engine, records
from ledger.flows.records import LIVE
from ledger.tasks.records import ACTIVE
from ledger.timing import DAY, SECOND
from ledger.transaction import Tx

_SKEW = 30 * SECOND  # More than two nodes' clocks may differ by.
_GAP_KEPT_FOR = DAY
_GAP_BEFORE_FIRST_START = 30 * DAY


async def follow_clock(tx: Tx, *, was_ahead: bool = False) -> None:
    """Correct future instants before a check-in is recorded.

    `was_ahead` says that this process saw the clock jump and return. The ledger shows the same when the clock goes back
    into a recent gap between check-ins: that time never passed.
    """
    seen_at = await tx.value("SELECT max(seen_at) FROM services") or tx.now - _GAP_BEFORE_FIRST_START
    if abs(tx.now - seen_at) <= _SKEW and not was_ahead:
        return
    await tx.run("DELETE FROM clock_gaps WHERE ended_at < :old", old=seen_at - _GAP_KEPT_FOR)
    if tx.now > seen_at and not was_ahead:
        await tx.add("clock_gaps", began_at=seen_at, ended_at=tx.now)
        return
    await _end_delays(tx, tx.now + _SKEW)
    if was_ahead or await tx.value("SELECT 1 FROM clock_gaps WHERE began_at <= :now AND :now < ended_at"):
        await _rewind(tx, tx.now + _SKEW)
    await tx.run("DELETE FROM clock_gaps WHERE ended_at > :now")


async def _end_delays(tx: Tx, future: int) -> None:
    last_event_at = "(SELECT last_event_at FROM task_runs WHERE task_id = task_launches.task_id)"
    for statement in (
        "UPDATE services SET seen_at = :now WHERE seen_at > :future",
        f"UPDATE task_runs SET progress_at = :now WHERE {ACTIVE} AND progress_at > :now",
        f"""UPDATE task_runs SET lease_expires_at = :now + lease_ms
            WHERE {ACTIVE} AND lease_expires_at - lease_ms > :now""",
        f"""UPDATE task_launches SET not_before = not_before - ({last_event_at} - :now)
            WHERE state <> 'over' AND not_before > :future AND {last_event_at} > :future""",
        "UPDATE task_launches SET offered_at = :now WHERE state <> 'over' AND offered_at > :future",
        "UPDATE notices SET relay_until = :relay_until WHERE state = 'queued' AND relay_until > :relay_until",
    ):
        await tx.run(statement, future=future, relay_until=tx.now + tx.timing.relay)


async def _rewind(tx: Tx, future: int) -> None:
    """Move each event that is dated in the future to the present, and its timers with it."""
    for flow in await records.select(tx, f"{LIVE} AND updated_at > :future AND wake_at IS NOT NULL", future=future):
        if plan := flow.plan:
            await engine.restart_timers(tx, flow, plan)
    task_times = _not_after_now("created_at", "started_at", "ended_at", "last_event_at", "progress_at")
    flow_times = _not_after_now("created_at", "updated_at", "ended_at", "cancel_requested_at")
    began_at = "coalesce(started_at, created_at)"
    for statement in (
        f"UPDATE task_runs SET deadline_at = deadline_at - ({began_at} - :now) WHERE {ACTIVE} AND {began_at} > :future",
        f"UPDATE task_runs SET {task_times} WHERE {ACTIVE} AND last_event_at > :future",
        f"UPDATE task_runs SET {task_times} WHERE ended_at > :future",
        f"""UPDATE approvals SET deadline_at = :now + timeout_ms, {_not_after_now("created_at", "shown_at")}
            WHERE decision IS NULL AND deadline_at - timeout_ms > :future""",
        f"UPDATE flow_runs SET {flow_times} WHERE updated_at > :future",
    ):
        await tx.run(statement, future=future)
    await cron_runs.rewind(tx, future)
    await interruptions.rewind(tx, future)


def _not_after_now(*columns: str) -> str:
    return ", ".join(f"{column} = CASE WHEN {column} > :now THEN :now ELSE {column} END" for column in columns)
