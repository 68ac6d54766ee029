"""Approvals that wait for a decision, as their approvers were asked them in chat."""

from dataclasses import dataclass

from ledger import approvals, backlog, notices
from ledger.approvals import Approval
from ledger.notices import Facts
from ledger.transaction import Tx

_SHOWN = 10


@dataclass(frozen=True)
class Question:
    approval: Approval
    asked: Facts
    approvers: list[str]


async def open_for(tx: Tx, ref: str) -> list[Question]:
    """That of a task, a flow or an approval's own id: one, or none."""
    approval = await approvals.find(tx, ref)
    if approval is None or approval.decision or approval.deadline_at <= tx.now:
        return []
    sent = await notices.select(tx, "approval_id = :id LIMIT 1", id=approval.approval_id)
    return [
        Question(approval, sent[0].facts if sent else Facts(), approval.approvers.among(tx.people, approval.requester))
    ]


async def most_urgent(tx: Tx) -> list[Question]:
    return [each for ref in await backlog.undecided_approvals(tx, _SHOWN) for each in await open_for(tx, ref)]
