"""After one wait has run out, a process skips the others for a while, so a hanging service costs a loop one wait."""

import time

PATIENCE_SECONDS = 2.0
_SPENT_FOR_SECONDS = 60


class CircuitBreaker:
    def __init__(self) -> None:
        self._spent_until = 0.0

    @property
    def is_spent(self) -> bool:
        return time.monotonic() < self._spent_until

    def spend(self) -> None:
        self._spent_until = time.monotonic() + _SPENT_FOR_SECONDS

    def restore(self) -> None:
        self._spent_until = 0.0
