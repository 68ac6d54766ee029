"""Keep one caller from using up the service: a token's rate, its open calls, and anyone's file transfers."""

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
class _Use:
    """One caller's use of the service. Entering it counts an open call."""

    open_calls: int = 0
    transfers: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(TRANSFERS_AT_ONCE))

    async def __aenter__(self) -> None:
        self.open_calls += 1

    async def __aexit__(self, *_: object) -> None:
        self.open_calls -= 1


class CallRates:
    """The rate of each holder of one kind of secret. Count only holders that exist, since none is forgotten."""

    def __init__(self, holder: str, calls_per_second: Callable[[], int]) -> None:
        self._holder = holder
        self._calls_per_second = calls_per_second
        self._paid_until: dict[str, float] = {}  # Each call moves this on by its share of a second.

    def count(self, key: str, burst_seconds: float = BURST_SECONDS) -> None:
        """Count a call, or refuse it."""
        now, rate, paid_until = time.monotonic(), self._calls_per_second(), self._paid_until.get(key, 0)
        if (wait := paid_until - now - burst_seconds) >= 0:
            raise TooMany(
                f"{self._holder} may make {rate} calls a second. "
                "The operator can raise `token_calls_per_second` under [limits].",
                math.floor(wait) + 1,
            )
        self._paid_until[key] = max(paid_until, now) + 1 / rate


class Throttle:
    def __init__(self, calls_per_second: Callable[[], int]) -> None:
        self._rates = CallRates("A reporter token", calls_per_second)
        self._most_open_calls = most_connections() // 2
        self._uses: defaultdict[str, _Use] = defaultdict(_Use)

    def admit(self, caller: Caller, *, is_progress: bool = False) -> _Use:
        """Refuse a token's request past its rate or its open calls. Enter the result while the request is open."""
        use = self._uses[caller.creator]
        if caller.token and use.open_calls >= self._most_open_calls:
            raise TooMany(f"A reporter token may have {self._most_open_calls} calls open at once.", 1)
        self.count_call(caller, is_progress=is_progress)
        return use

    def transfers(self, caller: Caller) -> asyncio.Semaphore:
        """A file waits for its turn, since each takes temporary space."""
        return self._uses[caller.creator].transfers

    def count_call(self, caller: Caller, *, is_progress: bool) -> None:
        """Refuse a token's call past its rate. Progress is refused first, so that it cannot crowd out results."""
        if caller.token:
            self._rates.count(caller.creator, BURST_SECONDS / 2 if is_progress else BURST_SECONDS)
