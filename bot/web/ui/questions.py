"""Approvals as the pages show them: those that wait for a decision, and those that are settled."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ledger import approvals
from ledger.approvals import Approval
from ledger.delivery import stats
from ledger.transaction import Tx

SHOWN = 200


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


async def most_urgent(tx: Tx) -> dict[str, Any]:
    """Give a page its `questions`, and say whether there are `more_questions`."""
    refs = await stats.undecided_approvals(tx, SHOWN + 1)
    found = [await approvals.find(tx, ref) for ref in refs[:SHOWN]]
    return {"questions": await of(tx, filter(None, found)), "more_questions": len(refs) > SHOWN}
