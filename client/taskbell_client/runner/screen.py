"""Work out what output drew on each row of a terminal."""

from __future__ import annotations

import re
from typing import NamedTuple

_CONTROL = r"(\r+\n?|\n|\x08+|\x1b\[[0-9;]{0,8}[ABEFGJK]|\x1b[78])"
_DECORATION = r"\x1b(?:\[(?![0-9;]{0,8}[ABEFGJK])[0-?]*[ -/]*[@-~]?|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\(B)"


class Frame(NamedTuple):
    row: int
    text: str
    is_redrawn: bool  # It was drawn after a return to the start of its row, or was followed by one.


class Screen:
    """Rows count from the first of `output`, and are negative above it. A frame replaces all that its row showed."""

    def __init__(self, output: str) -> None:
        self.frames: list[Frame] = []  # In the order drawn.
        self.rows: dict[int, Frame] = {}  # What is left showing.
        self.cursor = 0
        self.top: int | None = None  # While several rows are redrawn together, the first of them.
        rows_since_top: set[int] = set()
        saved, bottom, has_returned = 0, 0, False
        parts = re.split(_CONTROL, re.sub(_DECORATION, "", output))
        parts.append("")
        for index in range(0, len(parts), 2):
            text, control = parts[index : index + 2]
            is_return = control.endswith(("\r", "\b", "G", "\x1b8"))
            if text.strip():
                self.frames.append(Frame(self.cursor, text, has_returned or is_return))
                self.rows[self.cursor] = self.frames[-1]
                if self.cursor in rows_since_top:
                    self.top = None
                rows_since_top.add(self.cursor)
            elif text and has_returned:
                self.rows.pop(self.cursor, None)
            is_at_start = has_returned and not text
            has_returned = is_return or is_at_start
            if control.endswith("\n"):
                self.cursor, has_returned = self.cursor + 1, False
            elif control.endswith(("A", "F")):
                bottom = self.cursor if rows_since_top else max(bottom, self.cursor)
                self.cursor -= _count(control)
                self.top, rows_since_top, has_returned = self.cursor, set(), True
            elif control.endswith(("B", "E")):
                self.cursor += _count(control)
            elif control.endswith(("J", "K")) and (is_at_start or control[2:-1] == "2"):
                self.rows.pop(self.cursor, None)
            elif control == "\x1b7":
                saved = self.cursor
            elif control == "\x1b8":
                self.cursor = saved
        if self.cursor > bottom:
            self.top = None


def _count(control: str) -> int:
    return int(control[2:-1].partition(";")[0] or 1)
