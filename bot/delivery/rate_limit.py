"""Keep sends within a platform's rate limits."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from adapters.contract import PlatformLimits, Rate
from ledger.addresses import Address

# Text does not wait for an upload, so one that is under way counts only for this long, and again when it ends.
_UPLOAD_COUNTS_SECONDS = 0.5


@dataclass(eq=False)
class Slot:
    """One request's place in the allowance. It counts from its end, since it may reach the platform that late."""

    clock: Callable[[], float]
    counts_until: float = float("inf")
    ended_at: float | None = None

    def spend(self) -> None:
        self.ended_at = self.clock()

    def give_back_if_unspent(self) -> None:
        if self.ended_at is None:
            self.ended_at = float("-inf")

    def counts_from(self, now: float) -> float:
        return min(now, self.counts_until) if self.ended_at is None else self.ended_at


class RateLimiter:
    """The allowances of one account. A chat's threads and topics share one."""

    def __init__(self, limits: PlatformLimits, clock: Callable[[], float] = time.monotonic) -> None:
        self._limits = limits
        self._clock = clock
        self._slots: dict[tuple[str, Rate], list[Slot]] = {}
        self._held_until: dict[str, float] = {}

    def seconds_until_free(
        self, address: Address, *, editing: bool = False, uploading: bool = False, answering: bool = False
    ) -> float:
        now = self._clock()
        free_at = self._held_until.get(address.chat, now)
        for scope, rate in self._allowances(address, editing):
            ends = sorted(slot.counts_from(now) for slot in self._slots.get((scope, rate), ()))
            # Live cards and files leave half of each allowance free, so that they never delay a result.
            count = max(1, rate.count // 2) if (editing or uploading) and scope != "edits" else rate.count
            if scope == "account" and not answering:
                count = min(count, rate.count - rate.count // 10)  # So that a backlog delays no answer to a command.
            if len(ends) >= count:
                free_at = max(free_at, ends[-count] + rate.seconds)
            elif scope.startswith("shared"):
                free_at = max(free_at, _spread_out([end for end in ends if end > now - rate.seconds], rate))
        return max(0, free_at - now)

    def take(self, address: Address, *, editing: bool = False, uploading: bool = False) -> Slot:
        self._forget_the_past()
        slot = Slot(self._clock, self._clock() + _UPLOAD_COUNTS_SECONDS) if uploading else Slot(self._clock)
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


def _spread_out(ends: list[float], rate: Rate) -> float:
    """Return when the next slot is free. The last quarter of an allowance is spaced evenly, to keep waits short."""
    left = rate.count - len(ends)
    if left > rate.count // 4:
        return 0
    return ends[-1] + (ends[0] + rate.seconds - ends[-1]) / (left + 1)
