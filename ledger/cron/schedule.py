"""When a cron job runs. An expression means what it means to crontab, clock changes included."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from ledger.errors import Invalid
from ledger.timing import SECOND, spell_duration

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Schedule:
    """One of a crontab expression, an interval counted from `start`, or the single instant `start`."""

    tz: str  # Empty if it is not known, which only an expression cannot do without.
    cron: str | None = None
    every: int | None = None
    start: int = 0

    def check(self, now: int) -> None:
        if self.cron is not None and len(self._fields) != 5:
            raise Invalid(
                f"{self.cron!r} is not a cron expression: it needs five fields, minute hour day month weekday."
            )
        if self.every is not None and self.every < SECOND:
            raise Invalid("The shortest interval is 1s.")
        try:
            first = self.next_after(now)
        except CronSimError as error:
            never = ", or a date that never comes" if "day-of-month" in str(error) else ""
            raise Invalid(
                f"{self.cron!r} is not a cron expression: {str(error).lower()}{never}. The fields are minute 0-59, "
                "hour 0-23, day 1-31, month 1-12 and weekday 0-7, and a range runs upwards, as in 1-7."
            ) from None
        if first is None:
            raise Invalid(
                f"{self.cron!r} names a date that never comes." if self.cron else "That time has already passed."
            )

    def next_after(self, instant: int) -> int | None:
        if self.cron is not None:
            return self._next_by_crontab(instant)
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

    def __str__(self) -> str:
        if self.cron is not None:
            return f"{self.cron} ({self.tz})"
        return f"every {spell_duration(self.every)}" if self.every else f"at {self.written(self.start)}"

    @property
    def _fields(self) -> list[str]:
        expression = (self.cron or "").strip()
        return _ALIASES.get(expression.lower(), expression).split()

    def _next_by_crontab(self, instant: int) -> int | None:
        """Return the next instant of a crontab expression. cronsim gives wall times, which are converted here."""
        zone, after = ZoneInfo(self.tz), datetime.fromtimestamp(instant // SECOND, UTC)
        follows_the_clock = any(field.startswith("*") for field in self._fields[:2])
        # Before clocks go back, wall times that have just passed are about to come again.
        offset = min((after + timedelta(days=days)).astimezone(zone).utcoffset() or timedelta() for days in (0, 1))
        best = None
        for wall in CronSim(" ".join(self._fields), (after + offset).replace(tzinfo=None)):
            instants = instants_of(wall, zone)
            # A job at a fixed time runs once in a repeated hour, and straight after a skipped one.
            while not (follows_the_clock or instants):
                wall += timedelta(minutes=1)
                instants = instants_of(wall, zone)
            for candidate in instants if follows_the_clock else instants[:1]:
                if candidate > instant and (best is None or candidate < best):
                    best = candidate
            if instants and instants[0] > instant:
                break
        return best


def instants_of(wall: datetime, zone: ZoneInfo) -> list[int]:
    """Return the instants of a wall time: none if the clocks skip it, and two if they repeat it."""
    stamps = {wall.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)}
    return sorted(
        round(stamp * SECOND) for stamp in stamps if datetime.fromtimestamp(stamp, zone).replace(tzinfo=None) == wall
    )
