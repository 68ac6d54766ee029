"""The answer to a command that has started work."""

from adapters.contract import Card, Reply
from bot.presentation import cards
from ledger.flows.records import Flow
from ledger.tasks.records import Task
from ledger.tasks.subject import named
from ledger.transaction import Tx


async def started(tx: Tx, verb: str, subject: Task | Flow, remark: str = "") -> Reply:
    wait = await cards.waiting(tx, subject)
    verb = "Queued" if wait and verb == "Starting" else verb
    buttons = (cards.details_button(subject.ref), cards.cancel_button(subject.ref))
    return Reply(Card(text=f"{verb} {named(subject)}.{remark}\n{wait}".rstrip(), buttons=buttons))
