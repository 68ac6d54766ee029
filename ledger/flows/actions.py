"""Signal, approve and wake flows, whichever controller drives them."""

from typing import Any

from ledger import approvals
from ledger.approvals import Approval
from ledger.directory import board_key
from ledger.errors import Conflict, Invalid, NotFound
from ledger.flows import engine, lookup, managed, records, transitions
from ledger.flows.records import Flow
from ledger.questions.answers import Given
from ledger.tasks.lookup import EVERYTHING, Scope
from ledger.transaction import Tx
from taskbell_client.text import one_line


async def signal(tx: Tx, flow: Flow, event: str, payload: Any = None) -> Flow:
    if plan := flow.plan:
        awaited = plan.events
        if event not in awaited:
            raise Invalid(
                f"Flow {flow.flow_id} never waits for that. It waits for: {', '.join(awaited) or 'no event'}."
            )
    return await _move_on(tx, await transitions.add_signal(tx, flow, event, payload))


async def find_approval(tx: Tx, typed: str, name: str, scope: Scope) -> Approval:
    """Find the approval to decide. A flow's later question needs its own id, in case the earlier one was meant."""
    approval = await _visible_approval(tx, typed, name, scope)
    is_exact = typed.strip().lower() == approval.approval_id
    if is_exact or approval.decision:
        return approval
    link = {"flow_id": approval.flow_id} if approval.flow_id else {"task_id": approval.task_id}
    if len(waiting := await approvals.open_in(tx, link)) > 1:
        listed = "; ".join(f"{each.approval_id} ({one_line(each.title, 40)})" for each in waiting[:10])
        raise Conflict(f"{len(waiting)} questions are open. Give one's own id: {listed}.")
    if await approvals.has_earlier(tx, approval):
        raise Conflict(
            f"An earlier question is settled, and the open one is {approval.name}. "
            f"To answer that, give its own id: {approval.approval_id}."
        )
    return approval


async def _visible_approval(tx: Tx, typed: str, name: str, scope: Scope) -> Approval:
    """Find an approval that this person may see: an approver from anywhere, others only within their scope."""
    approval = await approvals.find(tx, tx.scrub(typed).strip().lower())
    if approval and (approvals.may_decide(tx, approval, name) or _was_asked_in(approval, scope)):
        return approval
    try:
        subject = await lookup.find_task_or_flow(
            tx, (approval and (approval.flow_id or approval.task_id)) or typed, scope, to_change=True
        )
    except NotFound:
        raise NotFound(f"There is nothing to approve with the id {tx.scrub(typed)[:80]}.") from None
    if approval := approval or await approvals.find(tx, subject.ref):
        return approval
    raise Conflict(f"{subject.title} ({subject.ref}) is not waiting for an approval.")


def _was_asked_in(approval: Approval, scope: Scope) -> bool:
    """Whether a question is within this scope by itself. It may have no task or flow, or one in another chat."""
    key, told = approval.session_key or "", scope.params.get("reach_told", ())
    return scope == EVERYTHING or key in told or board_key(key) in told


async def decide(
    tx: Tx,
    approval: Approval,
    name: str,
    kind: str,
    number: int | None = None,
    *,
    answer: Given | None = None,
    on_behalf: bool = False,
) -> Approval:
    approval = await approvals.decide(tx, approval, name, kind, number, answer=answer, on_behalf=on_behalf)
    if approval.flow_id:
        await engine.advance(tx, await records.get(tx, approval.flow_id))
    return approval


async def next_wake_at(tx: Tx) -> int | None:
    at: int | None = await tx.value("SELECT min(wake_at) FROM flow_runs WHERE wake_at IS NOT NULL")
    return at


async def due(tx: Tx) -> list[str]:
    return await tx.column("SELECT flow_id FROM flow_runs WHERE wake_at <= :now ORDER BY wake_at, seq")


async def wake(tx: Tx, flow_id: str) -> Flow:
    return await _move_on(tx, await records.get(tx, flow_id))


async def _move_on(tx: Tx, flow: Flow) -> Flow:
    return await (engine.advance if flow.runs_steps else managed.settle_wait)(tx, flow)
