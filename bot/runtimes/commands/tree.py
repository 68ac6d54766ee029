"""Stop everything that a command started, wherever it has moved to."""

import ctypes
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

from bot.processes import is_alive

_SET_CHILD_SUBREAPER = 36
_SECONDS_FOR_KILL_TO_WORK = 5


def adopt_orphans() -> None:
    """On Linux, a process whose parent exits then becomes our child, so none can leave the tree."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


class TreeStop:
    """TERM at once, and KILL for what is left after the grace. Call `is_over` until it says so."""

    def __init__(self, grace_seconds: float, spared: Collection[int]) -> None:
        self._spared = spared
        self._kill_at = time.monotonic() + grace_seconds
        self._seen: set[psutil.Process] = set()
        self.had_to_kill = False
        self.survivors: list[int] = []
        for process in self._alive():
            _send(process, signal.SIGTERM)
        # A suspended process cannot act on TERM.
        for process in self._seen:
            _send(process, signal.SIGCONT)

    def is_over(self) -> bool:
        alive = self._alive()
        if alive and time.monotonic() > self._kill_at + _SECONDS_FOR_KILL_TO_WORK:
            self.survivors = sorted(process.pid for process in alive)
            return True
        if time.monotonic() >= self._kill_at:
            for process in alive:
                self.had_to_kill = True
                _send(process, signal.SIGKILL)
        return not alive

    def _alive(self) -> list[psutil.Process]:
        self._seen.update(psutil.Process().children(recursive=True))
        return [process for process in self._seen if process.pid not in self._spared and is_alive(process)]


def _send(process: psutil.Process, number: int) -> None:
    with suppress(psutil.Error):
        process.send_signal(number)
