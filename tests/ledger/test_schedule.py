"""Schedules against a brute-force model of cron, which looks at the wall clock every minute as the daemon does."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from ledger.cron.schedule import Schedule
from ledger.errors import Invalid

MINUTE = timedelta(minutes=1)
# Among them are a half-hour change, a change at midnight, and the southern hemisphere.
ZONES = ["America/New_York", "Europe/Madrid", "Australia/Lord_Howe", "America/Santiago", "Pacific/Chatham"]
EXPRESSIONS = [
    *(f"30 2 * * {weekday}" for weekday in range(8)),
    *("0 7 * * 1-5", "0 9 * * 5-7", "0 9 13,1 * 5", "0 9 */2 * 0", "0 0 * * *", "30 23 * * *", "45 1 * * *"),
    *("15,45 1-3 * * *", "0 * * * *", "*/20 * * * *", "*/15 2 * * *", "10 */2 * * *"),
]


def values(field, lowest, highest):
    found = set()
    for term in field.split(","):
        span, _, step = term.partition("/")
        first, last = (lowest, highest) if span == "*" else (int(span.split("-")[0]), int(span.split("-")[-1]))
        found |= set(range(first, last + 1, int(step or 1)))
    return found


def model(expression, walls):
    """A job at a fixed time runs for wall times that were skipped, and not again for those that repeat."""
    minute, hour, day, month, weekday = expression.split()
    minutes, hours, days, months = values(minute, 0, 59), values(hour, 0, 23), values(day, 1, 31), values(month, 1, 12)
    weekdays = {number % 7 for number in values(weekday, 0, 7)}

    def matches(wall):
        on_day = (wall.day in days, wall.isoweekday() % 7 in weekdays)
        either = all if "*" in (day[0], weekday[0]) else any
        return wall.minute in minutes and wall.hour in hours and wall.month in months and either(on_day)

    latest = walls[0][1]
    for instant, wall in walls[1:]:
        unseen = [latest + MINUTE * (n + 1) for n in range((wall - latest) // MINUTE)]
        if any(map(matches, [wall] if "*" in (minute[0], hour[0]) else unseen)):
            yield round(instant.timestamp() * 1000)
        latest = max(latest, wall)


def clock_changes(zone):
    days = [datetime(2027, 1, 1, tzinfo=UTC) + timedelta(days=n) for n in range(365)]
    return [
        day
        for day in days
        if day.astimezone(zone).utcoffset() != (day + timedelta(days=1)).astimezone(zone).utcoffset()
    ]


@pytest.mark.parametrize("name", ZONES)
def test_both_clock_changes_and_every_weekday_agree_with_the_model(name):
    zone = ZoneInfo(name)
    assert len(clock_changes(zone)) == 2
    for change in clock_changes(zone):
        instants = [change + MINUTE * n for n in range(-3 * 1440, 5 * 1440)]
        walls = [(instant, instant.astimezone(zone).replace(tzinfo=None)) for instant in instants]
        for expression in EXPRESSIONS:
            expected, schedule = list(model(expression, walls)), Schedule(name, expression)
            *within, beyond = schedule.following(round(instants[0].timestamp() * 1000), len(expected) + 1)
            assert (within, beyond > instants[-1].timestamp() * 1000) == (expected, True), expression
            # A service may also start at any moment in between.
            for instant in instants[3 * 1440 : 4 * 1440 : 17]:
                now = round(instant.timestamp() * 1000) + 1
                if later := [slot for slot in expected if slot > now]:
                    assert schedule.next_after(now) == later[0], (expression, instant)


def test_aliases_names_and_intervals():
    assert Schedule("UTC", "@Daily").following(0, 2) == [86_400_000, 172_800_000]
    assert Schedule("UTC", "0 0 * * SUN").next_after(0) == 3 * 86_400_000
    assert Schedule("UTC", every=1000, start=500).following(2700, 2) == [3500, 4500]
    assert Schedule("UTC", start=500).following(0, 3) == [500]


@pytest.mark.parametrize(
    ("schedule", "reason"),
    [
        (Schedule("UTC", "* * * * * *"), "five fields"),
        (Schedule("UTC", "@reboot"), "five fields"),
        (Schedule("UTC", "61 * * * *"), "bad minute"),
        (Schedule("UTC", "0 0 * * 8"), "bad day-of-week"),
        (Schedule("UTC", "0 0 30 2 *"), "never comes"),
        (Schedule("UTC", every=10), "shortest interval"),
        (Schedule("UTC", start=5), "already passed"),
    ],
)
def test_a_schedule_that_cannot_run_is_refused_with_the_reason(schedule, reason):
    with pytest.raises(Invalid, match=reason):
        schedule.check(now=1000)
