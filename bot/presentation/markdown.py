"""Read an agent's Markdown into the neutral form that the adapters render."""

import functools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

from adapters.prose import MAX_DEPTH, Block, BlockKind, Prose, Span, as_text

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode as Node

MAX_LENGTH = 16_000  # What follows is not read.
_GIST_LENGTH = 1000
_MAX_NESTING = 40
_WIDEST_TABLE = 48  # A wider one wraps on a phone, so its rows become a list.
_ADDRESS = re.compile(r"(https?://[^\s<>\"`\\|]+)")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\u202a-\u202e\u2066-\u2069]")  # The last two sets reorder text.
_PARAGRAPH = Block(BlockKind.PARAGRAPH, ())


def parse(text: str, scrub: Callable[[str], str] = str) -> Prose:
    """Parse Markdown. `scrub` is applied afterwards, since an escape or an entity may have hidden a secret from it."""
    from markdown_it.tree import SyntaxTreeNode

    source = text[:MAX_LENGTH]
    if _is_json(source):
        blocks = [Block(BlockKind.CODE, (Span(source),), language="json")]
    else:
        tokens = _parser(with_tables=not _has_huge_table(source)).parse(source)
        # The parser drops what is nested past its limit.
        is_too_deep = any(
            each.level >= _MAX_NESTING - 1 for token in tokens for each in (token, *(token.children or ()))
        )
        plain = [replace(_PARAGRAPH, spans=(Span(source),))]
        blocks = plain if is_too_deep else list(_blocks(SyntaxTreeNode(tokens).children, _PARAGRAPH))
    cleaned = (replace(block, spans=_cleaned(block, scrub)) for block in blocks)
    return tuple(block for block in cleaned if block.text.strip())


def gist(text: str) -> str:
    """The start of some Markdown as plain text, for a row of a board or a digest."""
    return as_text(parse(text[:_GIST_LENGTH]))


@functools.cache
def _parser(*, with_tables: bool = True) -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("js-default", {"maxNesting": _MAX_NESTING})  # With strikethrough. HTML stays text.
    return parser if with_tables else parser.disable("table")


def _has_huge_table(text: str) -> bool:
    """Whether tables would have more cells than the text has characters. The parser pads each row to its header."""
    columns = cells = 0
    for line in re.split(r"\r\n?|\n", text):
        is_rule = "-" in line and not line.strip("|:-> \t")
        columns = max(columns, line.count("|")) if is_rule else columns if line.strip(" \t") else 0
        cells += columns
    return cells > len(text)


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def _blocks(nodes: "Sequence[Node]", within: Block) -> Iterator[Block]:
    for node in nodes:
        match node.type:
            case "paragraph":
                yield replace(within, spans=tuple(_spans(node.children, Span(""))))
            case "heading":
                yield replace(within, kind=BlockKind.HEADING, spans=tuple(_spans(node.children, Span(""))))
            case "fence" | "code_block":
                language = re.match(r"[A-Za-z0-9]{1,20}\b|", node.info.strip())
                yield _code(node.content, language[0] if language else "")
            case "blockquote":
                yield from _blocks(node.children, replace(within, is_quoted=True))
            case "bullet_list" | "ordered_list":
                yield from _list(node, replace(within, depth=min(within.depth + 1, MAX_DEPTH)))
            case "table":
                yield from _table(node)
            case "hr":
                yield replace(within, spans=(Span("———"),))


def _code(text: str, language: str = "") -> Block:
    return Block(BlockKind.CODE, (Span(text.strip("\n")),), language=language)


def _list(node: "Node", within: Block) -> Iterator[Block]:
    for number, item in enumerate(node.children, int(node.attrs.get("start", 1))):
        blocks = list(_blocks(item.children, within))
        has_words = blocks and blocks[0].kind in (BlockKind.PARAGRAPH, BlockKind.HEADING)
        spans = blocks.pop(0).spans if has_words else (Span("…"),)
        yield replace(within, kind=BlockKind.ITEM, spans=spans, number=number if node.type == "ordered_list" else None)
        yield from blocks


def _table(node: "Node") -> Iterator[Block]:
    from rich.cells import cell_len

    cells = [
        [tuple(_spans(cell.children, Span(""))) for cell in row.children]
        for part in node.children
        for row in part.children
    ]
    texts = [["".join(span.text for span in cell) for cell in row] for row in cells]
    widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]
    if len(texts) == 1 or sum(widths) + 2 * (len(widths) - 1) <= _WIDEST_TABLE:
        lines = (
            "  ".join(text + " " * (size - cell_len(text)) for text, size in zip(row, widths, strict=True)).rstrip()
            for row in (texts[0], ["-" * size for size in widths], *texts[1:])
        )
        yield _code("\n".join(lines))
        return
    for row in cells[1:]:
        spans: list[Span] = []
        for name, cell in zip(texts[0], row, strict=True):
            if cell:
                spans += [Span(" · " if spans else ""), Span(name and f"{name}: ", bold=True), *cell]
        yield Block(BlockKind.ITEM, tuple(spans), depth=1)


def _spans(nodes: "Sequence[Node]", style: Span) -> Iterator[Span]:
    for node in nodes:
        match node.type:
            case "inline":
                yield from _spans(node.children, style)
            case "strong":
                yield from _spans(node.children, replace(style, bold=True))
            case "em":
                yield from _spans(node.children, replace(style, italic=True))
            case "s":
                yield from _spans(node.children, replace(style, strike=True))
            case "code_inline":
                yield Span(node.content, code=True)
            case "softbreak" | "hardbreak":
                yield Span("\n")
            case "link" | "image":
                yield from _link(list(_spans(node.children, style)), str(node.attrs.get("href", node.attrs.get("src"))))
            case _:
                yield replace(style, text=node.content)


def _link(label: list[Span], address: str) -> list[Span]:
    """The label as ordinary text, and then the address. One that is not on the web is set as code."""
    written = _parser().normalizeLinkText(address)
    target = Span(address, link=True) if _ADDRESS.fullmatch(address) else Span(written, code=True)
    if "".join(span.text for span in label) in ("", address, written):
        return [target]
    return [*label, Span(" ("), target, Span(")")] if address else label


def _cleaned(block: Block, scrub: Callable[[str], str]) -> tuple[Span, ...]:
    spans: list[Span] = []
    for style, run in groupby((span for span in block.spans if span.text), key=lambda span: replace(span, text="")):
        for text in (span.text for span in run) if style.link else ["".join(span.text for span in run)]:
            span = replace(style, text=scrub(_CONTROL.sub("", text)))
            spans += [span] if span.code or span.link or block.kind is BlockKind.CODE else _with_links(span)
    return tuple(span for span in spans if span.text)


def _with_links(span: Span) -> Iterator[Span]:
    """Make links of the bare addresses in a span, without the punctuation that follows them."""
    for number, piece in enumerate(_ADDRESS.split(span.text)):
        address = piece.rstrip(".,;:!?'" + ("" if "(" in piece else ")")) if number % 2 else ""
        yield Span(address, link=True)
        yield replace(span, text=piece[len(address) :])
