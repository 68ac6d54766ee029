"""Write an agent's edits as diffs."""

from collections.abc import Sequence

from taskbell_client.edits import diff, lines_of

Edit = tuple[str, str | None, str]  # A path, its old text unless it is a new file, and its new text.


def unified(edits: Sequence[Edit]) -> str:
    """Return a unified diff. Its time can grow with the cube of the number of lines."""
    lines: list[str] = []
    for path, old, new in edits:
        lines += _heading(path, old) + diff(old or "", new)
    return "\n".join(lines)


def whole(edits: Sequence[Edit]) -> str:
    """Return a diff that removes every old line and adds every new one."""
    lines: list[str] = []
    for path, old, new in edits:
        lines += _heading(path, old) + [f"-{line}" for line in lines_of(old or "")]
        lines += [f"+{line}" for line in lines_of(new)]
    return "\n".join(lines)


def shown_path(path: str) -> str:
    """Write a path as one line, so that no part of it can hide another or pass for the diff."""
    return path if path.isprintable() else repr(path)


def _heading(path: str, old: str | None) -> list[str]:
    return [f"--- {'/dev/null' if old is None else shown_path(path)}", f"+++ {shown_path(path)}"]
