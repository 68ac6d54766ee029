"""What the rows of one run share: its size, a scratch folder, and the two filled ledgers."""

import asyncio
import math
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import history
from benchmarks.rig import Rig, new_rig
from ledger.maintenance.search_upkeep import index_new_tasks

SMALL_LEDGER = 1000
_LARGE_LEDGER = 1_000_000


@dataclass
class Run:
    scale: float
    folder: Path
    stack: AsyncExitStack
    _filled: list[Rig] = field(default_factory=list)

    def sized(self, full: int, least: int = 1) -> int:
        return max(least, round(full * self.scale))

    def rounds(self, full: int) -> int:
        """These shrink more slowly than the sizes, so that a small run still has medians."""
        return max(1, round(full * self.scale**0.5))

    @property
    def large_ledger(self) -> int:
        return self.sized(_LARGE_LEDGER, SMALL_LEDGER)

    async def filled(self) -> list[Rig]:
        """The large ledger and the small one, each with its service running."""
        if not self._filled:
            for tasks in (self.large_ledger, SMALL_LEDGER):
                rig = await self.stack.enter_async_context(new_rig())
                await asyncio.to_thread(history.fill, rig.home.database, tasks)
                async with rig.settings().open_ledger() as ledger:
                    await index_new_tasks(ledger, math.inf)  # Or else the service would be at it while it is timed.
                self._filled.append(rig)
            for rig in self._filled:
                await rig.serve()
        return self._filled
