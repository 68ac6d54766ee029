"""What the hooks of one agent session leave for each other, and for the process that watches its turn."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from taskbell_client.hooks import files
from taskbell_client.transport import Json

_KEPT_SECONDS = 7 * 24 * 60 * 60
_NAMES_OF_A_TARGET = ("command", "file_path", "notebook_path", "url")


class Session:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def of(cls, state: Path, agent: str, session_id: str) -> Session:
        return cls(state / "hooks" / "sessions" / _digest([agent, session_id]))

    def turn(self) -> Json | None:
        """The latest turn. It has `ended_at` once a hook has ended it."""
        return files.read_json(self.folder / "turn.json")

    def open_turn(self) -> Json | None:
        turn = self.turn()
        return turn if turn and "ended_at" not in turn else None

    def save_turn(self, turn: Json) -> None:
        files.write_json(self.folder / "turn.json", turn)

    def ending_path(self, key: str) -> Path:
        return self.folder / f"{key}.ending"

    @property
    def unanswered_path(self) -> Path:
        """A file that exists from when a question expires in chat until the next prompt."""
        return self.folder / "unanswered"

    def open_request(self, event: Json) -> Path:
        """Return a file that exists for as long as this permission request is not known to be settled."""
        path = self.folder / f"{_asker(event)}-{_call(event)}-{os.getpid()}.request"
        files.write_json(path, {})
        return path

    def settle_request(self, event: Json) -> None:
        self._remove(f"{_asker(event)}-{_call(event)}-*.request")

    def settle_requests(self, *, of_subagents: bool) -> None:
        """Mark the open requests as settled. A subagent's count only if asked, since it may outlast the main turn."""
        self._remove("*.request" if of_subagents else f"{_asker({})}-*.request")

    def prune_others(self) -> None:
        with suppress(OSError):
            for folder in self.folder.parent.iterdir():
                if folder != self.folder and time.time() - folder.stat().st_mtime > _KEPT_SECONDS:
                    shutil.rmtree(folder, ignore_errors=True)

    def _remove(self, pattern: str) -> None:
        for path in self.folder.glob(pattern):
            path.unlink(missing_ok=True)


def _asker(event: Json) -> str:
    return _digest(event.get("agent_id"))


def _call(event: Json) -> str:
    """Identify a tool call by its tool and target.

    A request has no id, and an edit may be amended before it is allowed.
    """
    given = event.get("tool_input")
    targets = [given[name] for name in _NAMES_OF_A_TARGET if name in given] if isinstance(given, dict) else []
    return _digest([event.get("tool_name"), targets or given])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
