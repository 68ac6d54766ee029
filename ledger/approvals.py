"""A question for named people, with a deadline and exactly one decision."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ledger import notices, routing, tasks
from ledger.addresses import Origin
from ledger.agents.turns import Turn
from ledger.errors import Conflict, Forbidden, Invalid
from ledger.flows.records import Flow
from ledger.notices import Facts, Kind
from ledger.people import UNCLAIMED, People, direct_session
from ledger.store.base import Row
from ledger.timing import spell_duration
from ledger.transaction import Tx

EXPIRED = "(expired)"
WITHDRAWN = "(withdrawn)"
_ID_PREFIX = "a"


class Option(NamedTuple):
    id: str
    label: str
    kind: str  # The chat command that picks it: approve or reject.


APPROVE_OR_REJECT = (Option("approve", "Approve", "approve"), Option("reject", "Reject", "reject"))


@dataclass(frozen=True)
class Approvers:
    names: Sequence[str] | None = None  # By default, the requester and the operators.
    self_approve: bool = True

    def among(self, people: People, requester: str) -> list[str]:
        """Looked up each time, so someone who has been removed can no longer decide."""
        operators = [people.owner, *(person.name for person in people.persons if person.operator)]
        names = dict.fromkeys([requester, *operators] if self.names is None else self.names)
        return [
            name for name in names if (self.self_approve or name != requester) and (people.named(name) or ":" in name)
        ]


@dataclass(frozen=True)
class Approval:
    approval_id: str
    task_id: str | None
    flow_id: str | None
    title: str
    requester: str
    approvers: Approvers
    options: tuple[Option, ...]
    deadline_at: int
    decision: str | None
    decided_by: str | None

    @property
    def chosen(self) -> Option | None:
        return next((option for option in self.options if option.id == self.decision), None)

    @property
    def is_approved(self) -> bool:
        return self.chosen is not None and self.chosen.kind == "approve"

    @property
    def verdict(self) -> str:
        if self.chosen is None:
            return {EXPIRED: "not answered in time", WITHDRAWN: "no longer needed"}.get(self.decision or "", "waiting")
        which = "" if self.chosen in APPROVE_OR_REJECT else f" ({self.chosen.label})"
        return f"{'approved' if self.is_approved else 'rejected'} by {self.decided_by}{which}"


def _from_row(row: Row) -> Approval:
    return Approval(
        approval_id=row["approval_id"],
        task_id=row["task_id"],
        flow_id=row["flow_id"],
        title=row["title"],
        requester=row["requester"],
        approvers=Approvers(row["approvers"] and json.loads(row["approvers"]), bool(row["self_approve"])),
        options=tuple(Option(*option) for option in json.loads(row["options"])),
        deadline_at=row["deadline_at"],
        decision=row["decision"],
        decided_by=row["decided_by"],
    )


async def find(tx: Tx, ref: str) -> Approval | None:
    """By its own id, or the latest of the flow or task with that id."""
    row = await tx.row(
        """SELECT * FROM approvals WHERE approval_id = :ref OR flow_id = :ref OR task_id = :ref
           ORDER BY decision IS NULL DESC, created_at DESC LIMIT 1""",
        ref=ref,
    )
    return _from_row(row) if row else None


async def has_a_forerunner(tx: Tx, approval: Approval) -> bool:
    return bool(
        await tx.value(
            "SELECT 1 FROM approvals WHERE (flow_id = :flow OR task_id = :task) AND approval_id <> :id LIMIT 1",
            flow=approval.flow_id,
            task=approval.task_id,
            id=approval.approval_id,
        )
    )


async def ask(
    tx: Tx,
    subject: Flow | Turn,
    question: Facts,
    approvers: Approvers,
    patience: int,
    options: Sequence[Option] = APPROVE_OR_REJECT,
    *,
    asks_all: bool = True,
) -> Approval:
    """Ask in the subject's shared chat, or else in their own DMs: each approver, or only the first."""
    row = None
    while row is None:
        row = await tx.insert_new(
            "approvals",
            approval_id=tasks.new_id(_ID_PREFIX),
            **subject.link,
            title=question.title,
            requester=subject.requested_by,
            approvers=None if approvers.names is None else json.dumps(approvers.names),
            self_approve=approvers.self_approve,
            options=json.dumps(options),
            created_at=tx.now,
            deadline_at=tx.now + patience,
        )
    approval, names = _from_row(row), approvers.among(tx.people, subject.requested_by)
    names = names if asks_all else names[:1]
    asker = "" if subject.requested_by == UNCLAIMED else f"Asked for {subject.requested_by}. "
    remark = f"{asker}It expires in {spell_duration(patience)}."
    facts = Facts(
        question.title,
        approval.approval_id,
        None,
        None,
        remark,
        question.text,
        question.output,
        options=options,
        mentions=names,
    )
    place = await routing.likely_address(tx, subject.origin, subject.requester_session_key)
    is_shared = place is not None and not place.is_direct
    for name in names[:1] if is_shared else names:
        is_where_it_began = is_shared or subject.requester_session_key == direct_session(name)
        await notices.owe(
            tx,
            Kind.APPROVAL,
            facts,
            session_key=subject.requester_session_key if is_where_it_began else direct_session(name),
            requester=name,
            origin=subject.origin if is_where_it_began else Origin(),
            task_id=approval.task_id,
            flow_id=approval.flow_id,
            approval_id=approval.approval_id,
        )
    return approval


def may_decide(tx: Tx, approval: Approval, name: str) -> bool:
    return name in approval.approvers.among(tx.people, approval.requester)


async def decide(tx: Tx, approval: Approval, name: str, kind: str, number: int | None = None) -> Approval:
    """Take the option with this number, or else the first of this kind."""
    if not may_decide(tx, approval, name):
        allowed = approval.approvers.among(tx.people, approval.requester)
        raise Forbidden(f"Only {' or '.join(allowed) or 'its approvers'} can decide on {approval.title}.")
    if approval.decision or tx.now >= approval.deadline_at:
        raise Conflict(
            f"{approval.title} was already settled: {approval.verdict if approval.decision else 'it expired'}."
        )
    options = [
        option for index, option in enumerate(approval.options) if option.kind == kind and number in (None, index)
    ]
    if not options:
        raise Invalid(f"{approval.title} has no such answer.")
    return await _settle(tx, approval, options[0].id, "the owner" if name == UNCLAIMED else name)


async def expire_if_due(tx: Tx, approval: Approval) -> Approval:
    return (
        await _settle(tx, approval, EXPIRED) if not approval.decision and tx.now >= approval.deadline_at else approval
    )


async def withdraw(tx: Tx, link: Mapping[str, object]) -> None:
    """The task or flow has ended."""
    ((column, ref),) = link.items()
    for row in await tx.rows(f"SELECT * FROM approvals WHERE {column} = :ref AND decision IS NULL", ref=ref):
        await _settle(tx, _from_row(row), WITHDRAWN)


async def _settle(tx: Tx, approval: Approval, decision: str, by: str | None = None) -> Approval:
    row = await tx.update(
        "approvals", {"approval_id": approval.approval_id}, decision=decision, decided_by=by, decided_at=tx.now
    )
    assert row is not None
    await tx.run(
        "DELETE FROM notices WHERE state <> 'delivered' AND state <> 'composed' AND approval_id = :id",
        id=approval.approval_id,
    )
    return _from_row(row)
