"""Slack's rich text elements. Their text is literal, so it forms no markup and pings nobody."""

import re
from dataclasses import replace
from typing import Any

from adapters.layout import INVISIBLE
from adapters.prose import Block, BlockKind, Prose, Span, bullet_of, gap_between

Json = dict[str, Any]

_CONTROL_SEQUENCE = re.compile(r"<(?=[!@#][^\s>|]+[>|]|\w+:[^\s>|]+\|)")


def inert(text: str) -> str:
    """Break up pings. Text elements are literal already, so this is a second safeguard."""
    return _CONTROL_SEQUENCE.sub(f"<{INVISIBLE}", text)


def block_of(prose: Prose) -> Json:
    parts: list[Json] = []
    for before, block in zip((None, *prose), prose, strict=False):
        part = _part(block)
        last = parts[-1] if parts else {}
        if before and _goes_on(last, part):
            gap = [] if part["type"] == "rich_text_list" else [_element(Span(gap_between(before, block)))]
            last["elements"] += gap + part["elements"]
        else:
            parts.append(part)
    return {"type": "rich_text", "elements": parts}


def _part(block: Block) -> Json:
    is_heading = block.kind is BlockKind.HEADING
    elements = [_element(replace(span, bold=True) if is_heading else span) for span in block.spans]
    if block.kind is BlockKind.CODE:
        return {"type": "rich_text_preformatted", "elements": elements}
    if block.is_quoted:
        bullet = [_element(Span(bullet_of(block)))] if block.kind is BlockKind.ITEM else []
        return {"type": "rich_text_quote", "elements": bullet + elements}
    section = {"type": "rich_text_section", "elements": elements}
    if block.kind is not BlockKind.ITEM:
        return section
    style = {"style": "bullet"} if block.number is None else {"style": "ordered", "offset": max(0, block.number - 1)}
    return {"type": "rich_text_list", "indent": block.depth - 1, **style, "elements": [section]}


def _goes_on(last: Json, part: Json) -> bool:
    if last["type"] != part["type"] or part["type"] == "rich_text_preformatted":
        return False
    is_next = "offset" not in part or last.get("offset", 0) + len(last["elements"]) == part["offset"]
    return is_next and all(last.get(key) == part.get(key) for key in ("style", "indent"))


def _element(span: Span) -> Json:
    if span.link:
        return {"type": "link", "url": span.text}
    style = {name: True for name in ("bold", "italic", "strike", "code") if getattr(span, name)}
    return {"type": "text", "text": inert(span.text)} | ({"style": style} if style else {})
