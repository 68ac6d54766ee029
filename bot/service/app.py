"""The running service: the one place that wires the ledger, the accounts, delivery and the API together."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

from apscheduler.schedulers.asyncio import AsyncIOScheduler

from adapters.contract import Adapter
from adapters.registry import PLATFORMS
from bot.chat.claim import Claim
from bot.chat.dispatcher import Dispatcher
from bot.delivery.heartbeat import Heartbeat
from bot.delivery.heartbeat_agent import heartbeat_agent_of
from bot.delivery.sender import Sender
from bot.errors import CommandError, SettingsError
from bot.loops import keep_running, run_logged, stop, wait_for
from bot.operations import revocation, views
from bot.runtimes import scheduled_jobs
from bot.service.accounts import CONSOLE_KEY, Accounts
from bot.service.agent_loader import AgentLoader
from bot.service.askers import AskerWatch
from bot.service.clock_jumps import LONGEST_ALARM, bring_forward
from bot.service.launcher import Launcher
from bot.service.leadership import SCHEDULER, Leadership
from bot.service.monitoring import Monitor
from bot.service.scheduler import Scheduler
from bot.service.sweep import sweep as run_sweep
from bot.settings.provider import SettingsProvider
from bot.web.app import Server, create_app, listen
from ledger import nodes
from ledger.addresses import CONSOLE
from ledger.agents import recovery
from ledger.directory import direct_session
from ledger.maintenance import clock_jumps, downtime, people_sync, sweep
from ledger.people import guests, last_routes
from ledger.tasks import leases
from ledger.timing import SECOND, system_clock
from ledger.transaction import Tx

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_HAND_OVER_SECONDS = 3  # Time enough for another node to take the account.


class Service:
    def __init__(self, settings: SettingsProvider, console: Adapter | None = None) -> None:
        self._settings = settings
        self.ledger = settings.open_ledger()
        self._leadership = Leadership(self.ledger)
        is_scheduler = self._is_scheduler = partial(self._leadership.has, SCHEDULER)
        self._claim = Claim(settings, self.ledger)
        dispatcher = Dispatcher(settings, self.ledger, self._claim)
        self._bots = Accounts(settings, self.ledger, dispatcher, self._account_changed, console)
        self._accounts = self._bots.accounts
        self._sender = Sender(self.ledger, self._accounts)
        self._health_changed = asyncio.Event()
        self._scheduler = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})
        self._heartbeat = Heartbeat(
            self.ledger,
            self._scheduler,
            settings.current.heartbeat,
            self._accounts.keys(),
            lambda: heartbeat_agent_of(settings, self.ledger),
            is_scheduler,
        )
        self._agents = AgentLoader(settings, self.ledger)
        self._launcher = Launcher(settings, self.ledger)
        self._due_work = Scheduler(
            settings,
            self.ledger,
            self._scheduler,
            [self._agents.wake, self._launcher.offer_what_is_ready],
            is_scheduler,
        )
        self._synced_people = settings.rules.people
        self._enforced_settings = settings.current
        self._clock_returns = system_clock.returns
        self._url: str | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Start the service. On leaving, its parts stop in the reverse order."""
        async with AsyncExitStack() as stack:
            stack.enter_context(self._settings.folder.served())
            listener = stack.enter_context(listen(self._settings.current.http))
            self._url = _url_of(listener)
            token = self._settings.folder.operator_token()
            self._settings.reload()  # The token is a secret to mask.
            stack.enter_context(self._settings.folder.listening_at(self._url))
            await stack.enter_async_context(self.ledger)
            await self._bots.apply_settings()
            await self._leadership.take_own_name()
            await self.ledger.write(self._join)
            stack.push_async_callback(run_logged, "Closing the ledger", self._leave)
            logger.info("Taskbell is serving %s, with its API at %s", self._settings.folder.path, self._url)
            self._log_missing_setup()

            def keep(what: str, loop: Callable[[], Awaitable[object]], pause: float = 1) -> None:
                stack.push_async_callback(stop, asyncio.create_task(keep_running(what, loop, pause)))

            stack.push_async_callback(self._bots.disconnect)
            await self._renew_locks()
            keep("Holding locks", self._renew_locks, _POLL_SECONDS)
            keep("Handing over accounts", self._bots.hand_over_stuck, _HAND_OVER_SECONDS)
            stack.push_async_callback(self._sender.finish)
            keep("The sender", self._sender.run)
            keep("Watching the ledger", self._follow_changes)
            keep("Checking in", self._stay_checked_in)
            keep("Sharing the time", partial(asyncio.to_thread, system_clock.publish), nodes.CHECK_IN_EVERY / SECOND)
            keep("Watching deadlines", self._end_overdue, _POLL_SECONDS)
            keep("Watching askers", AskerWatch(self.ledger, self._is_scheduler).look)
            keep("Watching the settings", self._follow_settings, _POLL_SECONDS)
            keep("The scheduler", self._due_work.run)
            keep("Watching supervisors", self._launcher.rescue_stalled)
            stack.push_async_callback(run_logged, "Stopping the agents", self._agents.stop)
            keep("The agents", self._agents.run)
            keep("Closing idle agents", self._agents.tidy)
            self._start_scheduler()
            stack.push_async_callback(self._stop_scheduler)
            keep("Watching the clock", self._watch_clock)
            keep("Calling the ping URL", Monitor(self._settings, self.ledger, self._accounts).ping_if_due)
            server = Server(create_app(self._settings, self.ledger, token))
            stack.push_async_callback(_stop_server, server, asyncio.create_task(server.serve([listener])))
            yield

    def _log_missing_setup(self) -> None:
        if not self._accounts:
            variables = [[token.variable for token in each.tokens if token.variable] for each in PLATFORMS.values()]
            logger.warning(
                "No platform is set up, so notices stay queued. Set %s; or pass --console to have them printed here.",
                ", or ".join(" with ".join(names) for names in variables if names),
            )
        elif self._claim.code and self._claim.is_open and self._settings.current.has_chat_account:
            logger.info("There is no owner yet. To become it, send the bot: /tasks claim %s", self._claim.code)

    def _start_scheduler(self) -> None:
        timing = self._settings.rules.timing
        first = datetime.now(UTC) + timedelta(milliseconds=timing.first_sweep)
        self._scheduler.add_job(
            run_logged, "interval", ("The sweep", self._sweep), seconds=timing.sweep_every / SECOND, next_run_time=first
        )
        self._scheduler.start()

    async def _stop_scheduler(self) -> None:
        # It reports each job that it cancels as an error.
        logging.getLogger("apscheduler").setLevel(logging.CRITICAL)
        self._scheduler.shutdown()
        await asyncio.sleep(0)  # The shutdown takes effect on the loop's next turn.

    async def _watch_clock(self) -> None:
        timing = self._settings.rules.timing
        bring_forward(self._scheduler, max(LONGEST_ALARM, timing.wake_merge, timing.first_sweep))
        if (returns := system_clock.returns) != self._clock_returns:
            await self.ledger.write(clock_jumps.follow_clock, was_ahead=True)
            self._clock_returns = returns

    def _account_changed(self) -> None:
        self._health_changed.set()
        self._sender.wake()

    async def _check_in(self, tx: Tx, *, is_starting: bool = False) -> None:
        await guests.refresh(tx)
        health = tuple(account.health for account in self._accounts.values())
        service = nodes.NodeStatus(tx.node, socket.gethostname(), os.getpid(), health, self._settings.digest, self._url)
        await clock_jumps.follow_clock(tx)
        await downtime.check_in(tx, service, is_starting=is_starting)

    async def _renew_locks(self) -> None:
        if await self._leadership.renew([SCHEDULER, *self._bots.wanted]):
            self._account_changed()
        await self._bots.connect(self._leadership.held)

    async def _join(self, tx: Tx) -> None:
        others = [other for other in await views.running_services(tx) if other.node != tx.node]
        if others and all(other.settings_digest != self._settings.digest for other in others):
            raise CommandError(
                f"The node {others[0].node} is serving this database with other people, accounts, jobs or agents. "
                "Give every node the same settings."
            )
        await self._check_in(tx, is_starting=True)
        await people_sync.sync(tx)
        await recovery.end_cut_off(tx, tx.node)
        await self._apply_jobs(tx)
        is_console_only = list(self._accounts) == [CONSOLE_KEY]
        if is_console_only and not await last_routes.last_route(tx, direct_session(tx.people.owner)):
            await last_routes.set_last_route(tx, CONSOLE)

    async def _apply_jobs(self, tx: Tx) -> None:
        await revocation.cancel_what_is_forbidden(tx, self._settings)
        await scheduled_jobs.sync(tx, self._settings)

    async def _leave(self) -> None:
        await self.ledger.write(nodes.check_out)
        await self.ledger.checkpoint(truncate=True)

    async def _stay_checked_in(self) -> None:
        while True:
            await wait_for(self._health_changed, nodes.CHECK_IN_EVERY / SECOND)
            self._health_changed.clear()
            await self.ledger.write(self._check_in)

    async def _follow_changes(self) -> None:
        async for _ in self.ledger.changes():
            self._sender.wake()
            await self._due_work.wake()
            await self._heartbeat.wake_if_asked()

    async def _follow_settings(self) -> None:
        try:
            if await asyncio.to_thread(self._settings.reload_if_changed):
                logger.info("The settings were read again. Only [http], [heartbeat] and database wait for a restart.")
        except SettingsError as error:
            logger.error("%s The earlier settings stay in force.", error)
        if has_new_accounts := await self._bots.apply_settings():
            self._log_missing_setup()
        if (people := self._settings.rules.people) != self._synced_people or has_new_accounts:
            await self.ledger.write(people_sync.sync)
            self._synced_people = people
        if (current := self._settings.current) is not self._enforced_settings:
            await self.ledger.write(self._apply_jobs)
            self._enforced_settings = current

    async def _end_overdue(self) -> None:
        async def end_overdue(tx: Tx) -> int:
            await self._check_in(tx)  # First, so that time in which the machine slept ends no lease.
            return await leases.end_overdue(tx)

        if self._is_scheduler() and await self.ledger.read(leases.count_overdue) > 0:
            await sweep.in_batches(self.ledger, end_overdue)

    async def _sweep(self) -> None:
        async def settle(tx: Tx) -> None:
            await self._check_in(tx)
            await sweep.settle_deliveries(tx)
            for node in await nodes.gone_nodes(tx):
                await recovery.end_cut_off(tx, node)
            await leases.end_on_gone_nodes(tx)

        if self._is_scheduler():
            await self.ledger.write(settle)
            await run_sweep(self._settings, self.ledger)


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


async def _stop_server(server: Server, serving: asyncio.Task[None]) -> None:
    server.should_exit = True
    await serving
