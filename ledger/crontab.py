"""Read crontab expressions. One means what it means to crontab, clock changes included."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from ledger.errors import Invalid
from ledger.timing import SECOND

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def validate(expression: str, tz: str, now: int) -> None:
    if len(_fields(expression)) != 5:
        raise Invalid(f"{expression!r} is not a cron expression: it needs five fields, minute hour day month weekday.")
    try:
        first = next_after(expression, tz, now)
    except CronSimError as error:
        never = ", or a date that never comes" if "day-of-month" in str(error) else ""
        raise Invalid(
            f"{expression!r} is not a cron expression: {str(error).lower()}{never}. The fields are minute 0-59, "
            "hour 0-23, day 1-31, month 1-12 and weekday 0-7, and a range runs upwards, as in 1-7."
        ) from None
    if first is None:
        raise Invalid(f"{expression!r} names a date that never comes.")


def next_after(expression: str, tz: str, instant: int) -> int | None:
    """Return the next instant of an expression. cronsim gives wall times, which are converted here."""
    fields, zone, after = _fields(expression), ZoneInfo(tz), datetime.fromtimestamp(instant // SECOND, UTC)
    follows_the_clock = any(field.startswith("*") for field in fields[:2])
    # Before clocks go back, wall times that have just passed are about to come again.
    offset = min((after + timedelta(days=days)).astimezone(zone).utcoffset() or timedelta() for days in (0, 1))
    best = None
    for wall in CronSim(" ".join(fields), (after + offset).replace(tzinfo=None)):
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


def _fields(expression: str) -> list[str]:
    return _ALIASES.get(expression.strip().lower(), expression).split()
