"""The board: a page of numbered rows, whose buttons carry the same numbers."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum

from adapters.contract import MAX_COMMAND_BYTES, Button, Card, Entry, Tone
from bot.presentation import approval_cards, cards, flow_cards, phrases
from bot.presentation.phrases import joined
from ledger.approvals import Approval
from ledger.board.rows import PAGE_SIZE, Page, Row
from ledger.flows.records import Flow
from ledger.tasks.records import TITLE_WIDTH, Task
from ledger.transaction import Tx
from taskbell_client.text import clip, one_line

_NOTE_WIDTH = 260
_QUESTION_WIDTH = 125
_MOST_ANSWERS = 3
_SETTLES = re.compile(r"approve |reject |answer \w+/")


class ViewKind(StrEnum):
    RECENT = "list"
    STATUS = "status"
    FAILED = "failed"
    FOUND = "find"


@dataclass(frozen=True)
class View:
    """What a board shows. Its buttons carry this, so they need no memory."""

    kind: ViewKind
    opener: str  # The mark of the person whose board it is.
    start: int = 0
    search_id: str = ""

    def __str__(self) -> str:
        return f"{self.kind}:{self.opener}:{self.start}:{self.search_id}".rstrip(":")


_NOTHING_LATELY = "Nothing is running or has ended lately in this chat."
_TITLES_AND_BLANKS = {
    ViewKind.RECENT: ("Tasks", _NOTHING_LATELY),
    ViewKind.STATUS: ("Status", _NOTHING_LATELY),
    ViewKind.FAILED: ("Failed tasks", "No task of this chat has failed lately."),
    ViewKind.FOUND: ("Tasks with “{}”", "No task of this chat has all of those words."),
}


async def board(tx: Tx, page: Page, view: View, text: str = "", words: str = "") -> Card:
    view, totals = replace(view, start=page.start), page.totals
    title, blank = _TITLES_AND_BLANKS[view.kind]
    counts = {"waiting for a person": totals.waiting, "active": totals.active, "ended": totals.ended} if totals else {}
    newer = Button("Newer", f"page {replace(view, start=max(0, page.start - PAGE_SIZE))}")
    older = Button("Older", f"page {replace(view, start=page.start + PAGE_SIZE)}")
    return Card(
        title.format(one_line(words, 60)),
        facts=joined(*(f"{count} {what}" for what, count in counts.items() if count)),
        text=clip(text, 300) or ("" if page.rows else blank),
        entries=tuple([await _entry(tx, row, str(n), view) for n, row in enumerate(page.rows, page.start + 1)]),
        footer=f"+{page.more} more" if page.more else "",
        buttons=(*[newer] * bool(page.start), Button("Refresh", f"page {view}"), *[older] * page.has_older),
        tone=Tone.WARNING if totals and totals.waiting else Tone.ACTIVE if totals and totals.active else Tone.NEUTRAL,
    )


async def _entry(tx: Tx, row: Row, number: str, view: View) -> Entry:
    if row.question:
        entry = await _question_entry(tx, row.question, row.subject, view)
    else:
        assert row.subject
        entry = await _work_entry(tx, row.subject, view)
    return replace(
        entry, title=f"{number}. {entry.title}", ref=clip(entry.ref, 64), note=clip(entry.note, _NOTE_WIDTH), tag=number
    )


async def _work_entry(tx: Tx, subject: Task | Flow, view: View) -> Entry:
    buttons = [cards.details_button(subject.ref)]
    if subject.can_be_retried and (isinstance(subject, Flow) or not subject.retried_as):
        buttons.append(cards.retry_button(subject.ref))
    if subject.is_live:
        buttons.append(_in_place(cards.cancel_button(subject.ref), view))
    if isinstance(subject, Flow):
        title, facts = (
            flow_cards.heading(subject),
            joined(await cards.kind(tx, subject), flow_cards.state(subject, tx.now)),
        )
        note = await cards.waiting(tx, subject) or flow_cards.entry(subject, tx.now).note
        note = note if subject.is_live else one_line(subject.error or "", _QUESTION_WIDTH)
    else:
        title, facts = phrases.heading(subject.status, subject.title, subject.error), await cards.facts(tx, subject)
        note = await cards.progress(tx, subject) if subject.is_live else phrases.latest_word(subject)
    return Entry(title, subject.ref, facts, note, tuple(buttons))


async def _question_entry(tx: Tx, question: Approval, asker: Task | Flow | None, view: View) -> Entry:
    answers = approval_cards.buttons(question)
    whole = Button("Details", f"question {question.approval_id}")
    buttons: tuple[Button, ...]
    if len(answers) > _MOST_ANSWERS:
        buttons = (replace(whole, label="Choose"), _in_place(answers[-1], view))
    else:
        # A button that opens a form or a prompt leaves the board as it is.
        buttons = (*(_in_place(each, view) if _SETTLES.match(each.command) else each for each in answers), whole)
    title = asker.title if asker else one_line(question.title, TITLE_WIDTH)
    asked = question.prompt or ("" if title in question.title else question.title)
    return Entry(
        f"✋ {title}",
        asker.ref if asker else question.approval_id,
        joined(
            await cards.kind(tx, asker) if asker else "",
            approval_cards.state(question),
            phrases.ago(tx.now - question.created_at),
        ),
        "\n".join(filter(None, (one_line(asked, _QUESTION_WIDTH), one_line(question.preview, _QUESTION_WIDTH)))),
        buttons,
    )


def _in_place(button: Button, view: View) -> Button:
    """Make a button draw the board again once it has acted, if its command has room for that."""
    command = f"on-board {view} {button.command}"
    return replace(button, command=command) if len(command.encode()) <= MAX_COMMAND_BYTES else button
