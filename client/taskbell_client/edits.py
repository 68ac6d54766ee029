"""Show an edit to the person who is asked to allow it."""

from __future__ import annotations

import difflib


def diff(old: str, new: str, context: int = 3) -> list[str]:
    """Return the hunks of a unified diff, and a line for each change that they cannot show."""
    lines = list(difflib.unified_diff(lines_of(old), lines_of(new), n=context, lineterm=""))[2:]
    if "\n" in old and "\n" in new and ("\r\n" in old) != ("\r\n" in new):
        lines.append("\\ The line endings change to " + ("CRLF" if "\r\n" in new else "LF"))
    if old and new and old.endswith("\n") != new.endswith("\n"):
        lines.append("\\ The last line break is " + ("added" if new.endswith("\n") else "removed"))
    return lines


def lines_of(text: str) -> list[str]:
    """Split a text at its line feeds.

    `splitlines` also breaks at characters that end no line for a shell or a compiler.
    """
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
