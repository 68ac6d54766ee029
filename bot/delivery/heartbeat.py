"""Decide when sessions' queues are emptied: on a periodic tick, and at once when an event asks for it."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial

from apscheduler.schedulers.asyncio import AsyncIOScheduler

from bot.loops import run_logged
from bot.settings.model import HeartbeatSettings
from ledger.agents import heartbeat as agent_heartbeat
from ledger.agents.heartbeat import HeartbeatAgent
from ledger.database import Ledger
from ledger.delivery import system_events
from ledger.delivery.routing import Accounts
from ledger.timing import SECOND

_WAKE = "heartbeat wake"


class Heartbeat:
    def __init__(
        self,
        ledger: Ledger,
        scheduler: AsyncIOScheduler,
        settings: HeartbeatSettings,
        accounts: Accounts,
        heartbeat_agent: Callable[[], HeartbeatAgent | None] = lambda: None,
        is_scheduler: Callable[[], bool] = lambda: True,
    ) -> None:
        self._ledger = ledger
        self._scheduler = scheduler
        self._settings = settings
        self._accounts = accounts
        self._heartbeat_agent = heartbeat_agent
        self._is_scheduler = is_scheduler
        if settings.every:
            scheduler.add_job(run_logged, "interval", ("The heartbeat", self.tick), seconds=settings.every / SECOND)

    async def tick(self) -> None:
        if not self._is_scheduler():
            return
        hours = self._settings.active_hours
        if hours is None or hours.include(datetime.fromtimestamp(self._ledger.clock() / SECOND, self._settings.tz)):
            heartbeat_agent = self._heartbeat_agent()
            if heartbeat_agent:
                await self._ledger.write(agent_heartbeat.allow_unprompted)
            await self._beat(woken_only=False)
            if heartbeat_agent:
                await self._ledger.write(agent_heartbeat.check_list, heartbeat_agent, self._accounts)

    async def wake_if_asked(self) -> None:
        """Run a heartbeat if one was asked for. Wakes close together are merged; one during a beat gets the next."""
        if self._scheduler.get_job(_WAKE) or not self._is_scheduler():
            return
        if not await self._ledger.read(system_events.sessions_with_events, woken_only=True):
            return
        self._scheduler.add_job(
            run_logged,
            "date",
            ("The heartbeat", partial(self._beat, woken_only=True)),
            run_date=datetime.now(UTC) + timedelta(milliseconds=self._ledger.rules().timing.wake_merge),
            id=_WAKE,
            replace_existing=True,
            max_instances=2,
        )

    async def _beat(self, *, woken_only: bool) -> None:
        for session_key in await self._ledger.read(system_events.sessions_with_events, woken_only=woken_only):
            await self._ledger.write(system_events.beat, session_key, self._accounts, self._heartbeat_agent())
