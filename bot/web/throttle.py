"""Keep one caller from using up the service: a secret's rate, its open calls, and anyone's file transfers."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from bot.operations.calls import Caller
from bot.web.connections import most_connections
from ledger.errors import TooMany

BURST_SECONDS = 10
TRANSFERS_AT_ONCE = 16


@dataclass
class Use:
    """One caller's use of the service. Entering it counts an open call."""

    open_calls: int = 0
    paid_until: float = 0  # Each call moves this on by its share of a second.
    transfers: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(TRANSFERS_AT_ONCE))
    large_body: asyncio.Lock = field(default_factory=asyncio.Lock)  # Held while one is worked on.

    async def __aenter__(self) -> None:
        self.open_calls += 1

    async def __aexit__(self, *_: object) -> None:
        self.open_calls -= 1


class CallLimits:
    """The limits on each holder of one kind of secret. Count only holders that exist, since none is forgotten."""

    def __init__(self, holder: str, calls_per_second: Callable[[], int]) -> None:
        self._holder = holder
        self._calls_per_second = calls_per_second
        self._most_open_calls = most_connections() // 2
        self.uses: defaultdict[str, Use] = defaultdict(Use)

    def admit(self, key: str, burst_seconds: float = BURST_SECONDS) -> Use:
        """Refuse a request past the rate or the open calls. Enter the result while the request is open."""
        if self.uses[key].open_calls >= self._most_open_calls:
            raise TooMany(f"{self._holder} may have {self._most_open_calls} calls open at once.", 1)
        self.count(key, burst_seconds)
        return self.uses[key]

    def count(self, key: str, burst_seconds: float) -> None:
        """Count a call against the rate, or refuse it."""
        now, rate, use = time.monotonic(), self._calls_per_second(), self.uses[key]
        if (wait := use.paid_until - now - burst_seconds) >= 0:
            raise TooMany(
                f"{self._holder} may make {rate} calls a second. "
                "The operator can raise `token_calls_per_second` under [limits].",
                math.floor(wait) + 1,
            )
        use.paid_until = max(use.paid_until, now) + 1 / rate


class Throttle:
    """The limits on the API's callers. Of them, only that on transfers applies to the operator."""

    def __init__(self, calls_per_second: Callable[[], int]) -> None:
        self._limits = CallLimits("A reporter token", calls_per_second)

    def admit(self, caller: Caller, *, is_progress: bool = False) -> Use:
        if caller.token:
            return self._limits.admit(caller.creator, _burst_seconds(is_progress))
        return self._limits.uses[caller.creator]

    def transfers(self, caller: Caller) -> asyncio.Semaphore:
        """Give the semaphore that makes a caller's files take turns, since each takes temporary space."""
        return self._limits.uses[caller.creator].transfers

    def count_call(self, caller: Caller, *, is_progress: bool) -> None:
        if caller.token:
            self._limits.count(caller.creator, _burst_seconds(is_progress))


def _burst_seconds(is_progress: bool) -> float:
    """Give the size of a burst, in seconds of the rate. It is less for progress, which must not crowd out results."""
    return BURST_SECONDS / 2 if is_progress else BURST_SECONDS
