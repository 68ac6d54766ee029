"""The notices that carry a task's result."""

from dataclasses import replace

from ledger import nodes
from ledger.addresses import Origin
from ledger.delivery import notices, routing
from ledger.delivery.notices import NoticeKind, NoticePayload
from ledger.errors import Conflict
from ledger.tasks import files, patches, timeline
from ledger.tasks import records as tasks
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import DeliveryStatus, NotifyPolicy, ResultRecipient, Status, Task
from ledger.transaction import Tx
from taskbell_client.text import clip_start, last_lines, one_line

_LAST_LINES = 5
_LAST_LINES_WIDTH = 500


def text_and_output(task: Task, outcome: Outcome) -> tuple[str, str]:
    """Split a result into prose and what a command printed. A command's error is one line of ours, then its own."""
    if not task.is_command:
        return "\n".join(filter(None, (outcome.error, outcome.summary))) or no_answer(task, outcome.status), ""
    text, _, output = (outcome.error or "").partition("\n")
    return text, output or outcome.summary or _last_lines_printed(task.output_tail or "")


def _last_lines_printed(output: str) -> str:
    shown = last_lines(output, _LAST_LINES)
    is_cut = shown != last_lines(output, _LAST_LINES + 1)
    return clip_start(f"…\n{shown}" if is_cut else shown, _LAST_LINES_WIDTH)


def no_answer(task: Task, status: Status) -> str:
    """What stands in for an empty result. Only an agent is expected to say something."""
    is_expected = task.launched and not task.is_command and not status.is_active
    return "The agent ended without an answer." if is_expected else ""


def payload_of(task: Task, outcome: Outcome, ended_at: int, remark: str = "") -> NoticePayload:
    text, output = text_and_output(task, outcome)
    return NoticePayload(
        title=task.title,
        ref=task.task_id,
        status=outcome.status,
        duration=max(0, ended_at - (task.started_at or task.created_at)),
        remark=remark,
        text=text,
        output=output,
        is_markdown=task.is_agents_work and text == outcome.summary,
        retry=task.can_be_retried and outcome.status is not Status.SUCCEEDED,
        mentions=[task.requested_by] if task.asked_in_chat or outcome.status.is_failure else [],
    )


async def payload_with_host(tx: Tx, task: Task, outcome: Outcome, ended_at: int, remark: str = "") -> NoticePayload:
    if host := await remote_host(tx, task):
        remark = f"On {host}. {remark}".strip()
    payload = payload_of(task, outcome, ended_at, remark)
    diffstat = "" if payload.output else await patches.diffstat(tx, task)
    return replace(payload, output=diffstat, has_patch=True) if diffstat else payload


async def remote_host(tx: Tx, task: Task) -> str | None:
    """Name a task's machine, unless that is the only one that serves the ledger."""
    if not task.lease_node or (task.launched and not tx.node) or await nodes.serving_hosts(tx) == [task.lease_node]:
        return None
    return one_line(tx.scrub(task.lease_node), 64)


async def notify(
    tx: Tx,
    task: Task,
    payload: NoticePayload,
    kind: NoticeKind = NoticeKind.RESULT,
    *,
    unsettled: bool = False,
    instead: Origin | None = None,
) -> Task:
    """Enqueue a result for the task's requester, at its origin or `instead` at another."""
    if task.imported:
        return await tasks.update(tx, task, delivery_status=DeliveryStatus.NOT_APPLICABLE)
    if task.delivery_status is not DeliveryStatus.PENDING:
        task = await tasks.update(tx, task, delivery_status=DeliveryStatus.PENDING)
    is_queued = await _enqueue(tx, task, kind, payload, unsettled=unsettled, instead=instead)
    return await tasks.get(tx, task.task_id) if is_queued else task


async def notify_unless_silent(tx: Tx, task: Task, payload: NoticePayload) -> Task:
    return task if task.notify_policy is NotifyPolicy.SILENT else await notify(tx, task, payload)


async def notify_late(tx: Tx, task: Task, outcome: Outcome, at: int) -> Task:
    """Send the real outcome, once, to whoever was notified that the task had been given up."""
    sent = {notice.kind for notice in await notices.select(tx, "task_id = :id", id=task.task_id)}
    if NoticeKind.RESULT not in sent or NoticeKind.LATE_RESULT in sent:
        return task
    remark = f"This result came after the task was reported {task.status.spoken}."
    payload = await payload_with_host(tx, task, outcome, at, remark)
    task = await tasks.update(tx, task, cleanup_after=tx.now + tx.timing.keep)
    return await notify(tx, task, payload, NoticeKind.LATE_RESULT)


async def redeliver(tx: Tx, task: Task) -> Task:
    """Send the latest result again from the first step. A copy that is already on its way is not doubled."""
    if task.status.is_active:
        raise Conflict(f"Task {task.task_id} is still {task.status}, so it has no result yet.")
    if task.imported:
        raise Conflict(f"Task {task.task_id} was imported, and imported tasks never notify.")
    if not task.origin and routing.is_orphaned(tx, task.requester_session_key, task.requested_by):
        requester = tx.people.name_of(task.requested_by)
        raise Conflict(f"Task {task.task_id} has nobody to tell: {requester} is no longer in the settings.")
    if await notices.select(tx, "task_id = :id AND state IN ('addressed', 'composed')", id=task.task_id):
        return task
    await timeline.record(tx, task.task_id, "redelivery")
    for latest in await notices.select(
        tx, f"task_id = :id AND {notices.IS_RESULT} ORDER BY id DESC LIMIT 1", id=task.task_id
    ):
        was_waiting = await tx.value(
            "DELETE FROM notices WHERE id = :id AND state = 'queued' RETURNING 1", id=latest.id
        )
        return await notify(tx, task, latest.payload, latest.kind, unsettled=latest.unsettled or not was_waiting)
    return await notify(tx, task, payload_of(task, Outcome.of(task), task.ended_at or tx.now))


async def publish_file(tx: Tx, staged: files.StoredFile, name: str) -> tuple[files.StoredFile, files.StoredFile | None]:
    """As `files.publish`. An attachment that missed the result's message follows it."""
    stored, earlier = await files.publish(tx, staged, name)
    is_new = name not in (*files.MASKED, files.PIPED) and (earlier is None or earlier.digest != stored.digest)
    left = f"task_id = :id AND {notices.IS_RESULT} AND state IN ('composed', 'delivered')"
    if is_new and await notices.select(tx, left, id=stored.task_id):
        task = await tasks.get(tx, stored.task_id)
        await _enqueue(tx, task, NoticeKind.LATE_FILE, NoticePayload(title=task.title, ref=task.task_id, file=name))
    return stored, earlier


async def _enqueue(
    tx: Tx,
    task: Task,
    kind: NoticeKind,
    payload: NoticePayload,
    *,
    unsettled: bool = False,
    instead: Origin | None = None,
) -> bool:
    return await notices.enqueue(
        tx,
        kind,
        payload,
        session_key=tx.people.session_at(instead.as_address()) if instead else task.requester_session_key,
        requester=task.requested_by,
        origin=instead or task.origin,
        task_id=task.task_id,
        unsettled=unsettled,
        is_for_agent=task.tells in (ResultRecipient.AGENT, ResultRecipient.FILES)
        and kind is NoticeKind.RESULT
        and task.status is not Status.CANCELLED,
    )
