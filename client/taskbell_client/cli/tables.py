"""Tables for the terminal. On a narrow screen whole columns give way, so that no id or word is cut."""

from __future__ import annotations

import os
import shutil
import sys
import unicodedata
from collections.abc import Sequence

from taskbell_client.scrubbing import printable

_GAP = "  "
_LEAST_FOR_THE_LAST = 26


def screen_width() -> int | None:
    """Return the terminal's width. None in a pipe, where nothing is left out unless COLUMNS asks for it."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() or os.environ.get("COLUMNS") else None


def print_table(columns: Sequence[str], rows: Sequence[Sequence[str]], drop: Sequence[str] | None = None) -> None:
    header, *lines = table_lines(columns, rows, screen_width(), drop)
    is_styled = sys.stdout.isatty() and os.environ.get("TERM") != "dumb" and not os.environ.get("NO_COLOR")
    print(f"\x1b[1m{header}\x1b[0m" if is_styled else header, *lines, sep="\n")


def table_lines(
    columns: Sequence[str], rows: Sequence[Sequence[str]], width: int | None, drop: Sequence[str] | None = None
) -> list[str]:
    """Lay a table out. Only its last column is ever shortened.

    `drop` names the columns that may be left out, least useful first. By default: the inner ones, from the right.
    """
    cells = [[" ".join(printable(cell).split()) for cell in row] for row in (columns, *rows)]
    *widths, last_width = (max(map(_cells_in, column)) for column in zip(*cells))
    optional = [columns.index(name) for name in (columns[-2:0:-1] if drop is None else drop)]
    kept = [index for index in range(len(widths)) if width is None or index not in optional]
    room = last_width
    if width is not None:
        room = width - sum(widths[index] + len(_GAP) for index in kept)
        for index in reversed(optional):
            if room - widths[index] - len(_GAP) >= min(last_width, _LEAST_FOR_THE_LAST):
                kept.append(index)
                room -= widths[index] + len(_GAP)
    room = max(room, len(columns[-1]))
    return [
        _GAP.join([*(_padded(row[index], widths[index]) for index in sorted(kept)), _cut(row[-1], room)]).rstrip()
        for row in cells
    ]


def _cells_in(text: str) -> int:
    """Count the terminal's cells: two for a wide character, and none for an accent or a joiner."""
    if text.isascii():
        return len(text)
    visible = (each for each in text if unicodedata.category(each) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in visible) + text.count("\ufe0f")


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _cells_in(text))


def _cut(text: str, width: int) -> str:
    if _cells_in(text) <= width:
        return text
    text = text[: 2 * width]
    while _cells_in(text) >= width:
        text = text[:-1]
    return text.rstrip() + "…"
