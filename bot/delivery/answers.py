"""Apply each chat's rate limits to answers to commands, which do not go through the outbox."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field

from adapters.contract import Adapter, Card, CheckResult, Failure, Host, SendError, Upload
from bot.delivery.rate_limit import RateLimiter
from ledger.addresses import Address

MAX_WAITING_ANSWERS = 20
# Of two answers in a row, the second leaves the sender this long to take the slot for a result.
_HEAD_START_SECONDS = 0.2


@dataclass
class _Chat:
    in_order: asyncio.Lock = field(default_factory=asyncio.Lock)
    waiting: int = 0
    has_answered: bool = False


class AnswerPacer:
    """The answers that wait in one account's chats. Where results wait too, the two take turns."""

    def __init__(self, rate_limiter: RateLimiter) -> None:
        self._rate_limiter = rate_limiter
        self._chats: dict[str, _Chat] = {}

    @asynccontextmanager
    async def paced(self, place: Address, *, uploading: bool = False) -> AsyncIterator[None]:
        """Wait for a slot to send one answer. A chat's answers leave in order, but none waits for an upload."""
        chat = self._chats.setdefault(place.chat, _Chat())
        if chat.waiting >= MAX_WAITING_ANSWERS:
            raise SendError(Failure.PERMANENT, f"{MAX_WAITING_ANSWERS} answers already wait for this chat")
        chat.waiting += 1
        try:
            async with nullcontext() if uploading else chat.in_order:
                await self._wait_for_turn(place, _HEAD_START_SECONDS if chat.has_answered else 0)
                slot, chat.has_answered = self._rate_limiter.take(place, uploading=uploading), True
                try:
                    yield
                finally:
                    slot.spend()
        except SendError as error:
            self._rate_limiter.hold(place, error.retry_after or 0)
            raise
        finally:
            chat.waiting -= 1
            if not chat.waiting:
                del self._chats[place.chat]

    async def _wait_for_turn(self, place: Address, head_start: float) -> None:
        # The sender reads the ledger before it takes a slot, so with no head start an answer always comes first.
        while wait := self._rate_limiter.seconds_until_free(place, answering=True):
            await asyncio.sleep(wait + head_start)
            head_start = 0


class PacedAdapter:
    """An adapter for commands that post by themselves, such as the one that sends a log."""

    def __init__(self, adapter: Adapter, answers: AnswerPacer) -> None:
        self.limits = adapter.limits
        self._adapter = adapter
        self._answers = answers

    async def send(self, address: Address, card: Card, key: str) -> str:
        async with self._answers.paced(address):
            return await self._adapter.send(address, card, key)

    async def edit(self, address: Address, message_id: str, card: Card) -> None:
        async with self._answers.paced(address):
            await self._adapter.edit(address, message_id, card)

    async def upload(self, address: Address, upload: Upload, key: str) -> str:
        async with self._answers.paced(address, uploading=True):
            return await self._adapter.upload(address, upload, key)

    async def run(self, host: Host) -> None:
        await self._adapter.run(host)

    async def find(self, address: Address, key: str, since: int) -> str | None:
        return await self._adapter.find(address, key, since)

    async def check(self) -> Sequence[CheckResult]:
        return await self._adapter.check()
