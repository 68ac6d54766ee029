"""Keep within a platform's rate limits before it has to complain."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from adapters.contract import Limits, Rate
from ledger.addresses import Address


@dataclass(eq=False)
class Slot:
    """One request's place in the allowance. It counts from its end, since it may reach the platform that late."""

    clock: Callable[[], float]
    ended_at: float | None = None

    def spend(self) -> None:
        self.ended_at = self.clock()

    def give_back_if_unspent(self) -> None:
        if self.ended_at is None:
            self.ended_at = float("-inf")


class Pacer:
    """The allowances of one account. A chat's threads and topics share one."""

    def __init__(self, limits: Limits, clock: Callable[[], float] = time.monotonic) -> None:
        self._limits = limits
        self._clock = clock
        self._slots: dict[tuple[str, Rate], list[Slot]] = {}
        self._held_until: dict[str, float] = {}

    def seconds_until_free(self, address: Address, *, editing: bool = False) -> float:
        now = self._clock()
        free_at = self._held_until.get(address.chat, now)
        for scope, rate in self._allowances(address, editing):
            ends = sorted(
                now if slot.ended_at is None else slot.ended_at for slot in self._slots.get((scope, rate), ())
            )
            # Live cards leave half of each allowance, so that a result never waits for progress to be paid off.
            count = max(1, rate.count // 2) if editing and scope != "edits" else rate.count
            if len(ends) >= count:
                free_at = max(free_at, ends[-count] + rate.seconds)
        return max(0, free_at - now)

    def take(self, address: Address, *, editing: bool = False) -> Slot:
        self._forget_the_past()
        slot = Slot(self._clock)
        for allowance in self._allowances(address, editing):
            self._slots.setdefault(allowance, []).append(slot)
        return slot

    def hold(self, address: Address, seconds: float) -> None:
        self._held_until[address.chat] = max(self._held_until.get(address.chat, 0), self._clock() + seconds)

    def _allowances(self, address: Address, editing: bool) -> Iterator[tuple[str, Rate]]:
        limits = self._limits
        yield from ((address.chat, rate) for rate in limits.per_chat)
        yield from (("shared " + address.chat, rate) for rate in limits.per_shared_chat if not address.is_direct)
        yield from (("account", rate) for rate in limits.per_account)
        yield from (("edits", rate) for rate in limits.edits_per_account if editing)

    def _forget_the_past(self) -> None:
        now = self._clock()
        self._held_until = {chat: until for chat, until in self._held_until.items() if until > now}
        self._slots = {
            (scope, rate): recent
            for (scope, rate), slots in self._slots.items()
            if (recent := [slot for slot in slots if slot.ended_at is None or slot.ended_at > now - rate.seconds])
        }
