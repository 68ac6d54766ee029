"""Formatted text in a form that no platform owns, and how it is split into messages."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from taskbell_client.text import width

# Markup takes room too. These keep a full page within Telegram's 100 entities and Slack's size of blocks.
_ROOM_FOR_STYLE = 35
_ROOM_FOR_BLOCK = 20
_MAY_NEED_ESCAPING = re.compile(r"""[\\*_~|`\[(<>#:@/"\n\t-]""")
_BREAKS = ("\n", ". ", " ")
MAX_DEPTH = 4


class BlockKind(StrEnum):
    PARAGRAPH = "paragraph"
    HEADING = "heading"
    ITEM = "item"
    CODE = "code"


@dataclass(frozen=True)
class Span:
    """Literal text in one style. A link's text is its address, so it cannot pass for another."""

    text: str
    bold: bool = False
    italic: bool = False
    strike: bool = False
    code: bool = False
    link: bool = False


@dataclass(frozen=True)
class Block:
    kind: BlockKind
    spans: tuple[Span, ...]
    depth: int = 0  # How many lists it is in, up to `MAX_DEPTH`.
    number: int | None = None  # Of an item in a numbered list.
    is_quoted: bool = False
    language: str = ""

    @property
    def text(self) -> str:
        return "".join(span.text for span in self.spans)


Prose = tuple[Block, ...]


def as_text(prose: Prose) -> str:
    return "\n".join(f"{bullet_of(block)}{block.text}" for block in prose)


def bullet_of(block: Block, bullet: str = "•") -> str:
    """What an item starts with, its indent included. Other blocks have nothing."""
    if block.kind is not BlockKind.ITEM:
        return ""
    return f"{'   ' * (block.depth - 1)}{bullet if block.number is None else f'{block.number}.'} "


def gap_between(before: Block, after: Block) -> str:
    is_close = before.kind is BlockKind.HEADING or (before.depth and after.depth)
    return "\n" if is_close and before.is_quoted == after.is_quoted else "\n\n"


def room_for(prose: Sequence[Block]) -> int:
    """The most that it takes of a card's `MAX_CARD_TEXT`, on any platform."""
    return sum(_ROOM_FOR_BLOCK + width(block.language) + sum(map(_room_for_span, block.spans)) for block in prose)


def pages(prose: Prose, room: int) -> Iterator[Prose]:
    """Split between blocks, and within one only if it needs more than a page. A heading stays with what follows."""
    page: list[Block] = []
    for block in prose:
        rest: Block | None = block
        while rest:
            left = room - room_for(page)
            if room_for([rest]) <= left:
                page.append(rest)
                break
            has_only_headings = all(each.kind is BlockKind.HEADING for each in page)
            if not page or (left > room // 3 and (has_only_headings or room_for([rest]) > room)):
                start, rest = _split(rest, left)
                page += [start] if start.text.strip() else []
            carried = [page.pop()] if not has_only_headings and page[-1].kind is BlockKind.HEADING else []
            if page:
                yield tuple(page)
            page = carried
    if page:
        yield tuple(page)


def clipped(prose: Prose, room: int) -> Prose:
    """Keep the start, and mark that there is more."""
    if room_for(prose) <= room:
        return prose
    more = Block(BlockKind.PARAGRAPH, (Span("…"),))
    return (*next(pages(prose, room - room_for([more])), ()), more)


def _room_for_span(span: Span) -> int:
    styles = max(1, span.bold + span.italic + span.strike + span.code + span.link)
    return styles * _ROOM_FOR_STYLE + _room_for_text(span.text)


def _room_for_text(text: str) -> int:
    return width(text) + len(_MAY_NEED_ESCAPING.findall(text))


def _split(block: Block, room: int) -> tuple[Block, Block | None]:
    """Take from a block's start what fits. It always takes something."""
    start, rest = [], list(block.spans)
    room -= room_for([replace(block, spans=())])
    while rest and _room_for_span(rest[0]) <= room:
        start.append(rest.pop(0))
        room -= _room_for_span(start[-1])
    room -= _room_for_span(replace(rest[0], text="")) if rest else 0
    if rest and (not start or (room > 0 and not (rest[0].link or rest[0].code))):
        span = replace(rest[0], link=False)  # Half an address would lead somewhere else.
        head, tail = _cut(span.text, room, ("\n",) if block.kind is BlockKind.CODE else _BREAKS)
        if not start or head + tail != span.text:  # A word is cut only if it fills the page.
            start.append(replace(span, text=head))
            rest[:1] = [replace(span, text=tail)] if tail else []
    kind = BlockKind.PARAGRAPH if block.kind is BlockKind.ITEM else block.kind
    remainder = replace(block, kind=kind, spans=tuple(rest))
    return replace(block, spans=tuple(start)), remainder if remainder.text.strip() else None


def _cut(text: str, room: int, breaks: Sequence[str]) -> tuple[str, str]:
    end = max(1, min(room, len(text)))
    while end > 1 and (excess := _room_for_text(text[:end]) - room) > 0:
        end = max(1, end - (excess + 1) // 2)
    for mark in breaks:
        if (at := text.rfind(mark, end // 2, end)) > 0:
            return text[: at + len(mark) - 1], text[at + len(mark) :]
    return text[:end], text[end:]
