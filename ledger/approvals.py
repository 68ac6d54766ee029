"""A question for named people, with a deadline and exactly one decision."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ledger.addresses import Origin
from ledger.delivery import notices, question_copies, routing
from ledger.delivery.notices import NoticeKind, NoticePayload
from ledger.directory import UNCLAIMED, People, direct_session
from ledger.errors import Conflict, Forbidden, Invalid
from ledger.scrubbing import Scrubber
from ledger.store.base import Row
from ledger.tasks import records as tasks
from ledger.tasks import timeline
from ledger.tasks.records import TASK_ID, Task
from ledger.tasks.subject import Requested
from ledger.timing import MINUTE, spell_duration
from ledger.transaction import KeyedRead, Tx

EXPIRED = "(expired)"
NEVER_SHOWN = "(never shown)"
WITHDRAWN = "(withdrawn)"
_UNANSWERED = {
    EXPIRED: "not answered in time",
    NEVER_SHOWN: "not answered: the question could not be shown in any chat",
    WITHDRAWN: "no longer needed",
}
_ID_PREFIX = "a"
_LISTED = 20


class Option(NamedTuple):
    id: str
    label: str
    kind: str  # The chat command that picks it: approve or reject.


APPROVE_OR_REJECT = (Option("approve", "Approve", "approve"), Option("reject", "Reject", "reject"))


@dataclass(frozen=True)
class Approvers:
    names: Sequence[str] | None = None  # Ids, once stored. By default, the requester and the operators.
    self_approve: bool = True

    def among(self, people: People, requester: str) -> list[str]:
        """Return who may decide. It is looked up each time, so someone who has been removed no longer can."""
        operators = [people.owner, *(person.id for person in people.persons if person.operator)]
        names = dict.fromkeys([requester, *operators] if self.names is None else self.names)
        return [
            name for name in names if (self.self_approve or name != requester) and (people.with_id(name) or ":" in name)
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
    timeout: int
    created_at: int
    shown_at: int | None
    deadline_at: int  # Until the question is shown, this is only when to look at it again.
    decision: str | None
    decided_by: str | None  # The name to show.
    on_behalf: bool  # Someone at the terminal decided in the name of `decided_by`.
    decided_at: int | None
    # A preview can be long, so it is parsed and scrubbed only when it is shown.
    question_json: str = field(repr=False)
    scrub: Scrubber = field(repr=False, compare=False)

    @cached_property
    def prompt(self) -> str:
        return self.scrub(json.loads(self.question_json).get("text", ""))

    @cached_property
    def preview(self) -> str:
        return self.scrub(json.loads(self.question_json).get("output", ""))

    @property
    def chosen(self) -> Option | None:
        return next((option for option in self.options if option.id == self.decision), None)

    @property
    def is_approved(self) -> bool:
        return self.chosen is not None and self.chosen.kind == "approve"

    @property
    def has_expired(self) -> bool:
        return self.decision in (EXPIRED, NEVER_SHOWN)

    @property
    def verdict(self) -> str:
        if self.chosen is None:
            return _UNANSWERED.get(self.decision or "", "waiting")
        who = f"at the terminal, on behalf of {self.decided_by}" if self.on_behalf else f"by {self.decided_by}"
        which = "" if self.chosen in APPROVE_OR_REJECT else f" ({self.chosen.label})"
        return f"{'approved' if self.is_approved else 'rejected'} {who}{which}"

    def to_json(self) -> dict[str, object]:
        values = {
            "approvalId": self.approval_id,
            "title": self.title,
            "prompt": self.prompt or None,
            "preview": self.preview or None,
            "verdict": self.verdict,
            "decidedBy": self.decided_by,
            "onBehalf": self.on_behalf or None,
            "createdAt": self.created_at,
            "shownAt": self.shown_at,
            "decidedAt": self.decided_at,
        }
        return {name: value for name, value in values.items() if value is not None}


def _from_row(tx: Tx, row: Row) -> Approval:
    return Approval(
        approval_id=row["approval_id"],
        task_id=row["task_id"],
        flow_id=row["flow_id"],
        title=row["title"],
        question_json=row["question"] or "{}",
        scrub=tx.scrub,
        requester=row["requester"],
        approvers=Approvers(row["approvers"] and json.loads(row["approvers"]), bool(row["self_approve"])),
        options=tuple(Option(*option) for option in json.loads(row["options"])),
        timeout=row["timeout_ms"] or 0,
        created_at=row["created_at"],
        shown_at=row["shown_at"],
        deadline_at=row["deadline_at"],
        decision=row["decision"],
        decided_by=row["decided_by"] and tx.people.name_of(row["decided_by"]),
        on_behalf=bool(row["on_behalf"]),
        decided_at=row["decided_at"],
    )


async def select(tx: Tx, condition: str, /, **params: object) -> list[Approval]:
    return [_from_row(tx, row) for row in await tx.rows(f"SELECT * FROM approvals WHERE {condition}", **params)]


async def find(tx: Tx, ref: str) -> Approval | None:
    """Find an approval by its own id, or the latest one of the flow or task with that id."""
    latest = "approval_id = :ref OR flow_id = :ref OR task_id = :ref ORDER BY decision IS NULL DESC, created_at DESC"
    return next(iter(await select(tx, f"{latest} LIMIT 1", ref=ref)), None)


async def of_flow(tx: Tx, flow_id: str) -> list[Approval]:
    return await _latest(tx, "flow_id = :id", id=flow_id)


async def of_tasks(tx: Tx, task_ids: Sequence[str]) -> list[Approval]:
    return await _latest(tx, "task_id IN :ids", ids=task_ids)


async def of_chat(tx: Tx, session_key: str) -> list[Approval]:
    """Return the permissions that an agent asked for in its latest answers to a chat."""
    turns = "SELECT id FROM agent_turns WHERE kind = 'chat' AND requester_session_key = :key ORDER BY id DESC LIMIT 100"
    return await _latest(tx, f"turn_id IS NOT NULL AND turn_id IN ({turns})", key=session_key)


async def _latest(tx: Tx, condition: str, /, **params: object) -> list[Approval]:
    """Return the newest approvals, in the order in which they were asked."""
    return (await select(tx, f"{condition} ORDER BY created_at DESC LIMIT {_LISTED}", **params))[::-1]


async def has_earlier(tx: Tx, approval: Approval) -> bool:
    """Whether its flow or task has asked something else. A step that asks again after a retry asks the same."""
    return bool(
        await tx.value(
            """SELECT 1 FROM approvals
               WHERE (flow_id = :flow AND title <> :title) OR (task_id = :task AND approval_id <> :id) LIMIT 1""",
            flow=approval.flow_id,
            title=approval.title,
            task=approval.task_id,
            id=approval.approval_id,
        )
    )


async def ask(
    tx: Tx,
    subject: Requested,
    question: NoticePayload,
    approvers: Approvers,
    timeout_ms: int,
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
            question=json.dumps({"text": question.text, "output": question.output}),
            requester=subject.requested_by,
            approvers=None if approvers.names is None else json.dumps(approvers.names),
            self_approve=approvers.self_approve,
            options=json.dumps(options),
            created_at=tx.now,
            timeout_ms=timeout_ms,
            deadline_at=tx.now + timeout_ms,
        )
    approval, names = _from_row(tx, row), approvers.among(tx.people, subject.requested_by)
    names = names if asks_all else names[:1]
    asker = "" if subject.requested_by == UNCLAIMED else f"Asked for {tx.people.name_of(subject.requested_by)}. "
    remark = f"{asker}It expires in {spell_duration(timeout_ms)}."
    payload = NoticePayload(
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
        await notices.enqueue(
            tx,
            NoticeKind.APPROVAL,
            payload,
            session_key=subject.requester_session_key if is_where_it_began else direct_session(name),
            requester=name,
            origin=subject.origin if is_where_it_began else Origin(),
            task_id=approval.task_id,
            flow_id=approval.flow_id,
            approval_id=approval.approval_id,
        )
    await _note(tx, approval, "asked", "\n".join(filter(None, (question.title, question.text, question.output))))
    return approval


def may_decide(tx: Tx, approval: Approval, name: str) -> bool:
    return name in approval.approvers.among(tx.people, approval.requester)


async def decide(
    tx: Tx, approval: Approval, name: str, kind: str, number: int | None = None, *, on_behalf: bool = False
) -> Approval:
    """Record a decision: the option with this number, or else the first of this kind."""
    if not may_decide(tx, approval, name):
        allowed = map(tx.people.name_of, approval.approvers.among(tx.people, approval.requester))
        raise Forbidden(f"Only {' or '.join(allowed) or 'its approvers'} can decide on {approval.title}.")
    if approval.decision or await is_overdue(tx, approval):
        raise Conflict(
            f"{approval.title} was already settled: {approval.verdict if approval.decision else 'it expired'}."
        )
    options = [
        option for index, option in enumerate(approval.options) if option.kind == kind and number in (None, index)
    ]
    if not options:
        raise Invalid(f"{approval.title} has no such answer.")
    return await _settle(tx, approval, options[0].id, "the owner" if name == UNCLAIMED else name, on_behalf=on_behalf)


async def is_overdue(tx: Tx, approval: Approval) -> bool:
    """Whether its time is up. A question that is still being delivered has not begun to use its time."""
    if tx.now < approval.deadline_at:
        return False
    if approval.shown_at is not None or tx.now >= _last_chance(tx, approval):
        return True
    return not await tx.value(
        """SELECT 1 FROM notices WHERE approval_id = :id AND state <> 'delivered'
           AND NOT (state = 'queued' AND stranded AND NOT wakes) LIMIT 1""",
        id=approval.approval_id,
    )


def _last_chance(tx: Tx, approval: Approval) -> int:
    """Return when to stop waiting for delivery. A chat is tried for `retry_for`, and then another may take over."""
    return approval.created_at + tx.timing.retry_for + approval.timeout


async def expire_if_due(tx: Tx, approval: Approval) -> Approval:
    """End it if its time is up, or else move its deadline on while the question is being delivered."""
    if approval.decision or tx.now < approval.deadline_at:
        return approval
    if await is_overdue(tx, approval):
        return await _settle(tx, approval, NEVER_SHOWN if approval.shown_at is None else EXPIRED)
    return await _update(tx, approval, deadline_at=min(tx.now + MINUTE, _last_chance(tx, approval)))


_HAS_UNDECIDED = KeyedRead("approvals", "task_id", TASK_ID, lambda *_: True, "task_id", condition="decision IS NULL")


async def task_ended(tx: Tx, task: Task) -> Task:
    if await tx.fetch(_HAS_UNDECIDED, task.task_id):
        await withdraw(tx, task.link)
    return task


async def withdraw(tx: Tx, link: Mapping[str, object]) -> None:
    """Withdraw the open questions of a task, flow or turn that has ended."""
    ((column, ref),) = link.items()
    for approval in await select(tx, f"{column} = :ref AND decision IS NULL", ref=ref):
        await _settle(tx, approval, WITHDRAWN)


async def _settle(
    tx: Tx, approval: Approval, decision: str, by: str | None = None, *, on_behalf: bool = False
) -> Approval:
    approval = await _update(tx, approval, decision=decision, decided_by=by, on_behalf=on_behalf, decided_at=tx.now)
    await tx.run(
        "DELETE FROM notices WHERE state <> 'delivered' AND state <> 'composed' AND approval_id = :id",
        id=approval.approval_id,
    )
    await question_copies.mark_settled(tx, approval.approval_id)
    await _note(tx, approval, "answered" if approval.chosen else "unanswered", f"{approval.title}: {approval.verdict}")
    return approval


async def _update(tx: Tx, approval: Approval, **values: object) -> Approval:
    row = await tx.update("approvals", {"approval_id": approval.approval_id}, **values)
    assert row is not None
    return _from_row(tx, row)


async def _note(tx: Tx, approval: Approval, kind: str, detail: str) -> None:
    if approval.task_id:
        await timeline.record(tx, approval.task_id, kind, detail)
