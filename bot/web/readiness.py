"""Whether this node could take a report now."""

import asyncio
from contextlib import suppress

from ledger import nodes
from ledger.database import Ledger
from ledger.errors import Unavailable

_ANSWER_SECONDS = 2
_PAUSE_SECONDS = 0.25


class Readiness:
    """The readiness probe. Anyone may ask, so concurrent requests share one probe, and probes are spaced out."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._probe: asyncio.Task[bool] | None = None
        self._next_probe_at = 0.0

    async def check(self) -> bool:
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(self._can_write())
        probe = self._probe
        await asyncio.wait([probe], timeout=_ANSWER_SECONDS)
        return probe.done() and probe.result()

    async def _can_write(self) -> bool:
        """Try a write, which fails if the database is unreachable, locked, full, or newer than the service."""
        loop = asyncio.get_running_loop()
        await asyncio.sleep(self._next_probe_at - loop.time())
        self._next_probe_at = loop.time() + _PAUSE_SECONDS
        with suppress(Unavailable):
            await self._ledger.write_first(nodes.try_writing)
            return True
        return False
