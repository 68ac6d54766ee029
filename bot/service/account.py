"""Keep one bot account connected, and track its health. One account's failure stops no other."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from adapters.contract import Adapter, ConnectError, Inbound, Reply, Suggestion
from bot.chat.dispatcher import Dispatcher
from bot.delivery.answers import AnswerPacer, PacedAdapter
from bot.delivery.rate_limit import RateLimiter
from bot.loops import log_failure
from ledger.addresses import Address
from ledger.database import Ledger
from ledger.errors import Unavailable
from ledger.maintenance import move_chat
from ledger.nodes import AccountHealth, AccountState
from ledger.timing import SECOND
from taskbell_client.text import one_line

logger = logging.getLogger(__name__)

_REASON_WIDTH = 200
_RETRY_SECONDS = 3
_RETRY_WHEN_BROKEN_SECONDS = 300


@dataclass(frozen=True)
class _SendFailure:
    what: str
    since: int
    reason: str

    def __str__(self) -> str:
        since = datetime.fromtimestamp(self.since / SECOND, UTC)
        return f"{self.what} have failed since {since:%Y-%m-%d %H:%M:%S} UTC: {self.reason}"


class Account:
    """Runs one adapter, and is its `Host`."""

    def __init__(
        self,
        channel: str,
        name: str,
        adapter: Adapter,
        dispatcher: Dispatcher,
        ledger: Ledger,
        changed: Callable[[], None],
    ) -> None:
        self.adapter = adapter
        self.rate_limiter = RateLimiter(adapter.limits)
        self.health = AccountHealth(channel, name, AccountState.CONNECTING, "")
        self._answers = AnswerPacer(self.rate_limiter)
        self._dispatcher = dispatcher
        self._ledger = ledger
        self._changed = changed
        self._refusals = 0
        self._failing_since: float | None = None
        self._connection = self.health
        self._send_failures: dict[Hashable, _SendFailure] = {}

    def has_failed_for(self, seconds: float) -> bool:
        return self._failing_since is not None and time.monotonic() - self._failing_since >= seconds

    @property
    def can_send(self) -> bool:
        return self.health.state in (AccountState.CONNECTED, AccountState.SENDS_FAILING, AccountState.NOT_RECEIVING)

    def record_send(self, lane: Hashable, what: str, failure: str | None) -> None:
        """Record a send's outcome. A lane is failing until one of its own sends works, whatever other chats do."""
        if failure:
            now, earlier = self._ledger.clock(), self._send_failures.get(lane)
            reason = one_line(self._ledger.rules().scrub(failure), _REASON_WIDTH)
            self._send_failures[lane] = _SendFailure(what, min(earlier.since, now) if earlier else now, reason)
            self._publish_health()
        elif self._send_failures.pop(lane, None):
            self._publish_health()

    def forget_failures_except(self, lanes: Collection[Hashable]) -> None:
        """Forget the failures of lanes that have nothing left to send."""
        for lane in [lane for lane in self._send_failures if lane not in lanes]:
            self.record_send(lane, "", None)

    async def run(self) -> None:
        while True:
            try:
                await self.adapter.run(self)
            except ConnectError as error:
                self._set_state(AccountState.BROKEN if error.needs_fix else AccountState.DOWN, str(error))
            except Exception as error:
                log_failure(f"The {self.health.channel} connection", error)
                self._set_state(AccountState.DOWN, f"it failed with {type(error).__name__}")
            self._refusals = self._refusals + 1 if self.health.state == AccountState.BROKEN else 0
            # One refusal may have come from a proxy, so the long pause starts only after a second.
            await asyncio.sleep(_RETRY_WHEN_BROKEN_SECONDS if self._refusals > 1 else _RETRY_SECONDS)

    def stand_by(self, is_standing_by: bool) -> None:
        if is_standing_by or self.health.state == AccountState.STANDBY:
            self._set_state(AccountState.STANDBY if is_standing_by else AccountState.CONNECTING, "")

    def ready(self, bot_name: str) -> None:
        self._refusals = 0
        self._set_state(AccountState.CONNECTED, bot_name)

    def trouble(self, reason: str) -> None:
        self._set_state(AccountState.NOT_RECEIVING, reason)

    async def handle(self, inbound: Inbound) -> Reply | None:
        return await self._dispatcher.handle(PacedAdapter(self.adapter, self._answers), inbound)

    def paced(self, place: Address) -> AbstractAsyncContextManager[None]:
        return self._answers.paced(place)

    async def suggest(self, inbound: Inbound) -> Sequence[Suggestion]:
        return await self._dispatcher.suggest(inbound)

    async def chat_moved(self, old: Address, new: Address) -> None:
        try:
            await self._ledger.write(move_chat.record, old, new)
        except Unavailable as error:
            log_failure("Following a group", error)  # The next send to the old id learns of the move again.

    def _set_state(self, state: AccountState, detail: str) -> None:
        is_failing = state in (AccountState.NOT_RECEIVING, AccountState.DOWN, AccountState.BROKEN)
        self._failing_since = (self._failing_since or time.monotonic()) if is_failing else None
        self._connection = replace(self._connection, state=state, detail=self._ledger.rules().scrub(detail))
        if state is AccountState.STANDBY:
            self._send_failures.clear()
        self._publish_health()

    def _publish_health(self) -> None:
        health = self._connection
        if failure := min(self._send_failures.values(), key=lambda each: each.since, default=None):
            health = replace(health, failing_since=failure.since, failure=failure.reason)
            if health.state == AccountState.CONNECTED:
                health = replace(health, state=AccountState.SENDS_FAILING, detail=str(failure))
            elif health.detail:
                health = replace(health, detail=f"{health.detail.rstrip('.')}. {failure}")
        if health != self.health:
            self.health = health
            is_trouble = health.detail and health.state != AccountState.CONNECTED
            logger.log(logging.WARNING if is_trouble else logging.INFO, "%s", health)
            self._changed()
