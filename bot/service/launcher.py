"""Give each command that is ready to start a supervisor, and see to the attempts whose supervisors have gone."""

import asyncio
import logging
import subprocess
import time
from contextlib import suppress

import psutil

from bot.settings.provider import SettingsProvider
from bot.supervisor import detached, orphans, spool_recovery
from bot.supervisor.supervisor import MUST_STOP
from ledger.database import Ledger
from ledger.errors import LedgerError
from ledger.tasks import attempts, creation, leases, lookup
from ledger.tasks import records as tasks
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import Status
from ledger.transaction import Tx

logger = logging.getLogger(__name__)

_SUPERVISOR = "bot.supervisor.attempt"
_OFFER_AGAIN_SECONDS = 2


class Launcher:
    def __init__(self, settings: SettingsProvider, ledger: Ledger) -> None:
        self._settings = settings
        self._ledger = ledger
        # Only to spare needless processes: the claim in the ledger is what makes an attempt start once.
        self._offered: dict[tuple[str, int], tuple[subprocess.Popen[bytes], float]] = {}

    async def offer_what_is_ready(self) -> None:
        for key, (process, offered_at) in list(self._offered.items()):
            if process.poll() is not None and time.monotonic() - offered_at > _OFFER_AGAIN_SECONDS:
                del self._offered[key]
                if process.returncode:
                    logger.warning("The supervisor of task %s ended with code %s.", key[0], process.returncode)
        for attempt in await self._ledger.read(attempts.ready):
            key = attempt.task_id, attempt.number + 1
            is_new = attempt.command and key not in self._offered
            if is_new and await self._ledger.write(attempts.offer, attempt.task_id):
                settings = self._settings
                process = await asyncio.to_thread(
                    detached.start, _SUPERVISOR, settings.folder, settings.text, orphans.marks(*key)
                )
                self._offered[key] = process, time.monotonic()

    async def rescue_stalled(self) -> None:
        await asyncio.to_thread(spool_recovery.flush, self._settings, local_only=True)
        await self._wake_those_that_must_stop()
        for task, number in await self._ledger.read(attempts.stalled):
            all_stopped = await asyncio.to_thread(
                orphans.stop, orphans.marks(task.task_id, number), self._settings.rules.timing.kill_after
            )
            outcome = Outcome(Status.LOST, error=spool_recovery.lost_attempt("stopped answering", all_stopped)["error"])
            await self._ledger.write(_end_attempt, task.task_id, number, outcome)

    async def _wake_those_that_must_stop(self) -> None:
        """A supervisor that was sent STOP could make no arrangement to hear of a cancel."""
        for key, process in (await asyncio.to_thread(spool_recovery.suspended_supervisors, self._settings)).items():
            with suppress(LedgerError, psutil.Error):
                if await self._ledger.read(_must_stop, key):
                    process.resume()


async def _must_stop(tx: Tx, key: str) -> bool:
    return (await creation.continuation(tx, await lookup.find(tx, key))).status in MUST_STOP


async def _end_attempt(tx: Tx, task_id: str, number: int, outcome: Outcome) -> None:
    await leases.end_attempt(tx, await tasks.get(tx, task_id), number, outcome)
