"""Watch a command's output for a long silence and for a pattern. Each raises one alert, and stops nothing."""

from __future__ import annotations

import re
import signal
import threading
import time
from collections import deque
from collections.abc import Callable

from taskbell_client.durations import SECOND, spell_duration
from taskbell_client.scrubbing import Scrubber, printable
from taskbell_client.text import clip, clip_start
from taskbell_client.transport import Json

_PIECE_BYTES = 64 * 1024
_WAKE_AT_BYTES = 512 * 1024
_MOST_WAITING_BYTES = 4 * 1024 * 1024
_OVERLAP_BYTES = 1024  # Searched twice, where a line is longer than a piece.
_CPU_SECONDS_A_PIECE = 1
_SHOWN_WIDTH = 500


class _TooSlow(Exception):
    pass


class Alerts:
    """The relays call `feed`, the main thread calls `check`, and the reporter sends what is in `due`.

    The search is in the main thread because only a signal can interrupt a pattern that backtracks without end.
    """

    def __init__(self, quiet_after: int | None, pattern: str | None, scrub: Scrubber) -> None:
        self.due: dict[str, Json] = {}  # Bodies of alerts, by kind.
        self.wake: Callable[[], None] = lambda: None  # Asks for a `check` soon.
        self._quiet_after = quiet_after
        self._pattern = re.compile(pattern) if pattern else None
        self._scrub = scrub
        self._active_at = time.monotonic()
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._has_room = threading.Condition()
        self._unfinished = b""
        self._is_unfinished_searched = True

    def note_activity(self) -> None:
        self._active_at = time.monotonic()

    def feed(self, data: bytes) -> None:
        """Take output. If the search has fallen far behind, this slows the command down, so that no line is missed."""
        self.note_activity()
        if self._pattern is None:
            return
        with self._has_room:
            self._waiting.extend(data[start : start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES))
            self._waiting_bytes += len(data)
            if self._waiting_bytes > _WAKE_AT_BYTES:
                self.wake()
            self._has_room.wait_for(lambda: self._waiting_bytes <= _MOST_WAITING_BYTES or self._pattern is None)

    def check(self) -> None:
        """Search for a moment, and look at the clock."""
        if self._quiet_after and time.monotonic() - self._active_at >= self._quiet_after / SECOND:
            text = f"It has printed nothing for {spell_duration(self._quiet_after)}."
            self._quiet_after, self.due["quiet"] = None, {"kind": "quiet", "text": text}
        if not self._waiting:
            self._search_unfinished()
        pause_at = time.monotonic() + 0.2
        while self._pattern and self._waiting and time.monotonic() < pause_at:
            self._search_next_piece()
        if self._pattern and self._waiting:
            self.wake()

    def catch_up(self) -> None:
        """Search what has been printed until now."""
        for _ in range(len(self._waiting)):
            if self._waiting:
                self._search_next_piece()

    def finish(self) -> None:
        """Search the rest of the output, and drop any alert about silence, since the command has ended."""
        self.catch_up()
        self._search_unfinished()
        self.due.pop("quiet", None)
        self._stop_searching()

    def _search_next_piece(self) -> None:
        with self._has_room:
            pieces, size = [], 0
            while self._waiting and size < _PIECE_BYTES:
                pieces.append(self._waiting.popleft())
                size += len(pieces[-1])
            self._waiting_bytes -= size
            self._has_room.notify_all()
        data = self._unfinished + b"".join(pieces)
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        finished, self._unfinished, self._is_unfinished_searched = data[:end], data[end:], False
        self._search(finished, self._scrub)
        if len(self._unfinished) > _PIECE_BYTES:
            self._search_unfinished()
            self._unfinished = self._unfinished[-_OVERLAP_BYTES:]

    def _search_unfinished(self) -> None:
        if not self._is_unfinished_searched:
            self._is_unfinished_searched = True
            self._search(self._unfinished, self._scrub.unfinished)

    def _search(self, data: bytes, scrub: Callable[[str], str]) -> None:
        if not (pattern := self._pattern) or not data:
            return
        lines, name = printable(data.decode(errors="replace")).splitlines(), clip(self._scrub(pattern.pattern), 100)
        try:
            line = _first_match(pattern, lines)
        except _TooSlow:
            alert = {"text": f"The pattern {name} is too slow to match, so the output is no longer searched for it."}
        else:
            if line is None:
                return
            # A secret of several lines is known only with the lines before it.
            before = "\n".join(lines[: lines.index(line) + 1])
            shown = scrub(before).rpartition("\n")[2]
            alert = {"text": f"It printed a line that matches {name}", "output": _around(shown, pattern)}
        self.due["match"] = {"kind": "match", **alert}
        self._stop_searching()

    def _stop_searching(self) -> None:
        with self._has_room:
            self._pattern = None
            self._waiting.clear()
            self._has_room.notify_all()


def _first_match(pattern: re.Pattern[str], lines: list[str]) -> str | None:
    def give_up(*_: object) -> None:
        raise _TooSlow

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS_A_PIECE)
    try:
        return next(filter(pattern.search, lines), None)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _around(line: str, pattern: re.Pattern[str]) -> str:
    """Shorten a long line to the part that matches."""
    for end in range(_SHOWN_WIDTH, len(line) + _SHOWN_WIDTH // 2, _SHOWN_WIDTH // 2):
        try:
            if _first_match(pattern, [line[end - _SHOWN_WIDTH : end]]) is not None:
                return clip_start(line[:end], _SHOWN_WIDTH + 1) + ("…" if end < len(line) else "")
        except _TooSlow:
            break
    return clip(line, _SHOWN_WIDTH)
