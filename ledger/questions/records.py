"""A question as it is stored, with what became of it."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ledger.forms import fields as form_fields
from ledger.forms.fields import Field
from ledger.questions.answers import APPROVE_OR_REJECT, DECLINE, YES_OR_DECLINE, AnswerKind, Expected, Option
from ledger.questions.approvers import Approvers
from ledger.store.base import Row
from ledger.transaction import Tx
from taskbell_client.scrubbing import Scrubber
from taskbell_client.text import one_line

EXPIRED = "(expired)"
NEVER_SHOWN = "(never shown)"
WITHDRAWN = "(withdrawn)"
ABANDONED = "(abandoned)"
_UNANSWERED = {
    EXPIRED: "not answered in time",
    NEVER_SHOWN: "not answered: the question could not be shown in any chat",
    WITHDRAWN: "no longer needed",
    ABANDONED: "withdrawn: the program that asked is gone",
}
_ANSWER_WIDTH = 200


class Vote(NamedTuple):
    person_id: str
    name: str
    at: int


@dataclass(frozen=True)
class Approval:
    approval_id: str
    task_id: str | None
    flow_id: str | None
    title: str
    requester: str
    session_key: str | None  # Where it was asked. Questions from before that was recorded have none.
    created_by: str | None  # Set if a program asked it, and waits for the answer.
    approvers: Approvers
    expects: Expected
    timeout: int
    created_at: int
    shown_at: int | None
    deadline_at: int  # Until the question is shown, this is only when to look at it again.
    lease_ms: int | None
    lease_expires_at: int | None
    votes: tuple[Vote, ...]  # Those who have approved or answered, in order.
    decision: str | None
    decided_by: str | None  # The name to show, of the one who settled it.
    on_behalf: bool  # Someone at the terminal decided in the name of `decided_by`.
    decided_at: int | None
    reason: str | None  # Why its asker withdrew it.
    answer: Any = field(repr=False)  # The choice, the text or the form's values, as given. Show only `shown_answer`.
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
    def name(self) -> str:
        """Its title for use in a sentence. A program's title is a sentence itself, so it is quoted."""
        return f"“{self.title}”" if self.created_by else self.title

    @property
    def kind(self) -> AnswerKind:
        return self.expects.kind

    @property
    def options(self) -> tuple[Option, ...]:
        return self.expects.options

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.expects.fields

    @property
    def chosen(self) -> Option | None:
        return next((option for option in self.options if option.id == self.decision), None)

    @property
    def is_approved(self) -> bool:
        """Whether it got a yes, a choice, a text or a form."""
        return self.chosen is not None and self.chosen.kind != "reject"

    @property
    def has_expired(self) -> bool:
        return self.decision in (EXPIRED, NEVER_SHOWN)

    @property
    def approved_by(self) -> list[str]:
        """The names of all who approved or answered."""
        return [vote.name for vote in self.votes] or [self.decided_by or ""] * self.is_approved

    @property
    def shown_answer(self) -> str:
        if not isinstance(self.answer, dict):
            return self.scrub(self.answer or "")
        hidden = {each.name for each in self.fields if each.secret}
        pairs = (f"{name}={'[secret]' if name in hidden else _as_text(value)}" for name, value in self.answer.items())
        return self.scrub(", ".join(pairs))

    @property
    def verdict(self) -> str:
        if self.decision is None:
            so_far = f"approved by {_listed(self.approved_by)}, {len(self.votes)} of {self.approvers.count}"
            return so_far if self.votes else "waiting"
        if (chosen := self.chosen) is None:
            return f"withdrawn: {self.scrub(self.reason)}" if self.reason else _UNANSWERED[self.decision]
        names = _listed(self.approved_by) if self.is_approved else self.decided_by
        who = f"at the terminal, on behalf of {names}" if self.on_behalf else f"by {names}"
        if chosen.kind == "answer":
            return f"answered {who}: {one_line(self.shown_answer, _ANSWER_WIDTH)}".removesuffix(": ")
        which = "" if chosen in (*APPROVE_OR_REJECT, *YES_OR_DECLINE) else f" ({chosen.label})"
        return f"{'approved' if self.is_approved else 'declined' if chosen == DECLINE else 'rejected'} {who}{which}"

    def to_json(self) -> dict[str, object]:
        values = {
            "approvalId": self.approval_id,
            "title": self.title,
            "prompt": self.prompt or None,
            "preview": self.preview or None,
            "verdict": self.verdict,
            "decidedBy": self.decided_by,
            "approvedBy": self.approved_by or None,
            "onBehalf": self.on_behalf or None,
            "createdAt": self.created_at,
            "shownAt": self.shown_at,
            "decidedAt": self.decided_at,
        }
        return {name: value for name, value in values.items() if value is not None}


def expected_columns(expects: Expected) -> dict[str, str | None]:
    form = {"fields": form_fields.to_json(expects.fields), "schema": expects.schema}
    has_form = expects.fields or expects.schema is not None
    return {
        "kind": expects.kind,
        "options": json.dumps(expects.options),
        "form": json.dumps(form) if has_form else None,
    }


def from_row(tx: Tx, row: Row) -> Approval:
    form = json.loads(row["form"] or "{}")
    return Approval(
        approval_id=row["approval_id"],
        task_id=row["task_id"],
        flow_id=row["flow_id"],
        title=tx.scrub(row["title"]),
        question_json=row["question"] or "{}",
        scrub=tx.scrub,
        requester=row["requester"],
        session_key=row["session_key"],
        created_by=row["created_by"],
        approvers=Approvers(
            row["approvers"] and json.loads(row["approvers"]), bool(row["self_approve"]), row["needed"] or 1
        ),
        expects=Expected(
            AnswerKind(row["kind"]),
            tuple(Option(*option) for option in json.loads(row["options"])),
            form_fields.from_json(form.get("fields", ())),
            form.get("schema"),
        ),
        timeout=row["timeout_ms"] or 0,
        created_at=row["created_at"],
        shown_at=row["shown_at"],
        deadline_at=row["deadline_at"],
        lease_ms=row["lease_ms"],
        lease_expires_at=row["lease_expires_at"],
        votes=tuple(Vote(who, tx.people.name_of(who), at) for who, at in json.loads(row["votes"] or "[]")),
        decision=row["decision"],
        decided_by=row["decided_by"] and tx.people.name_of(row["decided_by"]),
        on_behalf=bool(row["on_behalf"]),
        decided_at=row["decided_at"],
        reason=row["reason"],
        answer=json.loads(row["answer"] or "null"),
    )


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
