"""Cards as Telegram HTML with an inline keyboard."""

import html
import re
from collections.abc import Callable
from dataclasses import replace

from telegram import InlineKeyboardButton, InlineKeyboardMarkup

from adapters.contract import Button, Card
from adapters.layout import INVISIBLE, URL, dotted, entry_groups, fitted, stacked
from adapters.prose import Block, BlockKind, Prose, Span, bullet_of, gap_between
from taskbell_client.text import clip, clip_middle, width

PRESS_PREFIX = "t:"  # Callback data may not be empty, and a command may.
_BELL = "🔔"
_MAX_TEXT = 4096
_MAX_CAPTION = 1024
_MAX_TOAST = 200
_MAX_ENTITIES = 100
_BUTTONS_IN_A_ROW = 3
_ROW_WIDTH = 42  # About what a phone shows. The buttons of a row share it equally.
_SURELY_SEEN = 30  # Of a label, on a narrow phone.
_LISTED_LABEL_WIDTH = 100

# Telegram makes /commands and @names tappable by itself, except inside a URL or in code.
_NAMES = r"(?:@[A-Za-z0-9_]{2,})+"
_TAPPABLE = re.compile(rf"{URL}|(?P<live>(?<![\w/<>])/[A-Za-z0-9_]+(?:@\w+)?(?![\w/<>])|(?<!\w){_NAMES})")


def card_html(card: Card) -> str:
    def fits(markup: str) -> bool:
        return width(html.unescape(re.sub("<[^>]*>", "", markup))) <= _MAX_TEXT

    return fitted(card, lambda card: _within_entity_limit(lambda words: _card(card, words)), fits)


def caption_html(caption: str) -> str:
    caption = clip_middle(caption, _MAX_CAPTION * 2 // 3)  # Leaves room for `_broken_up`.
    return _within_entity_limit(lambda words: words(caption, ""))


def keyboard(card: Card) -> InlineKeyboardMarkup | None:
    numbers = _numbers(card)
    own = (card.menu.choices if card.menu else (), card.buttons)
    groups = entry_groups(card) + [
        [replace(button, label=numbers.get(button, "") + button.label) for button in group] for group in own
    ]
    rows = [
        [
            InlineKeyboardButton(clip_middle(button.label, 64), callback_data=PRESS_PREFIX + button.command)
            for button in row
        ]
        for group in groups
        for row in _rows(group)
    ]
    return InlineKeyboardMarkup(rows) if rows else None


def _too_wide(card: Card) -> list[Button]:
    """The buttons whose labels a phone cuts short. The message lists those in full."""
    return [
        each for each in (*(card.menu.choices if card.menu else ()), *card.buttons) if width(each.label) > _ROW_WIDTH
    ]


def _numbers(card: Card) -> dict[Button, str]:
    """Number those buttons if what is left of two labels may be the same."""
    wide = _too_wide(card)
    are_distinct = len({clip(button.label, _SURELY_SEEN) for button in wide}) == len(wide)
    return {} if are_distinct else {button: f"{number}. " for number, button in enumerate(wide, 1)}


def _rows(buttons: list[Button]) -> list[list[Button]]:
    rows: list[list[Button]] = []
    for button in buttons:
        row = [*rows[-1], button] if rows else []
        if 0 < len(row) <= _BUTTONS_IN_A_ROW and len(row) * max(width(each.label) for each in row) <= _ROW_WIDTH:
            rows[-1] = row
        else:
            rows.append([button])
    return rows


def toast(card: Card) -> str | None:
    """The card's text, if that is all it has and it is short enough to flash over the chat."""
    is_short_text = card == Card(text=card.text, tone=card.tone) and 0 < width(card.text) <= _MAX_TOAST
    return clip_middle(card.text, _MAX_TOAST) if is_short_text else None


_Words = Callable[[str, str], str]


def _within_entity_limit(render: Callable[[_Words], str]) -> str:
    """Write a card's HTML within Telegram's limit on formatting, past which words become tappable again."""
    markup = render(_set_in_code)
    return markup if markup.count("</") <= _MAX_ENTITIES else render(_broken_up)


def _card(card: Card, words: _Words) -> str:
    def head(title: str, ref: str, facts: str, text: str) -> str:
        return stacked(words(title, "b"), dotted(_tagged(ref, "code"), words(facts, "")), words(text, ""))

    title = card.title.removeprefix(f"{_BELL} ") if card.mentions else card.title
    top = stacked(head(title, card.ref, card.facts, card.text), _prose(card.body, words), gap="\n\n")
    numbers = _numbers(card)
    labels = (numbers.get(each, "• ") + clip_middle(each.label, _LISTED_LABEL_WIDTH) for each in _too_wide(card))
    top = stacked(top, _tagged(card.output, "pre"), words(stacked(*labels), ""))
    entries = (head(entry.title, entry.ref, entry.facts, entry.note) for entry in card.entries)
    return _mentions(card) + stacked(top, *entries, words(card.footer, "i"), gap="\n\n" if card.entries else "\n")


def _mentions(card: Card) -> str:
    """Write the links that ping the card's users. A link needs a text, so one bell stands for them all."""
    links = (
        f'<a href="tg://user?id={html.escape(user)}">{INVISIBLE if position else _BELL}</a>'
        for position, user in enumerate(card.mentions)
    )
    return "".join(links) + " " * bool(card.mentions)


def _prose(prose: Prose, words: _Words) -> str:
    gaps = ("", *map(gap_between, prose, prose[1:]))
    return "".join(gap + _block(block, words) for gap, block in zip(gaps, prose, strict=False))


def _block(block: Block, words: _Words) -> str:
    if block.kind is BlockKind.CODE:
        code = html.escape(block.text, quote=False)
        return (
            f'<pre><code class="language-{block.language}">{code}</code></pre>'
            if block.language
            else f"<pre>{code}</pre>"
        )
    is_heading = block.kind is BlockKind.HEADING
    text = (bullet_of(block) or "   " * block.depth) + "".join(_span(span, words, is_heading) for span in block.spans)
    return f"<blockquote>{text}</blockquote>" if block.is_quoted else text


def _span(span: Span, words: _Words, is_heading: bool) -> str:
    if span.code or span.link:
        # Telegram makes a link of an address by itself. In one that it does not know for that, an @name would ping.
        return _tagged(span.text, "code" if span.code or "@" in span.text else "")
    # Telegram looks for @names in the text without its tags, where this span's last sign may begin one.
    text = span.text + INVISIBLE if span.text.endswith(("@", "/")) or re.search(r"@\w$", span.text) else span.text
    return words(text, "b " * (span.bold or is_heading) + "i " * span.italic + "s" * span.strike)


def _tagged(text: str, tags: str) -> str:
    escaped = html.escape(text, quote=False)
    for tag in tags.split() if text.strip() else ():
        escaped = f"<{tag}>{escaped}</{tag}>"
    return escaped


def _set_in_code(text: str, tag: str) -> str:
    """Set tappable words as code, which keeps them fit to copy. Code cannot nest in other tags."""
    pieces, position = [], 0
    for match in _TAPPABLE.finditer(text):
        if match["live"]:
            pieces += [_tagged(text[position : match.start()], tag), _tagged(match["live"], "code")]
            position = match.end()
    return "".join(pieces) + _tagged(text[position:], tag)


def _broken_up(text: str, tag: str) -> str:
    def broken(match: re.Match[str]) -> str:
        return match[0][0] + INVISIBLE + match[0][1:] if match["live"] else match[0]

    return _tagged(_TAPPABLE.sub(broken, text), tag)
