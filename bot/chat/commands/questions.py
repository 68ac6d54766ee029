"""Answer a question: by a button, a command, a prompt, or a reply to its message."""

from dataclasses import replace

from adapters.contract import Inbound, Prompt, Reply
from bot.chat.commands.request import Request
from bot.operations.decide import decide
from bot.presentation import approval_cards
from ledger import approvals
from ledger.approvals import Approval
from ledger.errors import Invalid
from ledger.flows import actions
from ledger.questions.answers import AnswerKind
from ledger.transaction import Tx
from taskbell_client.text import one_line


async def answer(tx: Tx, request: Request, *, kind: str) -> Reply:
    """Approve, reject or answer. A button for one of several answers of a kind adds its number to the id."""
    if not request.words:
        raise Invalid("Write it as: /tasks answer ID VALUE")
    ref, _, number = request.typed_id.partition("/")
    actor, option = request.actor, int(number) if number.isdecimal() and len(number) < 3 else None
    given = request.value or "".join(request.exact.split(maxsplit=1)[1:]) or None
    if kind == "answer" and given is None and option is None:
        return await _offer(tx, request, await actions.find_approval(tx, ref, actor.person_id, actor.scope))
    approval = await decide(
        tx,
        actor.person_id,
        ref,
        kind,
        option,
        answer=given,
        scope=actor.scope,
        source=str(actor.place),
        settled_ok=request.pressed,  # A press on a settled question takes its buttons away.
    )
    if request.pressed:
        return Reply(approval_cards.current(approval), replaces_pressed=True)
    return Reply(approval_cards.decision(approval))


async def as_command(tx: Tx, inbound: Inbound, has_agents: bool) -> Inbound:
    """Turn a reply to a question into the command that answers it. Other messages stay as they are."""
    approval = await approvals.asked_by_message(tx, inbound.place, inbound.reply_to) if inbound.reply_to else None
    if approval is None or not inbound.text.strip():
        return inbound
    # People talk under a question too: to each other in a thread, or to the agent that asked.
    may_be_talk = has_agents or (inbound.place.thread and not inbound.place.is_direct)
    is_long_settled = approval.decided_at and tx.now - approval.decided_at > tx.timing.command_max_age
    if may_be_talk and (is_long_settled or not approval.expects.could_be_answer(inbound.text)):
        return inbound
    return replace(inbound, command=f"answer {approval.approval_id} {inbound.text}")


async def _offer(tx: Tx, request: Request, approval: Approval) -> Reply:
    """Give the means to answer: a prompt for a text, or else the question with its controls."""
    if approval.decision:
        return Reply(approval_cards.settled(approval), replaces_pressed=request.pressed)
    await approvals.require_open_to(tx, approval, request.actor.person_id)
    if approval.kind is not AnswerKind.TEXT:
        return Reply(approval_cards.question(approval))
    prompt = Prompt(one_line(approval.title, 45), "Your answer", f"answer {approval.approval_id}", is_multiline=True)
    return Reply(approval_cards.question(approval), prompt=prompt)
