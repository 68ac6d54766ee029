"""Lay an agent's Markdown out over one message, or a few."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from adapters import prose
from adapters.contract import MAX_CARD_TEXT, Card
from adapters.prose import Prose
from bot.delivery.contents import FileContents, freeze
from bot.presentation import cards, markdown
from bot.presentation.phrases import joined
from ledger.delivery.messages import Draft, MessageKind
from ledger.delivery.notices import Notice, NoticeKind
from ledger.flows import records as flows
from ledger.tasks.records import Status
from ledger.transaction import Tx
from taskbell_client.scrubbing import Scrubber
from taskbell_client.text import clip, width

_MOST_MESSAGES = 4
_LEAST_ROOM = 1000
_ROOM_FOR_PAGE_NUMBER = 50

Parsed = Mapping[str, Prose]  # Answers by their Markdown.


class NotParsed(Exception):
    """Raised for answers that must be parsed first. That may be slow, so it is never done inside a write."""

    def __init__(self, answers: Iterable[str]) -> None:
        self.answers = list(answers)

    def parse(self, scrub: Scrubber) -> Parsed:
        return {answer: markdown.parse(answer, scrub) for answer in self.answers}


def require_parsed(waiting: Sequence[Notice], parsed: Parsed) -> None:
    answers = {each.reply for each in waiting if each.reply}
    answers |= {each.payload.text for each in waiting if each.payload.is_markdown}
    if missing := answers - parsed.keys():
        raise NotParsed(missing)


def result_drafts(card: Card, notice: Notice, parsed: Parsed) -> list[Draft]:
    payload = notice.payload
    whole = FileContents(f"{payload.ref}.txt", f"{payload.title} ({payload.ref})", notice.task_id, f"{payload.text}\n")
    return drafts(replace(card, text=clip(payload.remark, cards.REMARK_WIDTH)), payload.text, whole, [notice], parsed)


def drafts(card: Card, answer: str, whole: FileContents, told: Sequence[Notice], parsed: Parsed) -> list[Draft]:
    return [
        Draft(MessageKind.TEXT if isinstance(part, Card) else MessageKind.FILE, freeze(part), told)
        for part in _laid_out(card, answer, whole, parsed[answer])
    ]


def _laid_out(card: Card, answer: str, whole: FileContents, body: Prose) -> list[Card | FileContents]:
    """Put an answer between a card's heading and the rest of it. If it is too long, its start goes with `whole`."""
    head = Card(card.title, card.ref, card.facts, card.text, tone=card.tone, mentions=card.mentions)
    room = MAX_CARD_TEXT - _ROOM_FOR_PAGE_NUMBER - _used(head)
    if prose.room_for(body) <= MAX_CARD_TEXT - _used(card) and len(answer) <= markdown.MAX_LENGTH:
        return [replace(card, body=body)]
    pages = list(islice(prose.pages(body, room), _MOST_MESSAGES + 1))
    if len(pages) > _MOST_MESSAGES or len(answer) > markdown.MAX_LENGTH:
        start = prose.clipped(body, max(_LEAST_ROOM, MAX_CARD_TEXT - _used(card)))
        return [replace(card, body=start), whole]
    tail = replace(card, title="", ref="", facts="", text="", mentions=())
    if len(pages) == 1 or prose.room_for(pages[-1]) + _used(tail) > room:
        pages.append(())
    frames = [head, *[Card(tone=card.tone)] * (len(pages) - 2), tail]
    return [
        replace(frame, body=page, footer=joined(f"{number} of {len(pages)}", frame.footer))
        for number, (frame, page) in enumerate(zip(frames, pages, strict=True), 1)
    ]


async def with_answer_marked(tx: Tx, notice: Notice) -> Notice:
    """Mark a flow's result, which is its last step's output, as Markdown if an agent wrote it."""
    payload = notice.payload
    if (
        notice.kind is NoticeKind.FLOW_RESULT
        and payload.status is Status.SUCCEEDED
        and payload.output
        and not payload.text
    ):
        for task in await flows.tasks_of(tx, await flows.get(tx, payload.ref)):
            if task.is_agents_work and task.terminal_summary == payload.output:
                return replace(notice, payload=replace(payload, text=payload.output, output="", is_markdown=True))
    return notice


def _used(card: Card) -> int:
    entries = (entry.title + entry.ref + entry.facts + entry.note for entry in card.entries)
    return width("".join((card.title, card.ref, card.facts, card.text, card.output, card.footer, *entries)))
