"""When a cron job runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

from ledger import crontab
from ledger.errors import Invalid
from ledger.timing import SECOND, spell_duration


@dataclass(frozen=True)
class Schedule:
    """One of a crontab expression, an interval counted from `start`, or the single instant `start`."""

    tz: str  # Empty if it is not known, which only an expression cannot do without.
    cron: str | None = None
    every: int | None = None
    start: int = 0

    def check(self, now: int) -> None:
        if self.cron is not None:
            crontab.validate(self.cron, self.tz, now)
        elif self.every is not None and self.every < SECOND:
            raise Invalid("The shortest interval is 1s.")
        elif self.next_after(now) is None:
            raise Invalid("That time has already passed.")

    def next_after(self, instant: int) -> int | None:
        if self.cron is not None:
            return crontab.next_after(self.cron, self.tz, instant)
        if self.every:
            return self.start + (max(0, instant - self.start) // self.every + 1) * self.every
        return self.start if self.start > instant else None

    def following(self, instant: int, count: int) -> list[int]:
        return list(islice(self.slots_after(instant), count))

    def slots_after(self, instant: int) -> Iterator[int]:
        while (later := self.next_after(instant)) is not None:
            yield (instant := later)

    def written(self, instant: int) -> str:
        return datetime.fromtimestamp(instant / SECOND, ZoneInfo(self.tz or "UTC")).strftime("%a %Y-%m-%d %H:%M:%S %Z")

    def spoken(self, instant: int, now: int) -> str:
        """Write an instant for a chat, as in `tomorrow at 09:00 CET`."""
        moment, present = (datetime.fromtimestamp(each / SECOND, ZoneInfo(self.tz or "UTC")) for each in (instant, now))
        date = f"on {moment:%a} {moment.day} {moment:%b}" + ("" if moment.year == present.year else f" {moment.year}")
        day = {0: "today", 1: "tomorrow"}.get((moment.date() - present.date()).days, date)
        return f"{day} at {moment:%H:%M %Z}"

    def __str__(self) -> str:
        if self.cron is not None:
            return f"{self.cron} ({self.tz})"
        return f"every {spell_duration(self.every)}" if self.every else f"at {self.written(self.start)}"
