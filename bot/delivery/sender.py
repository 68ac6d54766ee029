"""The one sender. It starts a courier for each address that is due, so a stuck address delays no other."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Protocol

from adapters.contract import Adapter
from bot.delivery.courier import Courier
from bot.delivery.pacing import Pacer, Slot
from bot.loops import complain, wait_for
from ledger import live_cards, outbox, presence
from ledger.addresses import Address
from ledger.database import Ledger
from ledger.timing import SECOND

_LONGEST_PAUSE_SECONDS = 1.0
_IDLE_PAUSE_SECONDS = 30.0


class SendingAccount(Protocol):
    adapter: Adapter
    pacer: Pacer

    @property
    def can_send(self) -> bool: ...


class Sender:
    def __init__(self, ledger: Ledger, accounts: Mapping[tuple[str, str], SendingAccount]) -> None:
        self._ledger = ledger
        self._accounts = accounts
        self._woken = asyncio.Event()
        self._under_way: dict[Address, asyncio.Task[None]] = {}

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        while True:
            self._woken.clear()
            await wait_for(self._woken, await self._dispatch())

    async def finish(self) -> None:
        """Once `run` has stopped, let the sends in flight end, so that a restart has nothing to doubt."""
        if steps := list(self._under_way.values()):
            await asyncio.wait(steps, timeout=self._ledger.rules().timing.send_timeout / SECOND + 1)
            for step in steps:
                step.cancel()
            await asyncio.wait(steps)

    async def _dispatch(self) -> float:
        """Start what is due, and say how long until more may be."""
        results = await self._ledger.read(outbox.results_due)
        cards = await self._ledger.read(live_cards.due)
        due = [(written, at, False) for written, at in results.items()]
        due += [
            (written, at, True)
            for written, at in sorted(cards.items(), key=lambda card: card[1])
            if written not in results
        ]
        pause = _LONGEST_PAUSE_SECONDS if due else _IDLE_PAUSE_SECONDS
        for written, at, is_card in due:
            address = Address.parse(written)
            account = self._accounts.get((address.channel, address.account))
            if address in self._under_way:
                continue
            if account is None:
                if await self._is_unknown(address):
                    reason = f"the settings have no account [{address.channel}.{address.account}]"
                    self._start(address, partial(self._ledger.write, outbox.withdraw, address, reason))
            elif account.can_send:
                wait = max(
                    (at - self._ledger.clock()) / SECOND, account.pacer.seconds_until_free(address, editing=is_card)
                )
                if wait > 0:
                    pause = min(pause, wait)
                    continue
                slot = account.pacer.take(address, editing=is_card)
                courier = Courier(self._ledger, account.adapter, account.pacer, address, slot)
                self._start(address, courier.update_next_card if is_card else courier.send_next_result, slot)
        return pause

    async def _is_unknown(self, address: Address) -> bool:
        # With no account at all for the platform, its tokens are missing, and its notices wait for them.
        if not any(channel == address.channel for channel, _ in self._accounts):
            return False
        # A new account reaches the nodes' settings one at a time.
        return (address.channel, address.account) not in await self._ledger.read(presence.accounts_elsewhere)

    def _start(self, address: Address, step: Callable[[], Awaitable[None]], slot: Slot | None = None) -> None:
        async def run_step() -> None:
            try:
                await step()
            except Exception as error:
                complain(f"Delivery to {address}", error)
                await asyncio.sleep(_LONGEST_PAUSE_SECONDS)
            finally:
                if slot:
                    slot.give_back_if_unspent()
                del self._under_way[address]
                self.wake()

        self._under_way[address] = asyncio.create_task(run_step())
