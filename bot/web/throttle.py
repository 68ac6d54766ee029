"""Keep one caller from using up the service: a token's rate, its open calls, and anyone's file transfers."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field

from bot.operations.task_reports import Caller
from bot.web.connections import most_connections
from ledger.errors import TooMany

BURST_SECONDS = 10
TRANSFERS_AT_ONCE = 16


@dataclass
class _Use:
    paid_until: float = 0  # Each call moves this on by its share of a second.
    open_calls: int = 0
    transfers: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(TRANSFERS_AT_ONCE))


class Throttle:
    def __init__(self, calls_per_second: Callable[[], int]) -> None:
        self._calls_per_second = calls_per_second
        self._most_open_calls = most_connections() // 2
        self._uses: defaultdict[str, _Use] = defaultdict(_Use)

    @asynccontextmanager
    async def admit(
        self, caller: Caller, *, moves_a_file: bool = False, is_progress: bool = False
    ) -> AsyncIterator[None]:
        """Refuse a token's call past its rate. A file waits for its turn, since each takes temporary space."""
        use = self._uses[caller.creator]
        if caller.token:
            # Progress gives way first, so that it cannot crowd out results.
            self._count_call(use, BURST_SECONDS / 2 if is_progress else BURST_SECONDS)
        use.open_calls += 1
        try:
            async with use.transfers if moves_a_file else nullcontext():
                yield
        finally:
            use.open_calls -= 1

    def _count_call(self, use: _Use, burst_seconds: float) -> None:
        if use.open_calls >= self._most_open_calls:
            raise TooMany(f"A reporter token may have {self._most_open_calls} calls open at once.", 1)
        now, rate = time.monotonic(), self._calls_per_second()
        if (wait := use.paid_until - now - burst_seconds) >= 0:
            raise TooMany(
                f"A reporter token may make {rate} calls a second. "
                "The operator can raise `token_calls_per_second` under [limits].",
                math.floor(wait) + 1,
            )
        use.paid_until = max(use.paid_until, now) + 1 / rate
