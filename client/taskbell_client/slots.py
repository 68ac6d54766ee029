"""A cap on the calls that a process has in flight. Each call to a hanging service holds a socket and a thread."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable

_MOST_CALLS = 16


class Slots:
    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)  # A child has none of the threads that hold them.

    def take(self, *, timeout: float | None = None, unless: Callable[[], bool] = lambda: False) -> bool:
        """Wait for a free slot. Whoever makes `unless` true must call `wake`."""
        with self._changed:
            self._changed.wait_for(lambda: self._free or unless(), timeout)
            if not self._free:
                return False
            self._free -= 1
            return True

    def give_back(self) -> None:
        with self._changed:
            self._free += 1
            self._changed.notify()

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._free = _MOST_CALLS
