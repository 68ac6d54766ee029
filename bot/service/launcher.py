"""Give each command that is ready to start a supervisor, and end the attempts whose supervisors have gone."""

import asyncio
import logging
import os
import signal
import subprocess
import time
from contextlib import suppress

from bot.runtimes.jobs import localised
from bot.settings.provider import SettingsProvider
from bot.supervisor import offer, spool_recovery
from ledger.database import Ledger
from ledger.errors import LedgerError
from ledger.flows import records as flows
from ledger.tasks import attempts, creation, leases, lookup
from ledger.tasks import records as tasks
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import Status
from ledger.transaction import Tx
from taskbell_client.reporter import MUST_STOP
from taskbell_client.runner import orphans
from taskbell_client.runner.spool_recovery import lost_attempt

logger = logging.getLogger(__name__)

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
            launch = attempt.command
            if launch and key not in self._offered and await self._ledger.write(attempts.offer, attempt.task_id):
                plan = None if launch.job else await self._ledger.read(flows.plan_of_step, attempt.task_id)
                job = self._settings.current.jobs.get((plan.job if plan else launch.job) or "")
                process = await asyncio.to_thread(
                    offer.start_supervisor, self._settings, *key, localised(self._settings, launch), job, plan
                )
                self._offered[key] = process, time.monotonic()

    async def rescue_stalled(self) -> None:
        await asyncio.to_thread(spool_recovery.flush, self._settings)
        await self._wake_those_that_must_stop()
        for task, number in await self._ledger.read(attempts.stalled):
            all_stopped = await asyncio.to_thread(
                orphans.stop, orphans.marks(task.task_id, number), self._settings.rules.timing.kill_after
            )
            outcome = Outcome(Status.LOST, error=lost_attempt("stopped answering", all_stopped)["error"])
            await self._ledger.write(_end_attempt, task.task_id, number, outcome)

    async def _wake_those_that_must_stop(self) -> None:
        """Resume the suspended supervisors whose tasks must stop. One that was sent STOP cannot hear of a cancel."""
        for key, pid in (await asyncio.to_thread(spool_recovery.suspended_supervisors, self._settings)).items():
            with suppress(LedgerError, OSError):
                if await self._ledger.read(_must_stop, key):
                    os.kill(pid, signal.SIGCONT)


async def _must_stop(tx: Tx, key: str) -> bool:
    return (await creation.continuation(tx, await lookup.find(tx, key))).status in MUST_STOP


async def _end_attempt(tx: Tx, task_id: str, number: int, outcome: Outcome) -> None:
    await leases.end_attempt(tx, await tasks.get(tx, task_id), number, outcome)
