"""Alerts about a task that is still running. Each kind is sent once, and stops nothing."""

from ledger.delivery import notices
from ledger.delivery.notices import NoticeKind, NoticePayload
from ledger.tasks import timeline
from ledger.tasks.records import Task
from ledger.transaction import Tx
from taskbell_client.text import clip

_WIDTH = 600


async def send_once(tx: Tx, task: Task, kind: str, text: str, output: str) -> None:
    """Alert the task's chat whatever its notify policy, since the requester asked for this. Safe to repeat."""
    event = f"{kind}_alert"
    if not task.status.is_active or any(earlier.kind == event for earlier in await timeline.of(tx, task.task_id)):
        return
    text, output = clip(tx.scrub(text), _WIDTH), clip(tx.scrub(output), _WIDTH)
    await timeline.record(tx, task.task_id, event, f"{text}\n{output}".strip())
    await notices.enqueue(
        tx,
        NoticeKind.ALERT,
        NoticePayload(title=task.title, ref=task.task_id, text=text, output=output, mentions=[task.requested_by]),
        session_key=task.requester_session_key,
        requester=task.requested_by,
        origin=task.origin,
        task_id=task.task_id,
    )
