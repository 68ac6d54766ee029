"""Every change of a task's status, each committed with its timeline entry and the notice that it owes."""

import hashlib
from dataclasses import dataclass, replace
from typing import IO, Any

from ledger import files, live_cards, notices, tasks, timeline
from ledger.errors import Conflict
from ledger.notices import Facts, Kind
from ledger.tasks import DeliveryStatus, NotifyPolicy, Status, Task
from ledger.text import clip, clip_start, last_lines, one_line
from ledger.transaction import Tx

MAX_RESULT_WIDTH = 256 * 1024
_PROGRESS_WIDTH = 300
_LAST_LINES = 5
_LAST_LINES_WIDTH = 500


@dataclass(frozen=True)
class Outcome:
    status: Status
    summary: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class Progress:
    """All of it may be missing, which only renews the lease."""

    text: str | None = None
    percent: int | None = None
    output: str | None = None


async def start(tx: Tx, task: Task, at: int | None = None, pid: int | None = None) -> Task:
    if task.status is not Status.QUEUED:
        return task
    at = max(at or tx.now, task.created_at)
    task = await tasks.update(
        tx,
        task,
        status=Status.RUNNING,
        started_at=at,
        pid=pid or task.pid,
        last_event_at=at,
        deadline_at=at + task.timeout_ms if task.timeout_ms else None,
        lease_expires_at=tx.now + task.lease_ms if task.lease_ms else None,
    )
    await timeline.record(tx, task.task_id, "started", at=at)
    await live_cards.mark_outdated(tx, task)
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
        if progress.percent is not None:
            shown["percent"] = progress.percent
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
        await timeline.record(tx, task.task_id, "progress", task.progress_summary or f"{task.percent}%")
        await live_cards.mark_outdated(tx, task)
    return task


async def end(tx: Tx, task: Task, outcome: Outcome, at: int | None = None) -> Task:
    """The one function that ends a task. The first terminal status stands."""
    if not task.status.is_active:
        return task
    at = max(at or tx.now, task.started_at or task.created_at)
    outcome = _scrubbed(tx, outcome)
    task = await tasks.update(
        tx,
        task,
        status=outcome.status,
        terminal_summary=outcome.summary,
        error=outcome.error,
        ended_at=at,
        last_event_at=at,
        cleanup_after=tx.now + (tx.timing.keep_lost if outcome.status is Status.LOST else tx.timing.keep),
    )
    await timeline.record(tx, task.task_id, outcome.status, (outcome.error or "").partition("\n")[0], at=at)
    await live_cards.mark_outdated(tx, task)
    if task.notify_policy is not NotifyPolicy.SILENT:
        task = await _tell(tx, task, Kind.RESULT, _result_facts(task, outcome, at))
    if outcome.status in (Status.CANCELLED, Status.TIMED_OUT):
        await _cancel_descendants(tx, task)
    return task


async def finish(tx: Tx, task: Task, outcome: Outcome, at: int | None = None) -> Task:
    """Take the result from whoever did the work, even when it comes after the task has ended. Safe to repeat."""
    outcome = _scrubbed(tx, outcome)
    report = hashlib.sha256(repr(outcome).encode()).hexdigest()[:16]
    if report == task.last_report:
        return task
    given_up = task.status is Status.LOST or (task.status is Status.TIMED_OUT and task.last_report is None)
    task = await tasks.update(tx, task, last_report=report)
    if task.status.is_active:
        return await end(tx, task, outcome, at)
    told_to_stop = task.status in (Status.CANCELLED, Status.TIMED_OUT)
    if told_to_stop and outcome.status in (Status.CANCELLED, task.status):
        await timeline.record(tx, task.task_id, "stopped", (outcome.error or "").partition("\n")[0], at=at)
        return task
    detail = "\n".join(filter(None, (outcome.status.spoken, outcome.error or outcome.summary)))
    await timeline.record(tx, task.task_id, "late_result", detail)
    if given_up and outcome.status is not task.status and task.notify_policy is not NotifyPolicy.SILENT:
        already_told = await notices.select(tx, "task_id = :id AND kind = 'late_result'", id=task.task_id)
        if not already_told:
            remark = f"This result came after the task was reported {task.status.spoken}."
            facts = replace(_result_facts(task, outcome, at or tx.now), remark=remark)
            task = await tasks.update(tx, task, cleanup_after=tx.now + tx.timing.keep)
            task = await _tell(tx, task, Kind.LATE_RESULT, facts)
    return task


async def cancel(tx: Tx, task: Task, by: str) -> Task:
    """Whoever holds the run sees the status at its next report, and stops the work."""
    return await end(tx, task, Outcome(Status.CANCELLED, error=f"Cancelled by {by}."))


async def set_notify_policy(tx: Tx, task: Task, policy: NotifyPolicy) -> Task:
    if policy is task.notify_policy:
        return task
    if not task.status.is_active:
        raise Conflict(
            f"Task {task.task_id} has already ended ({task.status.spoken}), so its policy no longer matters."
        )
    task = await tasks.update(tx, task, notify_policy=policy, delivery_status=first_delivery_status(policy))
    await timeline.record(tx, task.task_id, "notify_policy", policy)
    await live_cards.mark_outdated(tx, task)
    return task


async def redeliver(tx: Tx, task: Task) -> Task:
    """Send the latest result again from the first step. A copy that is already on its way is not doubled."""
    if task.status.is_active:
        raise Conflict(f"Task {task.task_id} is still {task.status}, so it has no result yet.")
    if task.imported:
        raise Conflict(f"Task {task.task_id} was imported, and imported tasks never notify.")
    if await notices.select(tx, "task_id = :id AND state IN ('addressed', 'composed')", id=task.task_id):
        return task
    await timeline.record(tx, task.task_id, "redelivery")
    for latest in await notices.select(
        tx, f"task_id = :id AND {notices.IS_RESULT} ORDER BY id DESC LIMIT 1", id=task.task_id
    ):
        was_waiting = await tx.value(
            "DELETE FROM notices WHERE id = :id AND state = 'queued' RETURNING 1", id=latest.id
        )
        return await _tell(tx, task, latest.kind, latest.facts, unsettled=latest.unsettled or not was_waiting)
    outcome = Outcome(task.status, task.terminal_summary, task.error)
    return await _tell(tx, task, Kind.RESULT, _result_facts(task, outcome, task.ended_at or tx.now))


async def attach(tx: Tx, task: Task, name: str, source: IO[bytes]) -> files.StoredFile:
    """Store a log or an attachment. An attachment that missed the result's message follows it."""
    is_new = name != files.LOG and await files.find(tx, task.task_id, name) is None
    stored = await files.put(tx, task.task_id, name, source)
    left = f"task_id = :id AND {notices.IS_RESULT} AND state IN ('composed', 'delivered')"
    if is_new and await notices.select(tx, left, id=task.task_id):
        await _owe(tx, task, Kind.LATE_FILE, Facts(title=task.title, ref=task.task_id, file=name))
    return stored


def first_delivery_status(policy: NotifyPolicy) -> DeliveryStatus:
    return DeliveryStatus.NOT_APPLICABLE if policy is NotifyPolicy.SILENT else DeliveryStatus.PENDING


async def _tell(tx: Tx, task: Task, kind: Kind, facts: Facts, *, unsettled: bool = False) -> Task:
    if task.imported:
        return await tasks.update(tx, task, delivery_status=DeliveryStatus.NOT_APPLICABLE)
    if task.delivery_status is not DeliveryStatus.PENDING:
        await tasks.update(tx, task, delivery_status=DeliveryStatus.PENDING)
    await _owe(tx, task, kind, facts, unsettled=unsettled)
    return await tasks.get(tx, task.task_id)


async def _owe(tx: Tx, task: Task, kind: Kind, facts: Facts, *, unsettled: bool = False) -> None:
    await notices.owe(
        tx,
        kind,
        facts,
        session_key=task.requester_session_key,
        requester=task.requested_by,
        origin=task.origin,
        task_id=task.task_id,
        unsettled=unsettled,
    )


def text_and_output(task: Task, outcome: Outcome) -> tuple[str, str]:
    """Split a result into prose and what a command printed. A command's error is one line of ours, then its own."""
    if not task.pid:
        return "\n".join(filter(None, (outcome.error, outcome.summary))), ""
    text, _, output = (outcome.error or "").partition("\n")
    printed_before = clip_start(last_lines(task.output_tail or "", _LAST_LINES), _LAST_LINES_WIDTH)
    return text, output or outcome.summary or printed_before


def _result_facts(task: Task, outcome: Outcome, ended_at: int) -> Facts:
    text, output = text_and_output(task, outcome)
    return Facts(
        title=task.title,
        ref=task.task_id,
        status=outcome.status,
        duration=max(0, ended_at - (task.started_at or task.created_at)),
        text=text,
        output=output,
        asked_in_chat=bool(task.asked_in_chat),
    )


def _scrubbed(tx: Tx, outcome: Outcome) -> Outcome:
    summary, error = (
        clip(tx.scrub(text or "").strip("\n"), MAX_RESULT_WIDTH) for text in (outcome.summary, outcome.error)
    )
    return Outcome(outcome.status, summary or None, error or None)


async def _cancel_descendants(tx: Tx, task: Task) -> None:
    outcome = Outcome(Status.CANCELLED, error=f"Cancelled with its parent task {task.task_id}.")
    parents = [task.task_id]
    while children := await tasks.select(tx, "parent_task_id IN :parents ORDER BY seq", parents=parents):
        # Ending a child sees to its own descendants. Those of a child that ended earlier are found here.
        parents = [child.task_id for child in children if not child.status.is_active]
        for child in children:
            await end(tx, child, outcome)
