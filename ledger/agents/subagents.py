"""Route the result of work that an agent's task started: to that task, or else to the chat."""

from ledger.delivery import results
from ledger.delivery.notices import NoticePayload
from ledger.tasks import files
from ledger.tasks import records as tasks
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import DeliveryStatus, NotifyPolicy, ResultRecipient, Status, Task
from ledger.transaction import Tx


async def task_ended(tx: Tx, task: Task, payload: NoticePayload) -> Task | None:
    """Leave a result to the parent that waits for it, and always send generated files. None for any other task."""
    takes_it = "task_id = :id AND status IN ('queued', 'running', 'cancelled')"
    if task.tells == ResultRecipient.PARENT and await tasks.select(tx, takes_it, id=task.parent_task_id):
        return await tasks.update(tx, task, delivery_status=DeliveryStatus.NOT_APPLICABLE)
    return await results.notify(tx, task, payload) if task.tells == ResultRecipient.FILES else None


async def notify_for_children(tx: Tx, task: Task) -> None:
    """Send the children's results that an ended parent has not passed on, and always their failures and files."""
    if not (task.status.is_failure or task.child_session_key):
        return
    said_nothing = (
        task.status is Status.SUCCEEDED and not task.terminal_summary and task.notify_policy is not NotifyPolicy.SILENT
    )
    given = f"parent_task_id = :id AND tells = 'parent' AND delivery_status = 'not_applicable' AND NOT {tasks.ACTIVE}"
    for child in await tasks.select(tx, f"{given} AND notify_policy <> 'silent' ORDER BY seq", id=task.task_id):
        has_failed = task.status.is_failure or child.status.is_failure
        if has_failed or said_nothing or await files.attachments(tx, child.task_id):
            payload = await results.payload_with_host(tx, child, Outcome.of(child), child.ended_at or tx.now)
            await results.notify(tx, child, payload)
