"""Keep a task for each CI run, whatever the order of its events, and notify of failures and recoveries."""

import hashlib
import json
from dataclasses import dataclass, replace

from ledger.delivery import results
from ledger.delivery.notices import NoticePayload
from ledger.inlets import webhooks
from ledger.inlets.webhooks import Webhook
from ledger.people import quotas
from ledger.store.base import Row
from ledger.tasks import creation, transitions
from ledger.tasks import records as tasks
from ledger.tasks.creation import NewTask
from ledger.tasks.outcomes import Outcome
from ledger.tasks.ownership import Requester
from ledger.tasks.records import ACTIVE, DeliveryStatus, NotifyPolicy, Status, Task
from ledger.timing import DAY
from ledger.transaction import Tx
from taskbell_client.text import one_line, plural

_KEEP_BRANCH = 400 * DAY  # Longer than the time between the runs of a yearly workflow.
_WAITING = "waiting"  # In `ci_runs.status`, in place of a task's status.


@dataclass(frozen=True)
class RunEvent:
    """What one delivery says of a run. Nothing else of the delivery is stored."""

    run: str  # The same in every event of a run.
    number: int  # Higher for a later run.
    revision: int  # Higher once the run, or a job in it, is started again.
    series: tuple[str, ...]  # The runs that clear each other's failures: repository, workflow, head and branch.
    label: str
    about: str
    url: str
    status: Status
    cause: str = ""
    waits_for: str = ""  # A person or a timer, so that a long silence is no fault.
    finished_at: int = 0  # By the sender's clock, so it only orders events.
    duration: int = 0


async def record(tx: Tx, sender: Webhook, event: RunEvent) -> Task:
    """Apply an event, and return its run's task. A repeat, or an event that was overtaken, changes nothing."""
    webhook = await webhooks.get(tx, sender.name)
    run_key = _key(webhook, event.run)
    known = await tx.row("SELECT * FROM ci_runs WHERE run_key = :key", key=run_key)
    task = await tasks.get(tx, known["task_id"]) if known else None
    if known and task and not _is_news(known, event):
        return task
    if not (known and task) or known["finished_at"] is not None or (event.status.is_active and _was_given_up(task)):
        task = await _create(tx, webhook, event)
    await tx.upsert(
        "ci_runs",
        "run_key",
        run_key=run_key,
        task_id=task.task_id,
        revision=event.revision,
        finished_at=None if event.status.is_active else event.finished_at,
        status=_WAITING if event.waits_for else event.status,
    )
    return await _show(tx, task, event) if event.status.is_active else await _finish(tx, webhook, task, event)


async def remove_webhook(tx: Tx, name: str) -> None:
    """Remove a webhook, and end the tasks whose results can now never come."""
    webhook = await webhooks.remove(tx, name)
    for task in await tasks.select(tx, f"{ACTIVE} AND created_by = :creator", creator=webhook.creator):
        await transitions.end(tx, task, Outcome(Status.CANCELLED, error=f"The webhook {name} was removed."))


async def run_ended(tx: Tx, task: Task, payload: NoticePayload) -> Task | None:
    """Notify of a run whose end was never heard: it hangs, or the delivery was lost."""
    if not (task.created_by.startswith(webhooks.CREATOR_PREFIX) and _was_given_up(task)):
        return None
    if await tx.value("SELECT status FROM ci_runs WHERE task_id = :id", id=task.task_id) == _WAITING:
        return None
    remark = f"The run hangs, or its last event did not arrive.\n{task.progress_summary or ''}".strip()
    return await results.notify(tx, task, replace(payload, remark=remark))


def _was_given_up(task: Task) -> bool:
    return task.status in (Status.TIMED_OUT, Status.LOST) and task.last_report is None


def _key(webhook: Webhook, *parts: str) -> str:
    return hashlib.sha256(json.dumps([webhook.name, webhook.created_at, *parts]).encode()).hexdigest()[:32]


def _is_news(known: Row, event: RunEvent) -> bool:
    if event.revision != known["revision"]:
        return bool(event.revision > known["revision"])
    if known["finished_at"] is None:
        return True
    return not event.status.is_active and event.status != known["status"] and event.finished_at > known["finished_at"]


async def _create(tx: Tx, webhook: Webhook, event: RunEvent) -> Task:
    await quotas.require_room_for_text(tx, webhook.creator)
    label = one_line(tx.scrub(event.label), 200)
    new = NewTask(
        "\n".join(filter(None, (label, one_line(tx.scrub(event.about), 300), event.url))),
        Requester(origin=webhook.origin, person_id=webhook.person, created_by=webhook.creator),
        label=label,
        notify_policy=NotifyPolicy.SILENT,
        source_id=webhook.name,
        run_id=str(event.number),
        at=tx.now - min(event.duration, tx.timing.keep),
    )
    return await creation.create(tx, new)


async def _show(tx: Tx, task: Task, event: RunEvent) -> Task:
    note = tx.scrub(f"Waiting for {event.waits_for}: {event.url}" if event.waits_for else event.url) or None
    if task.status.is_active and note != task.progress_summary:
        task = await tasks.update(tx, task, progress_summary=note, last_event_at=tx.now)
        await transitions.show_change(tx, task)
    return await transitions.start(tx, task) if event.status is Status.RUNNING else task


async def _finish(tx: Tx, webhook: Webhook, task: Task, event: RunEvent) -> Task:
    outcome = Outcome(event.status, event.url, one_line(tx.scrub(event.cause), 500))
    task = await transitions.start(tx, task, tx.now - event.duration)
    task = await transitions.finish(tx, task, outcome)
    remark = await _count_result(tx, _key(webhook, *event.series), event)
    if remark is None or task.delivery_status is not DeliveryStatus.NOT_APPLICABLE:  # Or else it has been sent.
        return task
    remark = "\n".join(filter(None, (one_line(tx.scrub(event.about), 200), remark)))
    return await results.notify(tx, task, results.payload_of(task, outcome, tx.now, remark))


async def _count_result(tx: Tx, key: str, event: RunEvent) -> str | None:
    """Count a branch's failures in a row. Return the remark for a result that is news, and otherwise None."""
    if event.status is Status.CANCELLED:
        return None
    order = {"run_number": event.number, "revision": event.revision, "finished_at": event.finished_at}
    last = await tx.row("SELECT * FROM ci_branches WHERE branch_key = :key", key=key)
    if last is None:
        await tx.run("DELETE FROM ci_branches WHERE updated_at < :before", before=tx.now - _KEEP_BRANCH)
    elif list(order.values()) <= [last[name] for name in order]:
        return None
    before = last["failures"] if last else 0
    failures = before + 1 if event.status.is_failure else 0
    await tx.upsert("ci_branches", "branch_key", branch_key=key, failures=failures, updated_at=tx.now, **order)
    if failures:
        return f"{failures} failures in a row." if before else ""
    return f"It works again, after {plural(before, 'failure')}." if before else None
