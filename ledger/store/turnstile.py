"""Make the processes that write to one SQLite file take turns.

SQLite's own waiters only poll, so a process that commits without a pause, as when it prunes, would starve them. Each
process therefore holds a lock on the file's folder while it waits for the write lock, and the next must wait for that.
"""

import asyncio
import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

_PATIENCE_SECONDS = 2
_POLL_SECONDS = 0.002


class Turnstile:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._descriptor: int | None = None
        self._is_stuck = False  # A waiter that is frozen holds the others up only once.

    async def __aenter__(self) -> None:
        give_up_at = time.monotonic() + (0 if self._is_stuck else _PATIENCE_SECONDS)
        while not (has_passed := self._try_to_pass()) and time.monotonic() < give_up_at:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        self._is_stuck = not has_passed

    def _try_to_pass(self) -> bool:
        try:
            if self._descriptor is None:
                self._descriptor = os.open(self._folder, os.O_RDONLY)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # Some file systems cannot lock a folder. Only fairness depends on it.
            return not isinstance(error, BlockingIOError)
        return True

    async def __aexit__(self, *_: object) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
