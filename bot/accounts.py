"""The bot accounts: each kept connected by itself, so that one dead platform stops no other."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from enum import StrEnum

from adapters.contract import Adapter, ConnectError, Inbound, Reply, Suggestion
from bot.chat.door import ChatDoor
from bot.delivery.answers import Answers, PacedAdapter
from bot.delivery.pacing import Pacer
from bot.loops import complain
from ledger import chat_moves, presence
from ledger.addresses import Address
from ledger.database import Ledger
from ledger.errors import Unavailable
from ledger.presence import AccountHealth

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 3
_RETRY_WHEN_BROKEN_SECONDS = 300


class State(StrEnum):
    STANDBY = presence.STANDBY
    CONNECTING = "connecting"
    CONNECTED = "connected"
    NOT_RECEIVING = "not_receiving"
    DOWN = "down"
    BROKEN = "broken"


class Account:
    """Runs one adapter, and is its `Host`."""

    def __init__(
        self, channel: str, name: str, adapter: Adapter, door: ChatDoor, ledger: Ledger, changed: Callable[[], None]
    ) -> None:
        self.adapter = adapter
        self.pacer = Pacer(adapter.limits)
        self.health = AccountHealth(channel, name, State.CONNECTING, "")
        self._answers = Answers(self.pacer)
        self._door = door
        self._ledger = ledger
        self._changed = changed
        self._refusals = 0
        self._failing_since: float | None = None

    def has_failed_for(self, seconds: float) -> bool:
        return self._failing_since is not None and time.monotonic() - self._failing_since >= seconds

    @property
    def can_send(self) -> bool:
        return self.health.state in (State.CONNECTED, State.NOT_RECEIVING)

    async def run(self) -> None:
        while True:
            try:
                await self.adapter.run(self)
            except ConnectError as error:
                self._become(State.BROKEN if error.needs_fix else State.DOWN, str(error))
            except Exception as error:
                complain(f"The {self.health.channel} connection", error)
                self._become(State.DOWN, f"it failed with {type(error).__name__}")
            self._refusals = self._refusals + 1 if self.health.state == State.BROKEN else 0
            # One refusal may have come from a proxy, so only a second in a row is believed.
            await asyncio.sleep(_RETRY_WHEN_BROKEN_SECONDS if self._refusals > 1 else _RETRY_SECONDS)

    def stand_by(self, is_standing_by: bool) -> None:
        if is_standing_by or self.health.state == State.STANDBY:
            self._become(State.STANDBY if is_standing_by else State.CONNECTING, "")

    def ready(self, bot_name: str) -> None:
        self._refusals = 0
        self._become(State.CONNECTED, bot_name)

    def trouble(self, reason: str) -> None:
        self._become(State.NOT_RECEIVING, reason)

    async def handle(self, inbound: Inbound) -> Reply | None:
        return await self._door.handle(PacedAdapter(self.adapter, self._answers), inbound)

    def paced(self, place: Address) -> AbstractAsyncContextManager[None]:
        return self._answers.paced(place)

    async def suggest(self, inbound: Inbound) -> Sequence[Suggestion]:
        return await self._door.suggest(inbound)

    async def chat_moved(self, old: Address, new: Address) -> None:
        try:
            await self._ledger.write(chat_moves.record, old, new)
        except Unavailable as error:
            complain("Following a group", error)  # The next send to the old id learns of the move again.

    def _become(self, state: State, detail: str) -> None:
        is_failing = state in (State.NOT_RECEIVING, State.DOWN, State.BROKEN)
        self._failing_since = (self._failing_since or time.monotonic()) if is_failing else None
        health = AccountHealth(self.health.channel, self.health.account, state, self._ledger.rules().scrub(detail))
        if health != self.health:
            self.health = health
            logger.log(logging.WARNING if detail and state is not State.CONNECTED else logging.INFO, "%s", health)
            self._changed()
