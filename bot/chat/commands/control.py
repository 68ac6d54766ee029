"""The actions that change work which exists: cancel, notify, approve and reject."""

from adapters.contract import Reply
from bot.chat.commands import show
from bot.chat.commands.request import Request, named, say, subject_of
from bot.presentation import approval_cards, cards, flow_cards, phrases
from ledger.errors import Conflict, Invalid
from ledger.flows import actions
from ledger.flows import transitions as flow_transitions
from ledger.flows.records import Flow
from ledger.tasks import transitions
from ledger.tasks.records import NotifyPolicy, Task
from ledger.transaction import Tx


async def _cancellable(tx: Tx, request: Request) -> Task | Flow:
    subject = await subject_of(tx, request, to_change=True)
    request.actor.require_control(subject, "cancel it")
    return subject


async def _cancel_now(tx: Tx, request: Request, subject: Task | Flow) -> str:
    if not subject.is_live:
        return f"{named(subject)} had already ended: {subject.status.replace('_', ' ')}."
    if isinstance(subject, Flow):
        await flow_transitions.cancel(tx, subject, f"Cancelled by {request.actor.description}.")
    else:
        await transitions.cancel(tx, subject, request.actor.description)
    return f"Cancelled {named(subject)}."


async def cancel(tx: Tx, request: Request) -> Reply:
    """Typed, or confirmed."""
    return say(await _cancel_now(tx, request, await _cancellable(tx, request)), replaces_pressed=request.pressed)


async def cancel_pressed(tx: Tx, request: Request, *, on_board: bool) -> Reply:
    subject = await _cancellable(tx, request)
    if subject.is_live and tx.now - subject.created_at > tx.timing.confirm_cancel_after:
        state = flow_cards.state(subject, tx.now) if isinstance(subject, Flow) else phrases.state(subject, tx.now)
        return Reply(cards.confirm_cancel(subject.title, subject.ref, state))
    done = await _cancel_now(tx, request, subject)
    return await show.board(tx, request, done) if on_board else say(done)


async def keep(tx: Tx, request: Request) -> Reply:
    subject = await _cancellable(tx, request)
    return say(f"Left {named(subject)} as it is: {subject.status.replace('_', ' ')}.", replaces_pressed=True)


async def notify(tx: Tx, request: Request) -> Reply:
    subject = await subject_of(tx, request, to_change=True)
    request.actor.require_control(subject, "change its notices")
    written = request.words[1].lower().replace("-", "_").rstrip(".")
    if written not in list(NotifyPolicy):
        raise Invalid(f"The policy is one of {', '.join(NotifyPolicy)}.")
    if isinstance(subject, Task):
        await transitions.set_notify_policy(tx, subject, NotifyPolicy(written))
    elif subject.is_live and subject.controller_id:
        await flow_transitions.change(tx, subject, notify_policy=written)
    else:
        raise Conflict(f"{named(subject)} has nothing more to tell.")
    return say(f"{named(subject)} is now {written}.")


async def decide(tx: Tx, request: Request, *, kind: str) -> Reply:
    """A button for one of several answers of a kind adds its number to the id."""
    typed, _, number = request.typed_id.partition("/")
    actor = request.actor
    approval = await actions.find_approval(tx, typed, actor.person_id, actor.scope)
    # A press on a question that is settled takes its buttons away.
    if not (request.pressed and approval.decision):
        option = int(number) if number.isdecimal() and len(number) < 3 else None
        approval = await actions.decide(tx, approval, actor.person_id, kind, option)
    if request.pressed:
        return Reply(approval_cards.settled(approval), replaces_pressed=True)
    return Reply(approval_cards.decision(approval))
