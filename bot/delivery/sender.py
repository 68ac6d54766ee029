"""The one sender. It starts a send for each lane that is due, so a stuck address or file delays no other."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Protocol

from adapters.contract import Adapter
from bot.delivery.rate_limit import RateLimiter, Slot
from bot.delivery.send_attempt import SendAttempt
from bot.loops import log_failure, wait_for
from ledger import nodes
from ledger.addresses import Address
from ledger.database import Ledger
from ledger.delivery import clock_jumps, live_cards, outbox, question_copies
from ledger.timing import SECOND
from ledger.transaction import Tx

MAX_UPLOADS_AT_ONCE = 16  # For one account. Each has a temporary copy on disk.
_LONGEST_PAUSE_SECONDS = 1.0
_IDLE_PAUSE_SECONDS = 5.0
_CHECK_CLOCK_SECONDS = 2.0


class SendingAccount(Protocol):
    adapter: Adapter
    rate_limiter: RateLimiter

    @property
    def can_send(self) -> bool: ...

    def record_send(self, lane: Hashable, what: str, failure: str | None) -> None: ...

    def forget_failures_except(self, lanes: Collection[Hashable]) -> None: ...


class _Work(IntEnum):
    TEXT = 1
    SETTLED_QUESTION = 2
    LIVE_CARD = 3
    FILE = 4


@dataclass(frozen=True)
class _Lane:
    """A sequence of sends made one at a time: an address's text and edits, or one sender's files for that address."""

    address: Address
    files_of: str | None = None


class Sender:
    def __init__(self, ledger: Ledger, accounts: Mapping[tuple[str, str], SendingAccount]) -> None:
        self._ledger = ledger
        self._accounts = accounts
        self._woken = asyncio.Event()
        self._under_way: dict[_Lane, asyncio.Task[None]] = {}
        self._last_turn: dict[_Lane, float] = {}
        self._clock_checked_at = float("-inf")

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        while True:
            self._woken.clear()
            await self._follow_the_clock()
            await wait_for(self._woken, await self._dispatch())

    async def finish(self) -> None:
        """Wait for the sends in flight after `run` has stopped, so that none is in doubt after a restart."""
        if steps := list(self._under_way.values()):
            await asyncio.wait(steps, timeout=self._ledger.rules().timing.send_timeout / SECOND + 1)
            for step in steps:
                step.cancel()
            await asyncio.wait(steps)

    async def _follow_the_clock(self) -> None:
        if time.monotonic() - self._clock_checked_at >= _CHECK_CLOCK_SECONDS:
            self._clock_checked_at = time.monotonic()
            if await self._ledger.read(clock_jumps.is_needed):
                await self._ledger.write(clock_jumps.rewind)

    async def _dispatch(self) -> float:
        """Start what is due, and return how long until more may be."""
        due = await self._ledger.read(_due)
        self._last_turn = {lane: self._last_turn.get(lane, 0) for lane in due}
        for each in self._accounts.values():
            each.forget_failures_except(due)
        pause = _LONGEST_PAUSE_SECONDS if due else _IDLE_PAUSE_SECONDS
        with_text = {lane.address for lane, (work, _) in due.items() if work is _Work.TEXT}
        # Text goes first, and then settled questions. Among the rest, the lane that has waited longest has its turn.
        for lane in sorted(due, key=lambda lane: (min(due[lane][0], _Work.LIVE_CARD), self._last_turn[lane])):
            address, (work, at) = lane.address, due[lane]
            account = self._accounts.get((address.channel, address.account))
            if lane in self._under_way:
                continue
            if account is None:
                if await self._is_unknown(address):
                    reason = f"the settings have no account [{address.channel}.{address.account}]"
                    self._start(lane, partial(self._ledger.write, outbox.withdraw, address, reason))
            elif account.can_send and (work is not _Work.FILE or self._may_upload(address, with_text)):
                is_editing = work is _Work.SETTLED_QUESTION or (work is _Work.LIVE_CARD and at != live_cards.AT_ONCE)
                use = {"editing": is_editing, "uploading": work is _Work.FILE}
                wait = max(
                    (at - self._ledger.clock()) / SECOND, account.rate_limiter.seconds_until_free(address, **use)
                )
                if wait > 0:
                    pause = min(pause, wait)
                    continue
                slot = account.rate_limiter.take(address, **use)
                self._start(lane, partial(self._take_step, account, lane, work, slot), slot)
        return pause

    def _may_upload(self, address: Address, with_text: Collection[Address]) -> bool:
        uploads = [
            lane
            for lane in self._under_way
            if lane.files_of is not None
            and (lane.address.channel, lane.address.account) == (address.channel, address.account)
        ]
        return address not in with_text and len(uploads) < MAX_UPLOADS_AT_ONCE

    async def _take_step(self, account: SendingAccount, lane: _Lane, work: _Work, slot: Slot) -> None:
        report = partial(account.record_send, lane, "Uploads" if work is _Work.FILE else "Sends")
        send_attempt = SendAttempt(self._ledger, account.adapter, account.rate_limiter, lane.address, slot, report)
        if lane.files_of is not None:
            await send_attempt.send_next_file(lane.files_of)
        elif work is _Work.SETTLED_QUESTION:
            await send_attempt.update_next_question()
        elif work is _Work.LIVE_CARD:
            await send_attempt.update_next_card()
        else:
            await send_attempt.send_next_result()

    async def _is_unknown(self, address: Address) -> bool:
        # With no account at all for the platform, its tokens are missing, and its notices wait for them.
        if not any(channel == address.channel for channel, _ in self._accounts):
            return False
        # A new account reaches the nodes' settings one at a time.
        return (address.channel, address.account) not in await self._ledger.read(nodes.accounts_elsewhere)

    def _start(self, lane: _Lane, step: Callable[[], Awaitable[None]], slot: Slot | None = None) -> None:
        async def run_step() -> None:
            try:
                await step()
            except Exception as error:
                log_failure(f"Delivery to {lane.address}", error)
                await asyncio.sleep(_LONGEST_PAUSE_SECONDS)
            finally:
                if slot:
                    slot.give_back_if_unspent()
                del self._under_way[lane]
                self.wake()

        self._last_turn[lane] = time.monotonic()
        self._under_way[lane] = asyncio.create_task(run_step())


async def _due(tx: Tx) -> dict[_Lane, tuple[_Work, int]]:
    """Return the next work of each lane that has any, with its earliest time."""
    cards, questions = await live_cards.due(tx), await question_copies.due(tx)
    work = {written: (_Work.LIVE_CARD, at) for written, at in cards.items()}
    work |= {
        written: (_Work.SETTLED_QUESTION, at)
        for written, at in questions.items()
        if at <= max(tx.now, cards.get(written, at))
    }
    work |= {written: (_Work.TEXT, at) for written, at in (await outbox.results_due(tx)).items()}
    return {_Lane(Address.parse(written)): next_work for written, next_work in work.items()} | {
        _Lane(Address.parse(written), sender): (_Work.FILE, at)
        for (written, sender), at in (await outbox.files_due(tx)).items()
    }
