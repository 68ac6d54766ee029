"""What the renderers share: making a card fit, and laying out its buttons."""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from typing import TypeVar

from adapters import prose
from adapters.contract import MAX_CARD_TEXT, Button, Card, Entry, Reply
from taskbell_client.text import clip_middle

T = TypeVar("T")

INVISIBLE = "\u200b"  # Breaks up what a platform would otherwise recognise.
URL = r"\bhttps?://[A-Za-z0-9-]+\.[A-Za-z0-9_./?=&%#:~+@-]+"
EMOJI_CODE = r":(?=(?:[\w+-]*[A-Za-z][\w+-]*|[+-]1|100|1234):)"  # The opening colon. 12:30:45 has none.
_SHORTEST_CUT = 16


def dotted(*parts: str) -> str:
    return " · ".join(part for part in parts if part)


def stacked(*parts: str, gap: str = "\n") -> str:
    return gap.join(part for part in parts if part)


def headline(card: Card) -> str:
    """The one line that a push notification shows."""
    parts = (card.title or card.text or prose.as_text(card.body) or card.output, card.ref, card.facts, card.footer)
    return dotted(*(clip_middle(" ".join(part.split()), 120) for part in parts))


def fitted(card: Card, render: Callable[[Card], T], fits: Callable[[T], bool]) -> T:
    """Render a card. If escaping made it too long, shorten its longest texts until it fits, and drop none."""
    has_text = stacked(card.title, card.ref, card.facts, card.text, card.output, card.footer).strip()
    if not (has_text or card.entries or card.body):
        card = replace(card, text="…")  # Every platform refuses an empty message.
    limit = MAX_CARD_TEXT
    while not fits(rendered := render(_clipped(card, limit))) and limit > _SHORTEST_CUT:
        limit = limit * 9 // 10
    return rendered


def _clipped(card: Card, limit: int) -> Card:
    def cut(text: str) -> str:
        return clip_middle(text, limit) if text.strip() else ""

    entries = tuple(
        replace(entry, title=cut(entry.title), ref=cut(entry.ref), facts=cut(entry.facts), note=cut(entry.note))
        for entry in card.entries
    )
    card = replace(card, title=cut(card.title), ref=cut(card.ref), facts=cut(card.facts), entries=entries)
    body = prose.clipped(card.body, limit)
    return replace(card, body=body, text=cut(card.text), output=cut(card.output), footer=cut(card.footer))


def entry_buttons(entry: Entry, *, beside_it: bool = False) -> list[Button]:
    """An entry's buttons, labelled so that a person can tell which entry they act on."""
    suffix = entry.tag if entry.tag is not None else "" if beside_it else entry.ref
    return [replace(button, label=f"{button.label} {suffix}".strip()) for button in entry.buttons]


def entry_groups(card: Card) -> list[list[Button]]:
    """The entries' buttons, where they go below the card. Neighbours that have one each are grouped together."""
    groups: list[list[Button]] = []
    for is_lone, run in groupby(filter(None, map(entry_buttons, card.entries)), key=lambda group: len(group) == 1):
        alike = list(run)
        groups += [[button for (button,) in alike]] if is_lone else alike
    return groups


def shown_card(reply: Reply) -> Card:
    """A reply's card. If it stands in for a prompt that could not open, it has a button that opens it."""
    card, prompt = reply.card, reply.prompt
    if prompt is None or any(button.command == prompt.command for button in card.buttons):
        return card
    return replace(card, buttons=(Button("Fill in", prompt.command), *card.buttons))


def rows_of(buttons: list[Button], size: int) -> list[list[Button]]:
    return [buttons[start : start + size] for start in range(0, len(buttons), size)]
