"""Say what an agent asks permission for, with the command or the diff."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

from taskbell_client.edits import diff
from taskbell_client.transport import Json

_LARGEST_FILE_BYTES = 1024 * 1024


def describe(event: Json) -> tuple[str, str]:
    """Return the action, as it follows "asks to", and what to show in monospace."""
    tool, given = str(event.get("tool_name") or "a tool"), event.get("tool_input")
    with suppress(KeyError, TypeError, AttributeError):
        return _known(tool, given or {}, Path(event.get("cwd") or "/"))
    return f"use {tool}", "" if given in (None, {}) else json.dumps(given, indent=2, ensure_ascii=False)


def _known(tool: str, given: Json, folder: Path) -> tuple[str, str]:
    if tool == "apply_patch":
        return "edit files", str(given["command"])
    if tool in ("Bash", "PowerShell"):
        command = given["command"]
        action = "run a command outside its sandbox" if given.get("dangerouslyDisableSandbox") else "run a command"
        return action, command if isinstance(command, str) else json.dumps(command, ensure_ascii=False)
    if tool not in ("Write", "Edit", "MultiEdit"):
        raise KeyError(tool)
    path = folder / given["file_path"]
    before = _text_of(path)
    if tool == "Write":
        action = "overwrite a file" if path.exists() else "create a file"
        return action, f"{path}\n{_diff(before or '', given['content'])}"
    edits = given["edits"] if tool == "MultiEdit" else [given]
    after = before = before and before.replace("\r\n", "\n")  # An edit matches either line ending, and keeps it.
    for edit in edits:
        old, count = edit["old_string"], -1 if edit.get("replace_all") else 1
        after = after.replace(old, edit["new_string"], count) if after and old and old in after else None
    if before and after is not None:
        return "edit a file", f"{path}\n{_diff(before, after)}"
    action = "edit every match in a file" if any(edit.get("replace_all") for edit in edits) else "edit a file"
    return action, "\n".join([str(path), *(_diff(edit["old_string"], edit["new_string"]) for edit in edits)])


def _text_of(path: Path) -> str | None:
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= _LARGEST_FILE_BYTES:
            return path.read_bytes().decode("utf-8-sig")
    return None


def _diff(before: str, after: str) -> str:
    return "\n".join(diff(before, after, context=2))
