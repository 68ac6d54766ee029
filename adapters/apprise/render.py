"""Turn a card into the title and plain body that Apprise takes."""

import re

from adapters import prose
from adapters.contract import Card, Tone
from adapters.layout import INVISIBLE, dotted, entry_buttons, fitted, stacked
from taskbell_client.text import clip, clip_middle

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
    commands = _commands(card)
    if len(commands) > body_limit // 3:  # In an SMS, they would leave no room for what happened.
        commands = ""

    def room_beside(title: str) -> int:
        return body_limit - (0 if title_limit > 0 else len(title) + 2)

    def draw(card: Card) -> tuple[str, str]:
        title, body = _without_mentions(card.title), _without_mentions(stacked(_body(card), commands))
        return clip_middle(title, title_limit) if title_limit > 0 else title, body or title

    def fits(drawn: tuple[str, str]) -> bool:
        title, body = drawn
        return len(body) <= room_beside(title)

    if fits(shortened := fitted(card, draw, fits)):
        return shortened
    title, body = draw(card)  # It has too many parts to keep some of each.
    return title, clip(body, max(1, room_beside(title)))


def _body(card: Card) -> str:
    entries = [stacked(entry.title, dotted(entry.ref, entry.facts), entry.note) for entry in card.entries]
    return stacked(
        dotted(card.ref, card.facts), card.text, prose.as_text(card.body), card.output, *entries, card.footer
    )


def _commands(card: Card) -> str:
    buttons = [button for entry in card.entries for button in entry_buttons(entry)]
    buttons += [*(card.menu.choices if card.menu else ()), *card.buttons]
    return "\n".join(
        f"{button.label}, in chat: /tasks {button.command.removeprefix('ask-')}"
        for button in buttons
        if button.label != "Refresh"
    )


def _without_mentions(text: str) -> str:
    return _MENTION.sub(lambda found: found[0] + INVISIBLE, text)
