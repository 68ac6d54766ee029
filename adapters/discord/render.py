"""Cards as a Discord embed with buttons."""

import hashlib
import re
from typing import Any

from adapters.contract import Card, Tone
from adapters.discord.controls import components
from adapters.layout import EMOJI_CODE, INVISIBLE, URL, dotted, fitted, headline, stacked
from adapters.prose import Block, BlockKind, Prose, Span, bullet_of, gap_between
from taskbell_client.text import width

Json = dict[str, Any]

_COLOURS = {
    Tone.NEUTRAL: 0x99AAB5,
    Tone.ACTIVE: 0x5865F2,
    Tone.GOOD: 0x2DA44E,
    Tone.WARNING: 0xF0B232,
    Tone.BAD: 0xDA373C,
}

_MARKS = ("*", "~", "`")

# A URL is left whole, since a backslash would become part of it. An underscore inside a word forms nothing.
_MARKUP = re.compile(
    rf"(?P<url>{URL})|[\\*~|`\[<]|(?<=\])\(|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|{EMOJI_CODE}"
    r"|^(?P<indent>[ \t]*)(?P<block>>|-(?=[ #])|#(?=#* ))|^(?P<number>[ \t]*\d+)\.(?= )",
    re.MULTILINE,
)


def message(card: Card, key: str | None = None) -> Json:
    """Render a card. Every field is present, so that an edit clears what the earlier card had."""
    return {
        "content": _mention_line(card) if card.mentions else "",
        "embeds": [fitted(card, lambda card: _embed(card, marker(key) if key else ""), _fits)],
        "components": components(card),
        "allowed_mentions": {"parse": [], "users": list(card.mentions)},
    }


def marker(key: str) -> str:
    """What ends the footer of a message sent with `key`, since history does not return the nonce."""
    return f"msg {hashlib.sha256(key.encode()).hexdigest()[:10]}"


def _embed(card: Card, mark: str) -> Json:
    top = stacked(
        dotted(_code(card.ref), _escaped(card.facts)), _escaped(card.text), _prose(card.body), _code_block(card.output)
    )
    entries = (
        stacked(_bold(entry.title), dotted(_code(entry.ref), _escaped(entry.facts)), _escaped(entry.note))
        for entry in card.entries
    )
    footer = dotted(card.footer, mark)  # Discord shows a footer as it is.
    parts = {
        "title": _escaped(card.title),
        "description": stacked(top, *entries, gap="\n\n"),
        "footer": footer and {"text": footer},
        "color": _COLOURS[card.tone],
    }
    return {name: part for name, part in parts.items() if part}


def _fits(embed: Json) -> bool:
    title, description = width(embed.get("title", "")), width(embed.get("description", ""))
    footer = width(embed.get("footer", {}).get("text", ""))
    return title <= 256 and description <= 4096 and footer <= 2048 and title + description + footer <= 6000


def _mention_line(card: Card) -> str:
    """Write the line that pings, which an embed cannot do. It is the push text, and must hold no link."""
    line = re.sub(r"://|\.gg/|/invite/", rf"\g<0>{INVISIBLE}", headline(card))
    return " ".join([*(f"<@{user}>" for user in card.mentions), _escaped(line)]).strip()


def _escaped(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        if match["url"]:
            return match["url"]
        lead = match["indent"] or match["number"] or ""
        return f"{lead}\\{match[0][len(lead) :]}"

    return re.sub(r"@(?=everyone|here)", f"@{INVISIBLE}", _MARKUP.sub(escape, text))


def _bold(text: str) -> str:
    return text and f"**{_escaped(' '.join(text.split()))}**"


def _code(text: str) -> str:
    return text and "`{}`".format(text.replace("`", "'"))


def _code_block(text: str, language: str = "") -> str:
    return text and f"```{language}\n{_without_fences(text)}\n```"


def _without_fences(text: str) -> str:
    return re.sub("`(?=`)", f"`{INVISIBLE}", text)


def _prose(prose: Prose) -> str:
    gaps = ("", *map(gap_between, prose, prose[1:]))
    return "".join(gap + _block(block) for gap, block in zip(gaps, prose, strict=False))


def _block(block: Block) -> str:
    if block.kind is BlockKind.CODE:
        return _code_block(block.text, block.language)
    text = ""
    for piece in map(_span, block.spans):
        # Two marks that touch would be read as one.
        text += INVISIBLE + piece if text.endswith(_MARKS) and piece.startswith(_MARKS) else piece
    if block.kind is BlockKind.HEADING:
        text = "### " + text.replace("\n", " ")
    indent = "   " * block.depth
    text = (bullet_of(block, "-") or indent) + text.replace("\n", f"\n{indent}")
    return re.sub("(?m)^", "> ", text) if block.is_quoted else text


def _span(span: Span) -> str:
    if span.link:
        return f"<{span.text}>"  # In brackets, it ends where it should, whatever follows.
    if span.code:
        return f"`` {_without_fences(span.text)} ``" if "`" in span.text else f"`{span.text}`"
    words = span.text.strip()
    if not words:
        return span.text
    marks = "~~" * span.strike + "**" * span.bold + "*" * span.italic
    return span.text.replace(words, f"{marks}{_escaped(words)}{marks[::-1]}", 1)
