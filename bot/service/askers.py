"""End the questions of programs and tasks: at their deadlines, or when their askers are gone."""

from collections.abc import Callable

from bot.operations import questions
from ledger.database import Ledger
from ledger.questions import askers
from ledger.timing import SECOND

_LONGEST_GAP = 5 * SECOND


class AskerWatch:
    def __init__(self, ledger: Ledger, is_scheduler: Callable[[], bool]) -> None:
        self._ledger = ledger
        self._is_scheduler = is_scheduler
        self._looked_at = 0

    async def look(self) -> None:
        """Call it every second. After a longer gap, as at a restart, nobody is blamed for not having been heard."""
        if not self._is_scheduler():
            return
        now = self._ledger.clock()
        if abs(now - self._looked_at) > _LONGEST_GAP:
            await self._ledger.write(askers.renew_all)
        if await self._ledger.read(askers.due):
            await self._ledger.write(questions.settle_due)
        self._looked_at = now
