"""The board: a page of numbered rows, whose buttons carry the same numbers."""

from dataclasses import dataclass, replace
from enum import StrEnum

from adapters.contract import MAX_COMMAND_BYTES, Button, Card, Entry, Tone
from bot.presentation import cards, flow_cards, phrases
from bot.presentation.phrases import joined
from ledger.approvals import Approval
from ledger.board.rows import PAGE_SIZE, Page, Row
from ledger.flows.records import Flow
from ledger.text import clip, one_line
from ledger.transaction import Tx

_NOTE_WIDTH = 260
_QUESTION_WIDTH = 160


class ViewKind(StrEnum):
    RECENT = "list"
    STATUS = "status"
    FAILED = "failed"
    FOUND = "find"


@dataclass(frozen=True)
class View:
    """What a board shows. Its buttons carry this, so they need no memory."""

    kind: ViewKind
    start: int = 0
    search_id: str = ""

    def __str__(self) -> str:
        return f"{self.kind}:{self.start}:{self.search_id}".rstrip(":")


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
    more = sum(counts.values()) - page.start - len(page.rows)
    newer = Button("Newer", f"page {replace(view, start=max(0, page.start - PAGE_SIZE))}")
    older = Button("Older", f"page {replace(view, start=page.start + PAGE_SIZE)}")
    return Card(
        title.format(one_line(words, 60)),
        facts=joined(*(f"{count} {what}" for what, count in counts.items() if count)),
        text=clip(text, 300) or ("" if page.rows else blank),
        entries=tuple([await _entry(tx, row, str(n), view) for n, row in enumerate(page.rows, page.start + 1)]),
        footer=f"+{more} more" if more > 0 and page.has_older else "",
        buttons=(*[newer] * bool(page.start), Button("Refresh", f"page {view}"), *[older] * page.has_older),
        tone=Tone.WARNING if totals and totals.waiting else Tone.ACTIVE if totals and totals.active else Tone.NEUTRAL,
    )


async def _entry(tx: Tx, row: Row, number: str, view: View) -> Entry:
    subject = row.subject
    buttons = [cards.details_button(subject.ref)]
    if subject.can_be_retried and (isinstance(subject, Flow) or not subject.retried_as):
        buttons.append(cards.retry_button(subject.ref))
    if subject.is_live:
        buttons.append(_in_place(cards.cancel_button(subject.ref), view))
    if row.question:
        title, note = f"✋ {subject.title}", _question_note(row.question)
        facts = joined(await cards.kind(tx, subject), f"asked {phrases.ago(tx.now - row.question.created_at)}")
        buttons = [_in_place(button, view) for button in _answers(row.question)] + buttons[:1]
    elif isinstance(subject, Flow):
        title, facts = (
            flow_cards.heading(subject),
            joined(await cards.kind(tx, subject), flow_cards.state(subject, tx.now)),
        )
        note = await cards.waiting(tx, subject) or flow_cards.entry(subject, tx.now).note
    else:
        title, facts = phrases.heading(subject.status, subject.title, subject.error), await cards.facts(tx, subject)
        note = await cards.progress(tx, subject) if subject.is_live else phrases.latest_word(subject)
    return Entry(f"{number}. {title}", clip(subject.ref, 64), facts, clip(note, _NOTE_WIDTH), tuple(buttons), number)


def _question_note(question: Approval) -> str:
    return one_line(question.prompt or question.title, _QUESTION_WIDTH)


def _answers(question: Approval) -> list[Button]:
    return [
        Button("Approve", f"approve {question.approval_id}"),
        Button("Reject", f"reject {question.approval_id}", True),
    ]


def _in_place(button: Button, view: View) -> Button:
    """Make a button draw the board again once it has acted, if its command has room for that."""
    command = f"on-board {view} {button.command}"
    return replace(button, command=command) if len(command.encode()) <= MAX_COMMAND_BYTES else button
