"""The board, its pages, and the commands that narrow it."""

import re
from dataclasses import replace

from adapters.contract import Card, Reply
from bot.chat.commands import checks
from bot.chat.commands.request import Operation, Request
from bot.presentation import board_cards
from bot.presentation.board_cards import View, ViewKind
from bot.presentation.phrases import joined
from ledger.agents import turns
from ledger.board import rows
from ledger.database import Ledger
from ledger.errors import Invalid, NotFound, TooLarge
from ledger.forms import records as forms
from ledger.forms.records import Purpose
from ledger.tasks import listing
from ledger.transaction import Tx
from taskbell_client.text import plural

_MAX_WORDS = 200  # In characters.
_PAGES = {ViewKind.RECENT: rows.recent, ViewKind.STATUS: rows.status, ViewKind.FAILED: rows.failed}


async def recent(tx: Tx, request: Request) -> Reply:
    return await _draw(tx, request, View(ViewKind.RECENT, request.mark))


async def status(tx: Tx, request: Request) -> Reply:
    return await _draw(tx, request, View(ViewKind.STATUS, request.mark))


async def failed(tx: Tx, request: Request) -> Reply:
    return await _draw(tx, request, View(ViewKind.FAILED, request.mark))


async def find(ledger: Ledger, request: Request) -> Operation:
    """Search outside the write, which only keeps the words for the buttons of the answer."""
    words = " ".join(filter(None, (word.strip('`"“”„') for word in request.words)))
    if len(words) > _MAX_WORDS:
        raise TooLarge(f"The words to find are limited to {_MAX_WORDS} characters.")
    if not words:
        raise Invalid("Write it as: /tasks find WORDS")
    page = await ledger.read(rows.matching, request.actor.session_key, 0, words)

    async def answer(tx: Tx) -> Reply:
        search = await forms.create(
            tx, Purpose.SEARCH, request.actor.session_key, request.actor.person_id, {"words": words}
        )
        return Reply(
            await board_cards.board(tx, page, View(ViewKind.FOUND, request.mark, 0, search.form_id), words=words)
        )

    return answer


async def turn_to(tx: Tx, request: Request) -> Reply:
    """Turn the page in place for whoever opened the board. Anyone else gets a board of their own."""
    view = _read_view(request.words[0])
    reply = await _draw(tx, request, replace(view, opener=request.mark))
    return reply if view.opener == request.mark else replace(reply, replaces_pressed=False)


async def after(tx: Tx, request: Request, view: str, outcome: Card) -> Reply:
    """Draw a view again, under a line that says what the press of a row's button did."""
    said = joined(outcome.title, outcome.facts) or outcome.text
    try:
        return await _draw(tx, request, _read_view(view), said)
    except NotFound:  # An expired search must not undo the press.
        return await _draw(tx, request, View(ViewKind.RECENT, request.mark), said)


def _read_view(written: str) -> View:
    found = re.fullmatch(rf"({'|'.join(ViewKind)}):(\w+):([0-9]{{1,4}})(?::(\w+))?", written)
    if found is None:
        raise Invalid("The board has no such page.")
    return View(ViewKind(found[1]), found[2], int(found[3]), found[4] or "")


async def _draw(tx: Tx, request: Request, view: View, text: str = "") -> Reply:
    key, words = request.actor.session_key, ""
    if view.kind is ViewKind.FOUND:
        search = await forms.get(tx, view.search_id)
        if search.purpose is not Purpose.SEARCH or search.target != key:
            raise NotFound("That search was made in another chat. Send it again here.")
        words = search.values["words"]
        page = await rows.matching(tx, key, view.start, words)
    else:
        page = await _PAGES[view.kind](tx, key, view.start)
    if page.totals and (unanswered := await turns.unanswered_in(tx, key)):
        text = f"{text}\nThe agent is answering {plural(len(unanswered), 'message')}. /tasks stop ends that.".strip()
    if view.kind is ViewKind.STATUS:
        text = f"{text}\n{await checks.summary(tx, request.actor)}".strip()
    card = await board_cards.board(tx, page, view, text, words)
    if page.totals and not (page.rows or text):
        everywhere = await listing.agent_counts(tx, key)
        totals = f"In all chats: {everywhere.active} active · {everywhere.total} total (agent {everywhere.agent_id})"
        card = replace(card, footer=totals)
    return Reply(card, request.pressed)
