"""Answer a question: a flow's, a program's, or an agent's request for permission."""

from ledger.approvals import Approval
from ledger.flows import actions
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
    on_behalf: bool = False,
    settled_ok: bool = False,
) -> Approval:
    """Record a person's answer, and move the flow on. `kind` is approve, reject or answer.

    `option` picks among several answers of one kind. `answer` is what was typed, or a form's values.
    A question that is already settled raises `Conflict`. With `settled_ok` it is returned as it is.
    """
    approval = await actions.find_approval(tx, ref, person_id, scope)
    if settled_ok and approval.decision:
        return approval
    return await actions.decide(tx, approval, person_id, kind, option, answer=answer, on_behalf=on_behalf)
