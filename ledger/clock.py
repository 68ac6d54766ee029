"""The time of day, steadied against a system clock that is wrong for a moment."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

BELIEVE_AFTER = 15_000
SMALL_STEP = 2_000  # Drift and small corrections are followed at once.


def _wall() -> int:
    return time.time_ns() // 1_000_000


def _uptime() -> int:
    """Return milliseconds that never jump, and that go on while the machine sleeps."""
    if sys.platform == "linux":
        return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1_000_000
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC) // 1_000_000


class _Reading(NamedTuple):
    """The last moment at which the system clock was believed."""

    uptime: int
    offset: int  # The time of day, less the uptime.

    def is_recent(self, uptime: int) -> bool:
        return 0 <= uptime - self.uptime < BELIEVE_AFTER


class SteadyClock:
    """Gives epoch milliseconds. After a jump of the system clock it counts on from before, until the jump has lasted.

    A process that starts during a jump has no earlier reading of its own, so it takes the service's from a file.
    """

    def __init__(self, wall: Callable[[], int] = _wall, uptime: Callable[[], int] = _uptime) -> None:
        self._wall = wall
        self._uptime = uptime
        self._lock = threading.Lock()
        self._believed: _Reading | None = None
        self._offset_before_jump: int | None = None
        self._file: Path | None = None
        self.returns = 0  # How often it has come back from a jump ahead that it had believed.

    def __call__(self) -> int:
        with self._lock:
            wall, uptime = self._wall(), self._uptime()
            offset, own = wall - uptime, self._believed
            if own is None or not _are_close(own.offset, offset):
                if own and self._offset_before_jump is not None and _are_close(self._offset_before_jump, offset):
                    # It is back where it was before a jump, which is believed at once.
                    self.returns += offset < own.offset
                    self._offset_before_jump = None
                elif earlier := self._reason_to_doubt(uptime, offset):
                    self._believed = earlier
                    return uptime + earlier.offset
                else:
                    self._offset_before_jump = own.offset if own else None
            self._believed = _Reading(uptime, offset)
            return wall

    def share_through(self, file: Path) -> None:
        """Name the file that `publish` writes, and that this process reads when it has no recent reading."""
        self._file = file
        self()

    def publish(self) -> None:
        self()
        if self._file and (reading := self._believed):
            draft = self._file.with_suffix(".new")
            draft.touch(0o600)
            draft.write_text(f"{reading.uptime} {reading.offset}\n")
            draft.replace(self._file)

    def _reason_to_doubt(self, uptime: int, offset: int) -> _Reading | None:
        """Return a recent reading that disagrees with the system clock, if there is one."""
        latest = self._believed if self._believed and self._believed.is_recent(uptime) else self._published()
        return latest if latest and latest.is_recent(uptime) and not _are_close(latest.offset, offset) else None

    def _published(self) -> _Reading | None:
        if self._file:
            with suppress(OSError, ValueError):
                uptime, offset = self._file.read_text().split()
                return _Reading(int(uptime), int(offset))
        return None


def _are_close(one: int, other: int) -> bool:
    return abs(one - other) <= SMALL_STEP
