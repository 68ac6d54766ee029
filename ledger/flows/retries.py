"""Make ready to run again what did not succeed, and keep all that did."""

from ledger import approvals
from ledger.flows import runs
from ledger.flows.plan import Plan
from ledger.flows.runs import Run, RunStatus
from ledger.tasks.records import Task
from ledger.transaction import Tx

_UNDONE = {
    "status": RunStatus.PENDING,
    "unapproved": False,
    **dict.fromkeys(("approval_id", "ended_at", "deadline_at", "not_before", "cause", "error", "halted")),
}


async def reopen(tx: Tx, run: Run) -> Run:
    """Make a run pending again. It keeps its task: if that succeeded, only what came after it is done again."""
    await reopen_inside(tx, run)
    return await _set_pending(tx, run)


async def reopen_inside(tx: Tx, run: Run) -> None:
    for child in await runs.children(tx, run):
        if child.cleans_up:  # The next attempt needs its own clean-up.
            await runs.remove(tx, child)
        elif not child.has_passed and child.status is not RunStatus.PENDING:
            await reopen(tx, child)


async def would_run_again(tx: Tx, flow_id: str, task: Task) -> bool:
    """Whether a retry of the flow takes up the step that this task ran."""
    run = await runs.find(tx, flow_id, task.source_id or "")
    if run is None or run.task_id != task.task_id:
        return False
    return not any(each.has_passed for each in await _outward_from(tx, run))


async def _outward_from(tx: Tx, run: Run) -> list[Run]:
    """Return a run, and then each that it is inside."""
    line = [run]
    while (parent := line[-1].parent) is not None:
        line.append(await runs.get(tx, run.flow_id, parent))
    return line


async def reopen_lapsed_approvals(tx: Tx, flow_id: str, plan: Plan) -> None:
    """Ask again for each approval whose deadline has passed, unless it was for an item that is done."""
    for run in await runs.select(tx, flow_id, "approval_id IS NOT NULL AND status = 'succeeded'"):
        approval = await approvals.find(tx, run.approval_id or "")
        if plan.step_at(run.path).asks_for_values or (approval and tx.now < approval.deadline_at):
            continue
        line = await _outward_from(tx, run)
        if not any(each.caught or (each.is_item and each.has_passed) for each in line):
            for each in line:
                await _set_pending(tx, each)


async def _set_pending(tx: Tx, run: Run) -> Run:
    details = {name: value for name, value in run.details.items() if name not in ("verdict", "by")}
    return await runs.update(tx, run, **_UNDONE, attempt=1, details=details)
