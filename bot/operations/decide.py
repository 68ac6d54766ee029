"""Answer a question: a flow's, a program's, or an agent's request for permission."""

from bot.operations import history
from ledger.approvals import Approval
from ledger.flows import actions
from ledger.flows.lookup import find_task_or_flow
from ledger.people.history import TERMINAL, Action, Author, record
from ledger.questions.answers import Given
from ledger.tasks.lookup import EVERYTHING, Scope
from ledger.transaction import Tx


async def decide(
    tx: Tx,
    person_id: str,
    ref: str,
    kind: str,
    option: int | None = None,
    *,
    answer: Given | None = None,
    scope: Scope = EVERYTHING,
    source: str = TERMINAL.source,
    on_behalf: bool = False,
    settled_ok: bool = False,
) -> Approval:
    """Record a person's answer, and move the flow on. `kind` is approve, reject or answer.

    `option` picks among several answers of one kind. `answer` is what was typed, or a form's values, once
    `answer_checks.require_fit` has passed it.
    `source` is the chat or the interface that it came from, for the history.
    A question that is already settled raises `Conflict`. With `settled_ok` it is returned as it is.
    """
    approval = await actions.find_approval(tx, ref, person_id, scope)
    if settled_ok and approval.decision:
        return approval
    approval = await actions.decide(tx, approval, person_id, kind, option, answer=answer, on_behalf=on_behalf)
    await _record(tx, approval, TERMINAL if on_behalf else Author(source, person_id))
    return approval


async def _record(tx: Tx, approval: Approval, author: Author) -> None:
    action = Action(approval.chosen.kind) if approval.chosen else Action.APPROVE
    if ref := approval.flow_id or approval.task_id:
        subject = await find_task_or_flow(tx, ref)
        await history.record(tx, action, author, subject, f"{approval.title}: {approval.verdict}")
    else:
        await record(tx, action, author, approval.title, ref=approval.approval_id, detail=approval.verdict)
