"""Write an agent's edits as diffs."""

import difflib
from collections.abc import Sequence

Edit = tuple[str, str | None, str]  # A path, its old text unless it is a new file, and its new text.


def unified(edits: Sequence[Edit]) -> str:
    """Return a unified diff. Its time can grow with the cube of the number of lines."""
    lines: list[str] = []
    for path, old, new in edits:
        hunks = list(difflib.unified_diff(_lines(old), _lines(new), lineterm=""))[2:]
        lines += _heading(path, old) + hunks
    return "\n".join(lines)


def whole(edits: Sequence[Edit]) -> str:
    """Return a diff that removes every old line and adds every new one."""
    lines: list[str] = []
    for path, old, new in edits:
        lines += _heading(path, old) + [f"-{line}" for line in _lines(old)] + [f"+{line}" for line in _lines(new)]
    return "\n".join(lines)


def _heading(path: str, old: str | None) -> list[str]:
    return [f"--- {'/dev/null' if old is None else path}", f"+++ {path}"]


def _lines(text: str | None) -> list[str]:
    return (text or "").splitlines()
