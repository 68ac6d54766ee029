"""A circuit breaker. After one wait has timed out, a process skips the others for a while."""

import time

PATIENCE_SECONDS = 2.0
_TRIPPED_SECONDS = 60


class CircuitBreaker:
    def __init__(self) -> None:
        self._tripped_until = 0.0

    @property
    def is_tripped(self) -> bool:
        return time.monotonic() < self._tripped_until

    def trip(self) -> None:
        self._tripped_until = time.monotonic() + _TRIPPED_SECONDS

    def reset(self) -> None:
        self._tripped_until = 0.0
