"""What a task's changes do to its flow, in the same transaction."""

from ledger import approvals
from ledger.delivery import live_cards
from ledger.directory import board_key
from ledger.errors import Conflict
from ledger.flows import records
from ledger.flows.records import LIVE, Flow, FlowStatus, SyncMode
from ledger.tasks import records as tasks
from ledger.tasks.creation import NewTask
from ledger.tasks.records import NotifyPolicy, Runtime, Status, Task
from ledger.transaction import Tx

_NO_RESULT = "It ended without a result."


async def task_created(tx: Tx, task: Task, new: NewTask) -> Task:
    """Refuse a task for a flow that is over. Give an agent's task that has a result to send a flow that mirrors it."""
    if isinstance(own := new.flow, Flow) and (own.cancel_requested_at or not own.is_live):
        why = "was cancelled" if own.cancel_requested_at else f"has ended ({own.status})"
        raise Conflict(f"Flow {own.flow_id} {why}, so it takes no new tasks.")
    if (
        task.parent_flow_id
        or task.runtime not in (Runtime.ACP, Runtime.SUBAGENT)
        or task.notify_policy is NotifyPolicy.SILENT
    ):
        return task
    flow = await records.insert(
        tx,
        sync_mode=SyncMode.TASK_MIRRORED,
        status=FlowStatus.QUEUED,
        notify_policy=NotifyPolicy.SILENT,
        goal=task.title,
        requested_by=task.requested_by,
        created_by=task.created_by,
        requester_session_key=task.requester_session_key,
        owner_key=task.owner_key,
        board_key=board_key(task.owner_key),
        created_at=task.created_at,
        **tasks.origin_columns(task.origin),
    )
    return await tasks.update(tx, task, parent_flow_id=flow.flow_id)


async def task_changed(tx: Tx, task: Task) -> None:
    if task.runtime is Runtime.CRON and task.status in (Status.CANCELLED, Status.TIMED_OUT):
        for flow in await records.select(tx, f"source_task_id = :id AND {LIVE}", id=task.task_id):
            await records.update(tx, flow, cancel_requested_at=tx.now, error=task.error, wake_at=tx.now)
            await approvals.withdraw(tx, flow.link)
    if task.parent_flow_id is None:
        return
    for flow in await records.select(tx, f"flow_id = :id AND {LIVE}", id=task.parent_flow_id):
        if flow.sync_mode is SyncMode.TASK_MIRRORED:
            await _mirror(tx, flow, task)
        elif flow.runs_steps:
            await live_cards.touch(tx, flow.flow_id)
            if not task.is_live:
                await records.wake(tx, flow.flow_id, tx.now)


async def live_managed_flow(tx: Tx, task: Task) -> Flow | None:
    condition = f"flow_id = :id AND {LIVE} AND sync_mode = 'managed' AND cancel_requested_at IS NULL"
    return next(iter(await records.select(tx, condition, id=task.parent_flow_id)), None)


async def _mirror(tx: Tx, flow: Flow, task: Task) -> None:
    if task.status is Status.SUCCEEDED and task.launched and not task.terminal_summary:
        await records.update(
            tx, flow, status=FlowStatus.BLOCKED, blocked_task_id=task.task_id, blocked_summary=_NO_RESULT
        )
    elif (status := FlowStatus("failed" if task.status is Status.TIMED_OUT else task.status)) is not flow.status:
        await records.update(
            tx, flow, status=status, error=task.error, updated_at=task.ended_at or tx.now, ended_at=task.ended_at
        )
