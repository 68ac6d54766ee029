"""A question for named people, with a deadline and exactly one decision."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import Any

from ledger.addresses import Address, Origin
from ledger.delivery import live_cards, notices, question_copies, routing
from ledger.delivery.notices import NoticeKind, NoticePayload
from ledger.directory import UNCLAIMED, board_key, direct_session
from ledger.errors import Conflict, Forbidden
from ledger.questions import records
from ledger.questions.answers import AnswerKind, Expected, Given
from ledger.questions.answers import Option as Option
from ledger.questions.approvers import Approvers as Approvers
from ledger.questions.records import EXPIRED, NEVER_SHOWN
from ledger.questions.records import WITHDRAWN as WITHDRAWN
from ledger.questions.records import Approval as Approval
from ledger.tasks import records as tasks
from ledger.tasks import timeline
from ledger.tasks.records import TASK_ID, Task
from ledger.tasks.subject import Requested
from ledger.timing import MINUTE, spell_duration
from ledger.transaction import KeyedRead, Tx
from taskbell_client.scrubbing import printable

_ID_PREFIX = "a"
_LISTED = 20
_APPROVAL = Expected()

# Run when a question gets its decision. `ledger.features` fills it.
settled: list[Callable[[Tx, Approval], Awaitable[None]]] = []


class Audience(Enum):
    """Who is sent a question that does not begin in a shared chat."""

    EACH_APPROVER = auto()
    FIRST_APPROVER = auto()
    ORIGIN = auto()  # Only the chat that it began in, whoever may answer.


async def select(tx: Tx, condition: str, /, **params: object) -> list[Approval]:
    return [records.from_row(tx, row) for row in await tx.rows(f"SELECT * FROM approvals WHERE {condition}", **params)]


async def find(tx: Tx, ref: str) -> Approval | None:
    """Find an approval by its own id, or the latest one of the flow or task with that id."""
    latest = "approval_id = :ref OR flow_id = :ref OR task_id = :ref ORDER BY decision IS NULL DESC, created_at DESC"
    return next(iter(await select(tx, f"{latest} LIMIT 1", ref=printable(ref))), None)


async def with_ids(tx: Tx, approval_ids: Sequence[str]) -> list[Approval]:
    return await select(tx, "approval_id IN :ids", ids=approval_ids)


async def with_key(tx: Tx, creator: str, key: str) -> Approval | None:
    """Find the question that a caller asked with this idempotency key."""
    return next(iter(await select(tx, "created_by = :by AND idempotency_key = :key", by=creator, key=key)), None)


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


async def open_in(tx: Tx, link: Mapping[str, object]) -> list[Approval]:
    """Return the open questions of a task, flow or turn, oldest first."""
    ((column, ref),) = link.items()
    return await select(tx, f"{column} = :ref AND decision IS NULL ORDER BY created_at, approval_id", ref=ref)


async def open_at(tx: Tx, session_key: str, limit: int = _LISTED) -> list[Approval]:
    """Return the open questions that began in a session or were sent to it, the most urgent first."""
    sent = "EXISTS (SELECT 1 FROM notices WHERE approval_id = approvals.approval_id AND session_key = :key)"
    condition = f"decision IS NULL AND (session_key = :key OR {sent}) ORDER BY deadline_at LIMIT :limit"
    return await select(tx, condition, key=session_key, limit=limit)


async def asked_by_message(tx: Tx, place: Address, platform_id: str) -> Approval | None:
    """Find the question that a posted message asks."""
    approval_id = await question_copies.asked_by(tx, place, platform_id)
    return await find(tx, approval_id) if approval_id else None


async def open_posted_at(tx: Tx, place: Address) -> list[Approval]:
    """Return the open questions that have been posted at exactly this address."""
    posted = """SELECT 1 FROM notices JOIN message_notices ON notice_id = notices.id
                WHERE approval_id = approvals.approval_id
                AND (SELECT address FROM messages WHERE id = message_id AND state = 'sent') = :place"""
    return await select(tx, f"decision IS NULL AND EXISTS ({posted}) ORDER BY deadline_at", place=str(place))


async def ask(
    tx: Tx,
    subject: Requested,
    question: NoticePayload,
    approvers: Approvers,
    timeout_ms: int,
    expects: Expected = _APPROVAL,
    *,
    audience: Audience = Audience.EACH_APPROVER,
    **columns: Any,
) -> Approval:
    """Ask in the subject's shared chat, or else as `audience` says. A subject may have several open questions."""
    assert approvers.count == 1 or expects.kind is AnswerKind.YES_NO
    row = None
    while row is None:
        row = await tx.insert_new(
            "approvals",
            approval_id=tasks.new_id(_ID_PREFIX),
            **subject.link,
            title=question.title,
            question=json.dumps({"text": question.text, "output": question.output}),
            requester=subject.requested_by,
            session_key=subject.requester_session_key,
            **_approver_columns(approvers),
            **records.expected_columns(expects),
            created_at=tx.now,
            timeout_ms=timeout_ms,
            deadline_at=tx.now + timeout_ms,
            **columns,
        )
    approval = records.from_row(tx, row)
    await _send(tx, approval, subject, question, audience)
    await _note(tx, approval, "asked", "\n".join(filter(None, (question.title, question.text, question.output))))
    return approval


async def set_approvers(tx: Tx, approval: Approval, subject: Requested, approvers: Approvers) -> None:
    """Change who may answer an open question. Where each was asked in private, so are those who are new."""
    if approvers == approval.approvers:
        return
    asked = approval.approvers.among(tx.people, approval.requester)
    approval = await _update(tx, approval, **_approver_columns(approvers))
    question = NoticePayload(approval.title, text=approval.prompt, output=approval.preview)
    left = approval.timeout if approval.shown_at is None else max(MINUTE, approval.deadline_at - tx.now)
    await _send(tx, replace(approval, timeout=left), subject, question, Audience.EACH_APPROVER, asked)


def _approver_columns(approvers: Approvers) -> dict[str, Any]:
    names = None if approvers.names is None else json.dumps(approvers.names)
    return {"approvers": names, "self_approve": approvers.self_approve, "needed": approvers.count}


async def _send(
    tx: Tx,
    approval: Approval,
    subject: Requested,
    question: NoticePayload,
    audience: Audience,
    already_asked: Sequence[str] = (),
) -> None:
    names, count = approval.approvers.among(tx.people, approval.requester), approval.approvers.count
    is_for_one = audience is Audience.FIRST_APPROVER or (audience is Audience.ORIGIN and not approval.approvers.names)
    names = names[:1] if is_for_one else names
    remarks = (
        question.remark,
        "" if approval.requester == UNCLAIMED else f"Asked for {tx.people.name_of(approval.requester)}.",
        f"It needs {count} approvals." if count > 1 else "",
        f"It expires in {spell_duration(approval.timeout)}.",
    )
    payload = NoticePayload(
        question.title,
        approval.approval_id,
        remark=" ".join(filter(None, remarks)),
        text=question.text,
        output=question.output,
        mentions=names,
    )
    place = await routing.likely_address(tx, subject.origin, subject.requester_session_key)
    is_one_copy = audience is Audience.ORIGIN or (place is not None and not place.is_direct)
    task_id = None if await _is_apart_from_its_task(tx, approval) else approval.task_id
    for name in [approval.requester] if audience is Audience.ORIGIN else names[:1] if is_one_copy else names:
        if name in already_asked or (already_asked and is_one_copy):
            continue
        is_where_it_began = is_one_copy or subject.requester_session_key == direct_session(name)
        await notices.enqueue(
            tx,
            NoticeKind.APPROVAL,
            payload,
            session_key=subject.requester_session_key if is_where_it_began else direct_session(name),
            requester=name,
            origin=subject.origin if is_where_it_began else Origin(),
            task_id=task_id,
            flow_id=approval.flow_id,
            approval_id=approval.approval_id,
        )


async def _is_apart_from_its_task(tx: Tx, approval: Approval) -> bool:
    """A chat that hears of a task may look at it, and a question that a program asks elsewhere must not grant that."""
    if not (approval.created_by and approval.task_id and approval.session_key):
        return False
    return board_key((await tasks.get(tx, approval.task_id)).requester_session_key) != board_key(approval.session_key)


def may_decide(tx: Tx, approval: Approval, name: str) -> bool:
    return name in approval.approvers.among(tx.people, approval.requester)


async def require_open_to(tx: Tx, approval: Approval, name: str) -> None:
    """Refuse unless this person can answer the question now."""
    if not may_decide(tx, approval, name):
        allowed = map(tx.people.name_of, approval.approvers.among(tx.people, approval.requester))
        raise Forbidden(f"Only {' or '.join(allowed) or 'its approvers'} can decide on {approval.name}.")
    if approval.decision or await is_overdue(tx, approval):
        raise Conflict(
            f"{approval.name} was already settled: {approval.verdict if approval.decision else 'it expired'}."
        )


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
    """Record a person's answer. The question stays open if it needs more approvals.

    `kind` is approve, reject or answer. `number` is an option's place; without one, it is the first of its kind.
    """
    await require_open_to(tx, approval, name)
    if on_behalf and approval.approvers.is_personal:
        raise Forbidden(f"Each approver of {approval.name} must decide for themselves, so nobody can do it for them.")
    option, value = approval.expects.read(kind, number, answer)
    by = "the owner" if name == UNCLAIMED else name
    if option.kind == "reject":
        return await _settle(tx, approval, option.id, decided_by=by, on_behalf=on_behalf)
    # The vote of someone who has since been removed no longer counts.
    votes = [(vote.person_id, vote.at) for vote in approval.votes if may_decide(tx, approval, vote.person_id)]
    if by in dict(votes):
        raise Conflict(f"You have already approved {approval.name}. It waits for another person.")
    votes.append((by, tx.now))
    if len(votes) < approval.approvers.count:
        await question_copies.mark_voted(tx, approval.approval_id)
        return await _changed(tx, await _update(tx, approval, votes=json.dumps(votes)))
    given = None if value is None else json.dumps(value)
    return await _settle(
        tx, approval, option.id, decided_by=by, on_behalf=on_behalf, votes=json.dumps(votes), answer=given
    )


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
    """Withdraw the open questions of a task, flow or turn that has ended. `{"approval_id": ID}` withdraws one."""
    for approval in await open_in(tx, link):
        await close(tx, approval, WITHDRAWN)


async def close(tx: Tx, approval: Approval, decision: str, reason: str | None = None) -> Approval:
    """End a question without an answer, unless it has ended."""
    return approval if approval.decision else await _settle(tx, approval, decision, reason=reason)


async def _settle(tx: Tx, approval: Approval, decision: str, **values: object) -> Approval:
    approval = await _update(tx, approval, decision=decision, decided_at=tx.now, **values)
    await tx.run(
        "DELETE FROM notices WHERE state <> 'delivered' AND state <> 'composed' AND approval_id = :id",
        id=approval.approval_id,
    )
    await question_copies.mark_settled(tx, approval.approval_id)
    await _changed(tx, approval)
    for hook in settled:
        await hook(tx, approval)
    return approval


async def _changed(tx: Tx, approval: Approval) -> Approval:
    kind = "unanswered" if approval.decision and not approval.chosen else "answered"
    await _note(tx, approval, kind, f"{approval.title}: {approval.verdict}")
    return approval


async def _update(tx: Tx, approval: Approval, **values: object) -> Approval:
    row = await tx.update("approvals", {"approval_id": approval.approval_id}, **values)
    assert row is not None
    return records.from_row(tx, row)


async def _note(tx: Tx, approval: Approval, kind: str, detail: str) -> None:
    if approval.task_id:
        await timeline.record(tx, approval.task_id, kind, detail)
        await live_cards.touch(tx, approval.task_id)
