"""What only one node at a time may do: keep a bot account connected, or be the scheduler.

No result's safety rests on these locks, since a frozen node can always wake up believing that it still has one. They
keep nodes out of each other's way, and the ledger's transactions do the rest.
"""

import asyncio
import time
from collections.abc import Collection

from bot.errors import CommandError
from bot.loops import log_failure
from ledger.database import HELD_FOR_SECONDS, Ledger
from ledger.errors import Unavailable

SCHEDULER = "scheduler"
_LAPSE_SECONDS = HELD_FOR_SECONDS - 1  # Early, so that a node has let go by the time another can take over.
_WAIT_FOR_NAME_SECONDS = HELD_FOR_SECONDS + 2  # This node's last run may have left its lock to expire.


class Leadership:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._node = ledger.rules().node
        self._own_name = f"node {self._node}"
        self._renewed_at = 0.0
        self.held: frozenset[str] = frozenset()

    async def take_own_name(self) -> None:
        """Lock this node's name. Two nodes of one name would each recover the other's sends and agents as crashed."""
        deadline = time.monotonic() + _WAIT_FOR_NAME_SECONDS
        while not await self._ledger.hold([self._own_name]):
            if time.monotonic() > deadline:
                raise CommandError(
                    f"Another machine is serving this database as the node {self._node}. "
                    "Give each machine or container a host name of its own."
                )
            await asyncio.sleep(0.5)

    def has(self, role: str) -> bool:
        return role in self.held and self._seconds_left > 0

    async def renew(self, wanted: Collection[str]) -> bool:
        """Renew our locks, take the free ones, and return whether anything changed. A brief outage changes nothing."""
        before, asked_at = self.held, time.monotonic()
        try:
            async with asyncio.timeout(self._seconds_left if self.held else None):
                self.held, self._renewed_at = await self._ledger.hold([self._own_name, *wanted]), asked_at
        except TimeoutError:
            self.held = frozenset()
        except Unavailable as error:
            log_failure("Holding locks", error)
            self.held = self.held if self._seconds_left > 0 else frozenset()
        return self.held != before

    @property
    def _seconds_left(self) -> float:
        return self._renewed_at + _LAPSE_SECONDS - time.monotonic()
