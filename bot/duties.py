"""What only one node at a time may do: keep a bot account connected, or be the scheduler.

No result's safety rests on these locks, since a frozen node can always wake up believing that it still has one. They
keep nodes out of each other's way, and the ledger's transactions do the rest.
"""

import asyncio
import time
from collections.abc import Collection

from bot.loops import complain
from ledger.database import Ledger
from ledger.errors import Unavailable
from ledger.store.base import HELD_FOR_SECONDS

SCHEDULER = "scheduler"
_LAPSE_SECONDS = HELD_FOR_SECONDS - 1  # Early, so that a node has let go by the time another can take over.


class Duties:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._renewed_at = 0.0
        self.held: frozenset[str] = frozenset()

    def has(self, duty: str) -> bool:
        return duty in self.held and self._seconds_left > 0

    async def renew(self, wanted: Collection[str]) -> bool:
        """Take those that are free, and say if anything changed. A brief outage of the database changes nothing."""
        before, asked_at = self.held, time.monotonic()
        try:
            async with asyncio.timeout(self._seconds_left if self.held else None):
                self.held, self._renewed_at = await self._ledger.store.hold(wanted), asked_at
        except TimeoutError:
            self.held = frozenset()
        except Unavailable as error:
            complain("Holding locks", error)
            self.held = self.held if self._seconds_left > 0 else frozenset()
        return self.held != before

    @property
    def _seconds_left(self) -> float:
        return self._renewed_at + _LAPSE_SECONDS - time.monotonic()
