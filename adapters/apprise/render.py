"""Turn a card into the title and plain body that Apprise takes."""

import re

from adapters.contract import Card, Tone
from adapters.layout import INVISIBLE, dotted, entry_buttons, fitted, stacked
from taskbell_client.text import clip_middle

NOTIFY_TYPES = {
    Tone.NEUTRAL: "info",
    Tone.ACTIVE: "info",
    Tone.GOOD: "success",
    Tone.WARNING: "warning",
    Tone.BAD: "failure",
}
# The destination may be a chat, where these would ping people.
_MENTION = re.compile(r"<(?=[@!])|(?<!\w)@(?=\w)")


def render(card: Card, title_limit: int, body_limit: int) -> tuple[str, str]:
    """Fit a card into a service's limits. Where it has no titles, Apprise puts the title in the body."""

    def draw(card: Card) -> tuple[str, str]:
        title, body = _without_mentions(card.title), _without_mentions(_body(card))
        return clip_middle(title, title_limit) if title_limit > 0 else title, body or title

    def fits(drawn: tuple[str, str]) -> bool:
        title, body = drawn
        return len(body) + (0 if title_limit > 0 else len(title) + 2) <= body_limit

    return fitted(card, draw, fits)


def _body(card: Card) -> str:
    entries = [stacked(entry.title, dotted(entry.ref, entry.facts), entry.note) for entry in card.entries]
    buttons = [button for entry in card.entries for button in entry_buttons(entry)]
    buttons += [*(card.menu.choices if card.menu else ()), *card.buttons]
    commands = [
        f"{button.label}, in chat: /tasks {button.command.removeprefix('ask-')}"
        for button in buttons
        if button.label != "Refresh"
    ]
    return stacked(dotted(card.ref, card.facts), card.text, card.output, *entries, card.footer, *commands)


def _without_mentions(text: str) -> str:
    return _MENTION.sub(lambda found: found[0] + INVISIBLE, text)
