"""Approvals as the pages show them: those that wait for a decision, and those that are settled."""

from collections.abc import Iterable
from dataclasses import dataclass

from ledger import approvals
from ledger.approvals import Approval
from ledger.delivery import stats
from ledger.transaction import Tx

_SHOWN = 200


@dataclass(frozen=True)
class Question:
    approval: Approval
    approvers: list[str]


async def of(tx: Tx, found: Iterable[Approval]) -> list[Question]:
    """Describe approvals for a page. An overdue one is left out until the service settles it."""
    return [
        Question(approval, approval.approvers.among(tx.people, approval.requester))
        for approval in found
        if approval.decision or not await approvals.is_overdue(tx, approval)
    ]


async def most_urgent(tx: Tx) -> list[Question]:
    found = [await approvals.find(tx, ref) for ref in await stats.undecided_approvals(tx, _SHOWN)]
    return await of(tx, filter(None, found))
