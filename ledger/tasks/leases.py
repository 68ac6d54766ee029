"""End the tasks whose time is up, or whose holder is gone."""

from ledger import nodes
from ledger.tasks import attempts, hooks, transitions
from ledger.tasks import records as tasks
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import ACTIVE, Status, Task
from ledger.timing import SECOND, spell_duration
from ledger.transaction import Tx

BATCH = 200
# A supervisor enforces its own timeout, and its report says more than ours.
_SUPERVISOR_HEAD_START = 15 * SECOND

_TIMED_OUT = f"deadline_at + CASE WHEN pid IS NULL THEN 0 ELSE {_SUPERVISOR_HEAD_START} END <= :now"
# A lease is judged by the last moment at which a service was running to receive its renewal.
# The service's own work is stopped first, and only then called lost.
_LEASE_GONE = """lease_expires_at <= :heard_until AND NOT launched
    AND (runtime <> 'subagent' OR child_session_key IS NOT NULL OR lease_expires_at <= :unspawned_until)"""
_NEVER_HELD = "imported AND coalesce(last_event_at, started_at, created_at) <= :quiet_since"
_OVERDUE = f"{ACTIVE} AND ({_TIMED_OUT} OR {_LEASE_GONE} OR {_NEVER_HELD})"


async def _limits(tx: Tx) -> dict[str, int]:
    seen_at, timing = min(await nodes.last_seen(tx) or 0, tx.now), tx.timing
    return {
        "heard_until": seen_at - timing.lost_after,
        "unspawned_until": seen_at - timing.lost_after_unspawned,
        "quiet_since": tx.now - timing.lost_after,
    }


async def set_lease(tx: Tx, task: Task, duration: int, host: str | None) -> Task:
    """Set a task's lease. A duration of 0 gives it up, for work that waits in another engine's queue."""
    if task.launched or not task.status.is_active or (task.lease_ms, task.lease_node) == (duration, host):
        return task
    if duration:
        return await tasks.update(tx, task, lease_ms=duration, lease_expires_at=tx.now + duration, lease_node=host)
    if task.deadline_at is None:  # Something must still end it.
        timeout = tx.timing.unleased_timeout
        task = await tasks.update(tx, task, timeout_ms=timeout, deadline_at=tx.now + timeout)
    return await tasks.update(tx, task, lease_ms=None, lease_expires_at=None, lease_node=None)


async def count_overdue(tx: Tx) -> int:
    return int(await tx.value(f"SELECT count(*) FROM task_runs WHERE {_OVERDUE}", **await _limits(tx)))


async def end_overdue(tx: Tx) -> int:
    """End one batch of overdue tasks, and return its size."""
    overdue = await tasks.select(tx, f"{_OVERDUE} LIMIT {BATCH}", **await _limits(tx))
    for task in overdue:
        # Read again, since an earlier timeout in this batch may have cancelled it.
        outcome = await _known_outcome(tx, task) or _outcome(tx, task)
        await transitions.end(tx, await tasks.get(tx, task.task_id), outcome)
    return len(overdue)


async def end_attempt(tx: Tx, task: Task, number: int, outcome: Outcome, at: int | None = None) -> Task:
    """Record the end of an attempt at the service's own work, which either ends the task or queues another."""
    if outcome.status is Status.LOST:
        outcome = await _known_outcome(tx, task) or outcome
    if await attempts.attempt_ended(tx, task, number, outcome):
        return await transitions.finish(tx, task, outcome, at)
    task = await tasks.get(tx, task.task_id)
    await transitions.show_change(tx, task)
    return task


async def end_on_gone_nodes(tx: Tx) -> None:
    """End the attempts of nodes that are gone. Nobody can stop their processes, so they are not retried."""
    for task, number in await attempts.on_gone_nodes(tx):
        attempt = await attempts.of(tx, task.task_id)
        assert attempt is not None
        what = "It may still be running there." if attempt.state == "claimed" else "Only that node can start it."
        outcome = Outcome(Status.LOST, error=f"The node {attempt.node} stopped answering. {what}")
        await transitions.end(tx, await tasks.get(tx, task.task_id), outcome)
        await attempts.attempt_ended(tx, await tasks.get(tx, task.task_id), number, outcome)


def _outcome(tx: Tx, task: Task) -> Outcome:
    if task.timeout_ms and task.deadline_at and task.deadline_at <= tx.now:
        return Outcome(Status.TIMED_OUT, error=f"No result within its timeout of {spell_duration(task.timeout_ms)}.")
    if task.imported:
        return Outcome(Status.LOST, error="It was active when it was imported, and nothing here holds it.")
    where = f" on {task.lease_node}" if task.lease_node else ""
    command = f" Its command may still be running, as pid {task.pid}." if task.pid else ""
    return Outcome(Status.LOST, error=f"Its reporter{where} stopped answering.{command}")


async def _known_outcome(tx: Tx, task: Task) -> Outcome | None:
    for hook in hooks.known_outcome:
        if outcome := await hook(tx, task):
            return outcome
    return None
