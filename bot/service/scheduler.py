"""Do whatever has come due. The ledger says what and when; APScheduler only wakes this."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from apscheduler.schedulers.asyncio import AsyncIOScheduler

from bot.loops import run_logged
from bot.runtimes import cron
from bot.service.clock_jumps import LONGEST_ALARM
from bot.settings.provider import SettingsProvider
from ledger import nodes
from ledger.agents import heartbeat as agent_heartbeat
from ledger.checks import timers as check_timers
from ledger.cron import jobs as cron_jobs
from ledger.cron.jobs import CronJob
from ledger.database import Ledger
from ledger.flows import actions
from ledger.maintenance import sweep
from ledger.tasks import attempts
from ledger.timing import SECOND
from ledger.transaction import Tx

_FIRED_AT_ONCE = 16


class Scheduler:
    def __init__(
        self,
        settings: SettingsProvider,
        ledger: Ledger,
        scheduler: AsyncIOScheduler,
        starters: Sequence[Callable[[], Awaitable[None]]],
        is_scheduler: Callable[[], bool],
    ) -> None:
        self._settings = settings
        self._ledger = ledger
        self._scheduler = scheduler
        self._starters = starters
        self._is_scheduler = is_scheduler
        self._woken = asyncio.Event()
        self._alarm_at: int | None = None
        self._firing: dict[str, asyncio.Task[None]] = {}
        self._room_to_fire = asyncio.Semaphore(_FIRED_AT_ONCE)

    async def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        try:
            while True:
                self._woken.clear()
                await self.do_what_is_due()
                self._set_alarm(await self._ledger.read(_next_due_at))
                await self._woken.wait()
        finally:
            for firing in self._firing.values():
                firing.cancel()

    async def do_what_is_due(self) -> None:
        """Do each due thing in a transaction of its own, so that one failure holds up no other."""
        self._firing = {job_id: firing for job_id, firing in self._firing.items() if not firing.done()}
        for job in await self._ledger.read(cron_jobs.due_here, self._is_scheduler()):
            if job.job_id not in self._firing:
                self._firing[job.job_id] = asyncio.create_task(self._fire(job))
        if self._is_scheduler():
            await self._end_waits()
        for start in self._starters:
            await start()

    async def _fire(self, job: CronJob) -> None:
        """Start a cron job's run in the background, since its step file may be slow to read."""
        async with self._room_to_fire:
            await run_logged(f"The cron job {job.name}", partial(cron.fire, self._ledger, self._settings, job))

    async def _end_waits(self) -> None:
        read, write = self._ledger.read, self._ledger.write
        for flow_id in await read(actions.due):
            await run_logged(f"The flow {flow_id}", partial(write, actions.wake, flow_id))
        if await read(_a_check_is_due):
            await run_logged("The checks", partial(sweep.in_batches, self._ledger, check_timers.run_due))
        if (deadline := await read(agent_heartbeat.next_deadline)) and deadline <= self._ledger.clock():
            await write(agent_heartbeat.end_overdue)

    def _set_alarm(self, at: int | None) -> None:
        now = self._ledger.clock()
        if at is None or (at == self._alarm_at and at > now):
            return
        self._alarm_at = at
        # What is due already has either just come due or failed, and must not be tried in a tight loop.
        wait = min(at - now + 1, LONGEST_ALARM) if at > now else SECOND // 4
        run_date = datetime.now(UTC) + timedelta(milliseconds=wait)
        self._scheduler.add_job(self._on_alarm, "date", run_date=run_date, id="alarm", replace_existing=True)

    async def _on_alarm(self) -> None:
        self._alarm_at = None  # It may be early, and must then be set again.
        await self.wake()


async def _a_check_is_due(tx: Tx) -> bool:
    """Whether a check is due. Never before the service has checked in, which allows for time spent asleep."""
    due_at = await check_timers.next_due_at(tx)
    return due_at is not None and due_at <= tx.now and bool(await nodes.checked_in(tx))


async def _next_due_at(tx: Tx) -> int | None:
    times = [
        await next_at(tx)
        for next_at in (
            cron_jobs.next_due_at,
            actions.next_wake_at,
            check_timers.next_due_at,
            attempts.next_retry_at,
            agent_heartbeat.next_deadline,
        )
    ]
    return min(filter(None, times), default=None)
