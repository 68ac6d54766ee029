"""Start, advance and end a task. Each change is committed with its timeline entry and with all that `hooks` add."""

import hashlib
from dataclasses import dataclass
from typing import Any

from ledger.errors import Conflict
from ledger.tasks import hooks, outcomes, timeline
from ledger.tasks import records as tasks
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import DeliveryStatus, NotifyPolicy, Status, Task
from ledger.timing import spell_duration
from ledger.transaction import Tx
from taskbell_client.text import one_line

_PROGRESS_WIDTH = 300


@dataclass(frozen=True)
class Progress:
    """A progress report. An empty one only renews the lease."""

    text: str | None = None
    percent: int | None = None
    output: str | None = None
    from_output: bool = False  # The percentage was read from output, so none means that the bar is over.
    time_left: int | None = None


async def start(tx: Tx, task: Task, at: int | None = None, pid: int | None = None) -> Task:
    if pid and pid != task.pid and task.status.is_active:
        task = await tasks.update(tx, task, pid=pid, is_command=True)
    if task.status is not Status.QUEUED:
        return task
    at = max(at or tx.now, task.created_at)
    task = await tasks.update(
        tx,
        task,
        status=Status.RUNNING,
        started_at=at,
        last_event_at=at,
        deadline_at=at + task.timeout_ms if task.timeout_ms and not task.launched else task.deadline_at,
        lease_expires_at=tx.now + task.lease_ms if task.lease_ms else None,
    )
    await timeline.record(tx, task.task_id, "started", at=at)
    await show_change(tx, task)
    return task


async def advance(tx: Tx, task: Task, progress: Progress, at: int | None = None) -> Task:
    """Renew the lease and note progress. Of two reports, the one about the later moment wins."""
    if not task.status.is_active:
        return task
    at = at or tx.now
    shown: dict[str, Any] = {}
    if at >= (task.progress_at or 0):
        if progress.text and (text := one_line(tx.scrub(progress.text), _PROGRESS_WIDTH)):
            shown["progress_summary"] = text
        if not progress.from_output:
            if progress.percent is not None:
                shown |= {"percent": progress.percent, "percent_from_output": False, "expected_end_at": None}
        elif task.percent is None or task.percent_from_output:  # A percentage that the work stated itself stands.
            end_at = None if progress.time_left is None else at + progress.time_left
            shown |= {"percent": progress.percent, "percent_from_output": True, "expected_end_at": end_at}
    changes = shown | {"progress_at": at} if shown else {}
    if progress.output:
        changes["output_tail"] = tx.scrub(progress.output)
    if changes:
        task = await start(tx, task)
        changes["last_event_at"] = max(at, task.last_active_at)
    if task.lease_ms:
        changes["lease_expires_at"] = tx.now + task.lease_ms
    before, task = task, await tasks.update(tx, task, **changes) if changes else task
    if (task.progress_summary, task.percent) != (before.progress_summary, before.percent):
        if detail := task.progress_summary or ("" if task.percent is None else f"{task.percent}%"):
            await timeline.record(tx, task.task_id, "progress", detail)
        await show_change(tx, task)
    return task


async def end(tx: Tx, task: Task, outcome: Outcome, at: int | None = None, report: str | None = None) -> Task:
    """The one function that ends a task. The first terminal status stands."""
    if not task.status.is_active:
        return task
    at = max(at or tx.now, task.started_at or task.created_at)
    outcome = outcomes.scrubbed(tx, outcome)
    task = await tasks.update(
        tx,
        task,
        status=outcome.status,
        terminal_summary=outcome.summary,
        error=outcome.error,
        ended_at=at,
        **{"last_report": report} if report else {},
        last_event_at=at,
        cleanup_after=tx.now + (tx.timing.keep_lost if outcome.status is Status.LOST else tx.timing.keep),
    )
    await timeline.record(tx, task.task_id, outcome.status, outcome.cause, at=at)
    await show_change(tx, task)
    for hook in hooks.ended:
        task = await hook(tx, task)
    if outcome.status in (Status.CANCELLED, Status.TIMED_OUT):
        await _cancel_descendants(tx, task)
    for last_hook in hooks.closed:
        await last_hook(tx, task)
    return task


async def finish(tx: Tx, task: Task, outcome: Outcome, at: int | None = None) -> Task:
    """Take the result from whoever did the work, even when it comes after the task has ended. Safe to repeat."""
    outcome = outcomes.scrubbed(tx, outcome)
    report = hashlib.sha256(repr(outcome).encode()).hexdigest()[:16]
    if report == task.last_report:
        return task
    if task.status.is_active:
        return await end(tx, task, outcome, at, report)
    given_up = task.status is Status.LOST or (task.status is Status.TIMED_OUT and task.last_report is None)
    task = await tasks.update(tx, task, last_report=report)
    told_to_stop = task.status in (Status.CANCELLED, Status.TIMED_OUT)
    if told_to_stop and outcome.status in (Status.CANCELLED, task.status):
        await timeline.record(tx, task.task_id, "stopped", outcome.cause, at=at)
        return task
    detail = "\n".join(filter(None, (outcome.status.spoken, outcome.error or outcome.summary)))
    await timeline.record(tx, task.task_id, "late_result", detail)
    if given_up and outcome.status is not task.status:
        for hook in hooks.late_result:
            task = await hook(tx, task, outcome, at or tx.now)
    return task


async def cancel(tx: Tx, task: Task, by: str) -> Task:
    """End a task as cancelled. Whoever holds the run sees the status at its next report, and stops the work."""
    error = f"Cancelled by {by}."
    if task.lease_ms and task.lease_expires_at and task.lease_expires_at < tx.now and not task.launched:
        silence = spell_duration(tx.now - task.lease_expires_at + task.lease_ms)
        error += f" Its reporter has not answered for {silence}, so the work may go on until it does."
    return await end(tx, task, Outcome(Status.CANCELLED, error=error))


async def set_notify_policy(tx: Tx, task: Task, policy: NotifyPolicy) -> Task:
    if policy is task.notify_policy:
        return task
    if not task.status.is_active:
        raise Conflict(
            f"Task {task.task_id} has already ended ({task.status.spoken}), so its policy no longer matters."
        )
    task = await tasks.update(tx, task, notify_policy=policy, delivery_status=first_delivery_status(policy))
    await timeline.record(tx, task.task_id, "notify_policy", policy)
    await show_change(tx, task)
    return task


def first_delivery_status(policy: NotifyPolicy) -> DeliveryStatus:
    return DeliveryStatus.NOT_APPLICABLE if policy is NotifyPolicy.SILENT else DeliveryStatus.PENDING


async def show_change(tx: Tx, task: Task) -> None:
    for hook in hooks.changed:
        await hook(tx, task)


async def _cancel_descendants(tx: Tx, task: Task) -> None:
    outcome = Outcome(Status.CANCELLED, error=f"Cancelled with its parent task {task.task_id}.")
    parents, seen = [task.task_id], {task.task_id}  # Imported rows may be each other's parents.
    while children := await tasks.select(tx, "parent_task_id IN :parents ORDER BY seq", parents=parents):
        # Ending a child also ends its descendants. Those of a child that ended earlier are found here.
        parents = [child.task_id for child in children if not child.status.is_active and child.task_id not in seen]
        seen.update(parents)
        for child in children:
            await end(tx, child, outcome)
