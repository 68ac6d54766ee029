"""The commands that change existing work: cancel and notify."""

from adapters.contract import Reply
from bot.chat.commands.request import Request, say
from bot.operations.cancel import cancel, find_cancellable
from bot.operations.notify import set_policy
from bot.presentation import cards, flow_cards, phrases
from ledger.errors import Invalid
from ledger.flows.lookup import find_task_or_flow
from ledger.flows.records import Flow
from ledger.tasks.records import NotifyPolicy
from ledger.tasks.subject import named
from ledger.transaction import Tx


async def cancel_now(tx: Tx, request: Request) -> Reply:
    """Answer a typed cancel, or the button that confirms one."""
    cancellation = await cancel(tx, request.actor.access, request.typed_id, find_task_or_flow)
    return say(cancellation.message, replaces_pressed=request.pressed)


async def cancel_pressed(tx: Tx, request: Request) -> Reply:
    """Answer a Cancel button. Long-running work needs a confirmation first."""
    subject = await find_cancellable(tx, request.actor.access, request.typed_id, find_task_or_flow)
    if subject.is_live and tx.now - subject.created_at > tx.timing.confirm_cancel_after:
        state = flow_cards.state(subject, tx.now) if isinstance(subject, Flow) else phrases.state(subject, tx.now)
        return Reply(cards.confirm_cancel(subject.title, subject.ref, state))
    return say((await cancel(tx, request.actor.access, request.typed_id, find_task_or_flow)).message)


async def keep(tx: Tx, request: Request) -> Reply:
    subject = await find_cancellable(tx, request.actor.access, request.typed_id, find_task_or_flow)
    return say(f"Left {named(subject)} as it is: {subject.status.replace('_', ' ')}.", replaces_pressed=True)


async def notify(tx: Tx, request: Request) -> Reply:
    policy = request.words[1].lower().replace("-", "_").rstrip(".")
    if policy not in list(NotifyPolicy):
        raise Invalid(f"The policy is one of {', '.join(NotifyPolicy)}.")
    subject = await set_policy(tx, request.actor.access, request.typed_id, NotifyPolicy(policy), find_task_or_flow)
    return say(f"{named(subject)} is now {policy}.")
