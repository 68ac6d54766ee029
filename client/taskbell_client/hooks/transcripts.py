"""The ends of a turn for which an agent may call no hook, as its transcript shows them."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

from taskbell_client.transport import Json

_INTERRUPTED = {"status": "cancelled", "error": "It was interrupted."}
_MARKS = (b"[Request interrupted by user", b'"turn_aborted"', b'"task_complete"')


class Transcript:
    def __init__(self, path: str, offset: int, turn_id: str | None) -> None:
        self._path = Path(path)
        self._offset = offset
        self._turn_id = turn_id

    def ending(self) -> Json | None:
        """Read the lines that are new."""
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                with suppress(ValueError, LookupError, TypeError, AttributeError):  # Neither format is promised.
                    entry = json.loads(line) if any(mark in line for mark in _MARKS) else None
                    if entry and self._is_of_this_turn(entry) and (result := _ending_in(entry)):
                        return result
        return None

    def _is_of_this_turn(self, entry: Json) -> bool:
        named = entry.get("promptId") or entry.get("payload", {}).get("turn_id")
        return not (named and self._turn_id) or named == self._turn_id


def _ending_in(entry: Json) -> Json | None:
    if entry["type"] == "user" and not entry.get("isSidechain"):
        content = entry["message"]["content"]
        text = content if isinstance(content, str) else content[0]["text"]
        return _INTERRUPTED if text.startswith("[Request interrupted by user") else None
    payload = entry["payload"]
    if payload["type"] == "task_complete" and payload.get("error"):
        return {"status": "failed", "error": f"Codex stopped on an error: {payload['error']['message']}"}
    return _INTERRUPTED if payload["type"] == "turn_aborted" else None
