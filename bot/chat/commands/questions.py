"""Answer a question: by a button, a command, a prompt, or a reply to its message."""

from dataclasses import replace
from functools import partial

from adapters.contract import Inbound, Prompt, Reply
from adapters.registry import abilities_of
from bot.chat.commands.request import Operation, Request, removing_input, say
from bot.operations import answer_checks
from bot.operations.decide import decide
from bot.presentation import approval_cards
from ledger import approvals
from ledger.approvals import Approval
from ledger.database import Ledger
from ledger.errors import Invalid, TooLarge
from ledger.flows import actions
from ledger.questions.answers import AnswerKind
from ledger.timing import SECOND
from ledger.transaction import Tx
from taskbell_client.text import one_line


async def answer(ledger: Ledger, request: Request) -> Operation:
    """Take `ID [VALUE]`. A value is checked here, and recorded by the operation that is returned."""
    if not request.words:
        raise Invalid("Say which question: use its button, or write /tasks answer ID VALUE")
    actor, given = request.actor, request.value or "".join(request.exact.split(maxsplit=1)[1:])
    if not given:
        return partial(pick, request=request, kind="answer")
    ref = request.typed_id.partition("/")[0]
    question = await ledger.read(actions.find_approval, ref, actor.person_id, actor.scope)
    operation: Operation = partial(_decide, request=request, ref=question.approval_id, kind="answer", given=given)
    if not question.decision:
        await ledger.read(approvals.require_open_to, question, actor.person_id)
        try:
            await answer_checks.require_fit(question.expects, given)
        except (Invalid, TooLarge) as error:
            operation = partial(_refuse, problem=str(error))
    return removing_input(operation) if any(field.secret for field in question.fields) else operation


async def pick(tx: Tx, request: Request, *, kind: str) -> Reply:
    """Approve, reject or choose. A button for one of several answers of a kind adds its number to the id."""
    ref, _, number = request.typed_id.partition("/")
    actor, option = request.actor, int(number) if number.isdecimal() and len(number) < 3 else None
    if kind == "answer" and option is None:
        return await _offer(tx, request, await actions.find_approval(tx, ref, actor.person_id, actor.scope))
    return await _decide(tx, request, ref, kind, option)


async def _refuse(tx: Tx, problem: str) -> Reply:
    return say(tx.scrub(problem))


async def _decide(
    tx: Tx, request: Request, ref: str, kind: str, option: int | None = None, given: str | None = None
) -> Reply:
    approval = await decide(
        tx,
        request.actor.person_id,
        ref,
        kind,
        option,
        answer=given,
        scope=request.actor.scope,
        source=str(request.actor.place),
        settled_ok=request.pressed,  # A press on a settled question takes its buttons away.
    )
    if request.pressed:
        return Reply(approval_cards.current(approval), replaces_pressed=True)
    return Reply(approval_cards.decision(approval))


async def as_command(tx: Tx, inbound: Inbound, person_id: str, has_agents: bool) -> Inbound:
    """Turn a reply to a question into the command that answers it. Other messages stay as they are."""
    if not (inbound.reply_to and inbound.text.strip()):
        return inbound
    approval = await approvals.asked_by_message(tx, inbound.place, inbound.reply_to)
    if in_thread := await _answerable_in_thread(tx, inbound, person_id):
        if len(in_thread) > 1 or (approval and not approval.decision):
            return replace(inbound, command="answer")  # Which of them is meant cannot be told.
        approval = in_thread[0]
    if approval is None:
        return inbound
    # People talk under a question too: to each other in a thread, or to the agent that asked.
    may_be_talk = has_agents or (inbound.place.thread and not inbound.place.is_direct)
    is_long_settled = approval.decided_at and tx.now - approval.decided_at > tx.timing.command_max_age
    if may_be_talk and (is_long_settled or not approval.expects.could_be_answer(inbound.text)):
        return inbound
    return replace(inbound, command=f"answer {approval.approval_id} {inbound.text}")


async def _answerable_in_thread(tx: Tx, inbound: Inbound, person_id: str) -> list[Approval]:
    """Return the questions inside a thread that a message may answer, where it cannot reply to one of them."""
    if not inbound.place.thread or abilities_of(inbound.place.channel).replies_in_threads:
        return []
    written_by = (inbound.sent_at or tx.now) + SECOND  # The platform gives whole seconds.
    return [
        approval
        for approval in await approvals.open_posted_at(tx, inbound.place)
        if approvals.may_decide(tx, approval, person_id)
        and (approval.shown_at or 0) <= written_by
        and approval.expects.could_be_answer(inbound.text)
        # Any talk in the thread would pass for a text.
        and (inbound.is_to_bot or approval.kind not in (AnswerKind.TEXT, AnswerKind.FORM))
    ]


async def _offer(tx: Tx, request: Request, approval: Approval) -> Reply:
    """Give the means to answer: a prompt for a text, or else the question with its controls."""
    if approval.decision:
        return Reply(approval_cards.settled(approval), replaces_pressed=request.pressed)
    await approvals.require_open_to(tx, approval, request.actor.person_id)
    if approval.kind is not AnswerKind.TEXT:
        return Reply(approval_cards.question(approval))
    prompt = Prompt(one_line(approval.title, 45), "Your answer", f"answer {approval.approval_id}", is_multiline=True)
    return Reply(approval_cards.question(approval), prompt=prompt)
