"""The commands that only show things."""

from contextlib import suppress
from dataclasses import replace

from adapters.contract import Card, Entry, Reply
from bot.chat.commands.request import Answer, LogWanted, Request, say
from bot.operations import owners
from bot.presentation import approval_cards, cards, flow_cards
from ledger.errors import NotFound
from ledger.flows import actions, lookup, records
from ledger.flows.records import Flow
from ledger.tasks.records import Task
from ledger.tasks.subject import named
from ledger.transaction import Tx


async def _find(tx: Tx, request: Request) -> Task | Flow:
    find = owners.reaching_owned(request.actor.access, lookup.find_task_or_flow)
    return await find(tx, request.typed_id, request.actor.scope, to_change=False)


async def show(tx: Tx, request: Request) -> Reply:
    subject = await _find(tx, request)
    if isinstance(subject, Flow):
        return Reply(await flow_cards.card(tx, subject, with_outcome=True))
    is_own_dm = request.actor.place.is_direct and subject.requested_by == request.actor.person_id
    return Reply(await cards.details(tx, subject, with_command=is_own_dm))


async def question(tx: Tx, request: Request) -> Reply:
    """Show a question whole, with a way to the work that asks it."""
    approval = await actions.find_approval(tx, request.typed_id, request.actor.person_id, request.actor.scope)
    card = approval_cards.current(approval)
    if asker := approval.flow_id or approval.task_id:
        with suppress(NotFound):  # The work may be another chat's.
            await _find(tx, replace(request, words=[asker]))
            card = replace(card, buttons=(*card.buttons, cards.task_button("Show the work", "show", asker)))
    return Reply(card)


async def log(tx: Tx, request: Request, *, is_patch: bool = False) -> Answer:
    """Ask for a task's log, or its patch, to be sent. A flow's is that of its latest task."""
    subject = await _find(tx, request)
    await owners.require_control(tx, request.actor.access, subject, "read its log")
    found = await records.tasks_of(tx, subject) if isinstance(subject, Flow) else [subject]
    return LogWanted(found[-1], is_patch) if found else say(f"{named(subject)} has run no task yet.")


async def here(tx: Tx, request: Request) -> Reply:
    actor = request.actor
    entries = (
        Entry("Address", str(actor.place), note="For taskbell run --to"),
        Entry("Session", tx.people.public_key(actor.session_key), note="For taskbell run --session"),
    )
    return Reply(Card("This chat", entries=entries))
