"""The built-in controller. Each move is one transaction, so a finished step never runs again."""

import json
from typing import Any

from ledger import nodes
from ledger.directory import People
from ledger.errors import Conflict, Invalid
from ledger.flows import questions, records, retries, runs, summaries, transitions
from ledger.flows.plan import Plan
from ledger.flows.records import LIVE, STEP_CONTROLLER, Flow, FlowStatus
from ledger.flows.runs import ROOT, Run, RunStatus
from ledger.flows.traversal import Cancelled, Traversal
from ledger.tasks import attempts
from ledger.tasks.attempts import Pool
from ledger.tasks.ownership import Requester
from ledger.tasks.records import NotifyPolicy, Task
from ledger.transaction import Tx


def check_approvers(plan: Plan, people: People, requester: str) -> None:
    """Refuse a plan with an approval that could not be given. `plan` has names, as read; `requester` is an id."""
    problems = [
        problem
        for path, step in plan.with_approver_ids(people).by_path.items()
        if step.gate
        and not step.skipped
        and (problem := questions.why_unanswerable(path, step.gate, people, requester))
    ]
    if problems:
        raise Invalid("\n".join(problems))


async def start(
    tx: Tx, plan: Plan, requester: Requester, *, for_run: Task | None = None, shows_card: bool = True
) -> Flow:
    """Start a step file's flow. `for_run` is a cron run, which then ends with the flow and sends its result."""
    check_approvers(plan, tx.people, requester.person_id or (for_run.requested_by if for_run else tx.people.owner))
    if plan.pool and await _count_in(tx, plan.pool, "'queued'") >= attempts.MAX_WAITING:
        raise Conflict(f"{attempts.MAX_WAITING} runs of it are already waiting, so no more are taken.")
    flow = await transitions.create(
        tx,
        tx.scrub.including(plan.secrets)(plan.name),
        STEP_CONTROLLER,
        requester,
        for_run,
        status=FlowStatus.QUEUED,
        notify_policy=NotifyPolicy.STATE_CHANGES if shows_card else NotifyPolicy.SILENT,
        plan_json=plan.with_approver_ids(tx.people).to_json(),
        source_task_id=for_run.task_id if for_run else None,
        pool=plan.pool.name if plan.pool else None,
    )
    await runs.add(tx, Run(flow.flow_id, ROOT, None, 0, details={"node": plan.node}))
    return await advance(tx, flow)


async def advance(tx: Tx, flow: Flow) -> Flow:
    """Go on as far as is possible without waiting."""
    if flow.cancel_requested_at:
        return await transitions.cancel(tx, flow, flow.error or "Cancelled.")
    await records.wake(tx, flow.flow_id, None)
    plan = flow.plan if flow.is_live and flow.status is not FlowStatus.BLOCKED else None
    if plan is None or (flow.status is FlowStatus.QUEUED and plan.pool and not await _has_room(tx, flow, plan.pool)):
        return flow
    traversal = Traversal(tx, flow, plan)
    try:
        root = await traversal.go()
    except Cancelled as stop:
        return await transitions.cancel(tx, await records.update(tx, traversal.flow, current_step=stop.path), str(stop))
    flow = traversal.flow
    if root.is_active:
        return await transitions.change(tx, flow, **await _summary_columns(tx, flow, plan))
    outcome = await summaries.outcome_of(tx, plan, root)
    if root.status is RunStatus.BLOCKED:
        task_id = (await runs.get(tx, flow.flow_id, root.cause or ROOT)).task_id
        return await transitions.block(tx, flow, task_id, outcome.error, current_step=root.cause, wait_json=None)
    return await transitions.end(tx, flow, outcome, current_step=root.cause)


async def _summary_columns(tx: Tx, flow: Flow, plan: Plan) -> dict[str, Any]:
    """Sum up the active runs in the flow's own columns. A question comes first, since it needs a person."""
    active = await runs.active(tx, flow.flow_id)
    waiting = sorted((run for run in active if run.status is RunStatus.WAITING), key=lambda run: not run.approval_id)
    working = [run for run in active if run.status is RunStatus.RUNNING and (run.task_id or run.not_before)]
    shown = next(iter([run for run in waiting if run.approval_id] + working + waiting), None)
    wait = wait_of(plan, shown) if shown else {}
    return {
        "status": FlowStatus.RUNNING if working or not waiting else FlowStatus.WAITING,
        "current_step": shown.path if shown else None,
        "wait_json": json.dumps(wait) if wait else None,
        "wake_at": min(filter(None, (at for run in active for at in (run.deadline_at, run.not_before))), default=None),
    }


def wait_of(plan: Plan, run: Run) -> dict[str, Any]:
    """Describe what a run waits for, as a flow's `waitJson` does."""
    if run.status is not RunStatus.WAITING:
        return {}
    step, until = plan.step_at(run.path), {"until": run.deadline_at} if run.deadline_at else {}
    if run.approval_id:
        kind = "input" if step.asks_for_values else "approval"
        return {"kind": kind, "approvalId": run.approval_id, **until, "shown": run.details.get("shown", True)}
    return ({"kind": "event", "event": step.wait.event} if step.wait and step.wait.event else {"kind": "timer"}) | until


async def retry(tx: Tx, flow: Flow, for_run: Task | None = None) -> Flow:
    """Run again the parts of the stored plan that did not succeed, and go on. `for_run` is as for `start`.

    An approval whose deadline has passed is asked for again first.
    """
    if not (flow.can_be_retried and (plan := flow.plan)):
        raise Conflict(
            f"Flow {flow.flow_id} is {flow.status}. Only a step file's flow that failed or is blocked can be retried."
        )
    await nodes.require_present(tx, plan.node, plan.job)
    root = await retries.reopen(tx, await runs.get(tx, flow.flow_id, ROOT))
    # The earlier steps left their files on one node. Only once that is gone does the flow go on at another.
    if root.details.get("node") in await nodes.gone_nodes(tx):
        node = plan.node if nodes.is_named_in_settings(plan.node) else ""
        await runs.update(tx, root, details=root.details | {"node": node})
    await retries.reopen_lapsed_approvals(tx, flow.flow_id, plan)
    flow = await transitions.change(
        tx,
        flow,
        status=FlowStatus.QUEUED,
        notify_policy=NotifyPolicy.STATE_CHANGES,
        source_task_id=for_run.task_id if for_run else None,
        **dict.fromkeys(("blocked_task_id", "blocked_summary", "error", "ended_at")),
    )
    return await advance(tx, flow)


async def restart_timers(tx: Tx, flow: Flow, plan: Plan) -> None:
    """After the clock has gone back: cut each timer to its whole duration, end each pause, and wake the flow."""
    for run in await runs.active(tx, flow.flow_id):
        limit = plan.step_at(run.path).time_limit
        deadline_at = min(run.deadline_at, tx.now + limit) if run.deadline_at and limit else run.deadline_at
        await runs.update(tx, run, deadline_at=deadline_at, not_before=run.not_before and tx.now)
    await records.update(tx, flow, wake_at=tx.now)


async def _has_room(tx: Tx, flow: Flow, pool: Pool) -> bool:
    ahead = await _count_in(tx, pool, "'running', 'waiting'") + await _count_in(tx, pool, "'queued'", flow.seq)
    return ahead < pool.size


async def _count_in(tx: Tx, pool: Pool, statuses: str, before: int = 2**62) -> int:
    sql = f"SELECT count(*) FROM flow_runs WHERE {LIVE} AND status IN ({statuses}) AND pool = :pool AND seq < :before"
    return int(await tx.value(sql, pool=pool.name, before=before))
