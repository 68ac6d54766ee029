"""What a task's own row does not say, in words that the terminal and the page share."""

from ledger.delivery import standing
from ledger.delivery.routing import DeliveryPath
from ledger.tasks import related
from ledger.tasks.records import DeliveryStatus, NotifyPolicy, ResultRecipient, Task
from ledger.transaction import Tx


async def delivery(tx: Tx, task: Task) -> str:
    """Say where an ended task's result went, or what it waits for."""
    if task.is_live:
        return ""
    if (notice := await standing.latest_result(tx, task.task_id)) is None:
        return _without_a_notice(task)
    if task.delivery_status is DeliveryStatus.DELIVERED:
        whose = f"{tx.people.name_of(notice.requester)}'s DM, " if notice.path is DeliveryPath.REQUESTER_DM else ""
        missed = notice.meant_for not in (None, notice.address)
        instead = f", because {notice.meant_for} could not be reached" if missed else ""
        return f"Sent to {whose}{notice.address}{' in the agent’s reply' if notice.reply else ''}{instead}."
    if task.delivery_status is DeliveryStatus.PARENT_MISSING:
        return "Not sent: nobody is left to tell."
    where = f"for {notice.address}" if notice.address else f"in the session {tx.people.public_key(notice.session_key)}"
    failure = await standing.last_failure(tx, [notice])
    reason = f" Last: {failure.removeprefix(f'{notice.address}: ').rstrip('.')}." if failure else ""
    return f"Not sent yet. It waits {where}.{reason}"


def _without_a_notice(task: Task) -> str:
    if task.tells == ResultRecipient.PARENT:
        return f"For its parent task, {task.parent_task_id}, and no chat."
    if task.delivery_status is not DeliveryStatus.NOT_APPLICABLE:
        return f"{task.delivery_status.replace('_', ' ').capitalize()}."
    if task.parent_flow_id:
        return "No notice of its own: it is part of a flow."
    return "Not sent: the task is silent." if task.notify_policy is NotifyPolicy.SILENT else "No notice was due."


async def relation_to_parent(tx: Tx, task: Task) -> str:
    """Name how a task relates to its `parent_task_id`: as a child, a retry or a continuation."""
    for earlier in await related.with_ids(tx, [task.parent_task_id]):
        return {earlier.retried_as: "Retry of", earlier.continued_as: "Continues"}.get(task.task_id, "Parent")
    return "Comes from"
