"""What a program can do with a question: ask it, wait for it, and withdraw it. Only people answer."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from bot.operations import speakers
from bot.operations.calls import Body, Caller, Name, Seconds
from bot.operations.speakers import Speaker, Spoken
from ledger import approvals
from ledger.approvals import Approval, Approvers, Audience
from ledger.database import Ledger
from ledger.delivery import routing
from ledger.delivery.notices import NoticePayload
from ledger.errors import Forbidden, Invalid, NotFound
from ledger.questions import answers, askers
from ledger.questions.answers import YES_OR_DECLINE, Expected
from ledger.questions.records import ABANDONED, EXPIRED, WITHDRAWN
from ledger.tasks import attempts
from ledger.tasks.records import TITLE_WIDTH
from ledger.timing import SECOND
from ledger.transaction import Tx
from taskbell_client.previews import masked_preview, spelled_out
from taskbell_client.text import one_line, width

_STATUSES = {"approve": "approved", "answer": "answered", "reject": "declined"}


class Ask(Spoken):
    text: str = Field(description="The question. With `detail`, up to 256 KiB.")
    detail: str = Field("", description="What to show under it in monospace, such as a command or a diff.")
    choices: list[Annotated[str, Field(max_length=1000)]] | None = Field(None, description="Ask for one of these.")
    free_text: bool = Field(False, description="Ask for a text. By default, the question asks for a yes.")
    approvers: list[Name] | None = Field(
        None, min_length=1, max_length=100, description="People and groups. By default, the requester and operators."
    )
    timeout_seconds: Seconds | None = Field(None, description="From when it is first shown. 24 hours by default.")
    lease_seconds: Seconds | None = Field(None, description="Withdraw it once it has not been read for this long.")


class Withdraw(Body):
    reason: str | None = Field(None, max_length=200, description="Shown on the question's message.")
    expired: bool = Field(False, description="The asker's own time for an answer is up.")


async def ask(tx: Tx, caller: Caller, body: Ask, key: str | None) -> tuple[dict[str, Any], bool]:
    """Return the answer to the call, and whether the question is new."""
    if key and (earlier := await approvals.with_key(tx, caller.creator, key)):
        return to_json(earlier), False
    size = speakers.stored_bytes("A question", body.text, body.detail)
    expects, speaker = _expected(tx, body), await speakers.speaker_of(tx, caller, body)
    approvers = _approvers(tx, caller, body.approvers)
    if not approvers.are_enough(tx.people, speaker.requested_by):
        raise Invalid("Nobody could answer it: its approvers name no one.")
    is_placed = bool(speaker.origin or body.requester_session_key)
    goes_to_approvers = body.approvers and not caller.token and not (body.to or body.requester_origin)
    warning = None if goes_to_approvers else await _unanswerable(tx, speaker, approvers)
    if warning and caller.token and not is_placed:
        raise Forbidden(f"{warning} This token cannot write to the approvers, so name a chat that they are in.")
    lease = round(body.lease_seconds * SECOND) if body.lease_seconds else None
    approval = await approvals.ask(
        tx,
        speaker,
        _payload(tx, body, speaker),
        approvers,
        round(body.timeout_seconds * SECOND) if body.timeout_seconds else tx.timing.approval_timeout,
        expects,
        audience=Audience.EACH_APPROVER if goes_to_approvers else Audience.ORIGIN,
        created_by=caller.creator,
        idempotency_key=key,
        stored_bytes=2 * size,  # Its notice has the text too.
        lease_ms=lease,
        lease_expires_at=lease and tx.now + lease,
    )
    if speaker.task and speaker.task.launched:  # Or a few unanswered questions would hold up every other command.
        await attempts.give_up_place(tx, speaker.task.task_id)
    obstacle = warning or await speakers.obstacle(tx, caller, speaker, "the question")
    return to_json(approval) | ({"obstacle": obstacle} if obstacle else {}), True


async def find(tx: Tx, caller: Caller, question_id: str) -> Approval:
    question_id = tx.scrub(question_id)
    for approval in await approvals.with_ids(tx, [question_id]):
        if approval.created_by and (caller.token is None or approval.created_by == caller.creator):
            return approval
    raise NotFound(f"There is no question {one_line(question_id, 80)}.")


async def read_and_renew(ledger: Ledger, caller: Caller, question_id: str, wait: int) -> Approval:
    """Read a question, and take its asker to be alive for the wait that follows."""

    async def read(tx: Tx) -> tuple[Approval, bool]:
        approval = await find(tx, caller, question_id)
        return approval, approval.created_by == caller.creator and askers.needs_renewal(tx, approval, wait)

    approval, needs_renewal = await ledger.read(read)
    if needs_renewal:
        await ledger.write(askers.renew, approval.approval_id, wait)
    return approval


async def hung_up(tx: Tx, caller: Caller, question_id: str, *, can_return: bool) -> None:
    """Handle a caller that left during a wait: abandon its question, or if it can return, shorten the lease."""
    approval = await find(tx, caller, question_id)
    if not can_return:
        await approvals.close(tx, approval, ABANDONED)
    elif approval.created_by == caller.creator:
        await askers.renew(tx, approval.approval_id, 0)


async def withdraw(tx: Tx, caller: Caller, question_id: str, body: Withdraw) -> dict[str, Any]:
    """Withdraw a question. An answer that came first stands."""
    approval = await find(tx, caller, question_id)
    reason = one_line(tx.scrub(body.reason), 200) if body.reason and not body.expired else None
    return to_json(await approvals.close(tx, approval, EXPIRED if body.expired else WITHDRAWN, reason))


async def settle_due(tx: Tx) -> None:
    """End the questions whose time is up, or whose asker is gone."""
    for approval in await approvals.with_ids(tx, await askers.due(tx)):
        if approval.lease_expires_at and approval.lease_expires_at <= tx.now:
            await approvals.close(tx, approval, ABANDONED)
        else:
            await approvals.expire_if_due(tx, approval)


def to_json(approval: Approval) -> dict[str, Any]:
    if approval.chosen:
        status = _STATUSES[approval.chosen.kind]
    else:
        unanswered = {None: "open", ABANDONED: "abandoned"}
        status = "expired" if approval.has_expired else unanswered.get(approval.decision, "withdrawn")
    values = {
        "questionId": approval.approval_id,
        "status": status,
        "answer": "yes" if status == "approved" else approval.answer,
        "choiceIndex": int(approval.decision or 0) if status == "answered" and approval.expects.choices else None,
        "answeredBy": approval.decided_by,
        "verdict": approval.verdict,
        "taskId": approval.task_id,
        "createdAt": approval.created_at,
        "shownAt": approval.shown_at,
        "decidedAt": approval.decided_at,
    }
    return {name: value for name, value in values.items() if value is not None}


def _expected(tx: Tx, body: Ask) -> Expected:
    if body.choices is None:
        return Expected.text() if body.free_text else Expected(options=YES_OR_DECLINE)
    if body.free_text:
        raise Invalid("Ask for one of some choices or for a text, not both.")
    if word := answers.yes_or_no_among(body.choices):
        raise Invalid(
            f"“{word}” cannot be a choice, since any choice counts as a yes. "
            "Every question can be declined, and one without choices asks for yes or no."
        )
    return Expected.choice([tx.scrub(choice).strip() for choice in body.choices])


def _approvers(tx: Tx, caller: Caller, names: list[str] | None) -> Approvers:
    try:
        return Approvers(names and tx.people.references(names))
    except Invalid:
        if caller.token:  # That error lists who is known.
            raise Invalid("One of the approvers is not a person or a group in the settings.") from None
        raise


async def _unanswerable(tx: Tx, speaker: Speaker, approvers: Approvers) -> str | None:
    """Say so if the question would go only to the DM of someone who may not answer it."""
    place = await routing.likely_address(tx, speaker.origin, speaker.requester_session_key)
    if place and not place.is_direct:
        return None
    person = tx.people.at(place) if place else tx.people.with_id(speaker.requested_by)
    if (person.id if person else place and place.chat) in approvers.among(tx.people, speaker.requested_by):
        return None
    return f"It goes to the DM of {person.name if person else place}, who is not one of its approvers."


def _payload(tx: Tx, body: Ask, speaker: Speaker) -> NoticePayload:
    if not (text := tx.scrub(spelled_out(body.text)).strip()):
        raise Invalid("A question needs some text.")
    first, _, rest = text.partition("\n")
    detail = masked_preview(body.detail, tx.scrub).strip("\n")
    payload = NoticePayload(first.strip(), text=rest.strip("\n"), output=detail)
    if width(first) > TITLE_WIDTH:
        payload = replace(payload, title=one_line(first, TITLE_WIDTH), text=text)
    task = speaker.task_to_name
    return replace(payload, remark=f"From {task.title} ({task.task_id}).") if task else payload
