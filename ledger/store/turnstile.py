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

_PATIENCE_SECONDS = 0.25  # Longer than SQLite's slowest poll. A waiter that is frozen must not stop the others.
_POLL_SECONDS = 0.002


class Turnstile:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._descriptor: int | None = None

    async def __aenter__(self) -> None:
        give_up_at = time.monotonic() + _PATIENCE_SECONDS
        with suppress(OSError):  # Some file systems cannot lock a folder. Only fairness depends on it.
            if self._descriptor is None:
                self._descriptor = os.open(self._folder, os.O_RDONLY)
            while time.monotonic() < give_up_at:
                with suppress(BlockingIOError):
                    return fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                await asyncio.sleep(_POLL_SECONDS)

    async def __aexit__(self, *_: object) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
