"""Read a time as people type it: `20m`, `17:00`, `tomorrow 9am`, `2027-03-01 09:00`."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import chain, pairwise
from zoneinfo import ZoneInfo

from ledger.crontab import instants_of
from ledger.errors import Invalid
from ledger.timing import SECOND
from taskbell_client.durations import parse_duration
from taskbell_client.text import one_line

Zone = Callable[[], ZoneInfo]  # Called only for a time that depends on the zone. It may raise `Invalid`.

_MOST_WORDS = 7
_MOST_CHARACTERS = 80
_FORMS = "Write it like 20m, 17:00, tomorrow 9am or 2027-03-01 09:00."
_DELAY = re.compile(r"(?:in |\+)?(?P<delay>(?:(?:\d+(?:\.\d+)? ?|an? )[a-z]+(?: and |,? )?)+)")
_CLOCK = re.compile(
    r"(?<![\w:./-])(?:\d\d?(?:[:.]\d\d){0,2} ?[ap]\.?m\b\.?|\d\d?(?::\d\d){1,2}|noon|midnight)(?![\w:])"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY_OF_MONTH = r"\d\d?(?:st|nd|rd|th)?"
# dateparser finds a date in nearly anything, such as "2" or "may". It is given only what has one meaning.
_DAY = re.compile(
    r"today|tomorrow|\d{4}-\d\d?-\d\d?|in \d+ (?:day|week)s?"
    r"|(?:next |this )?(?P<weekday>(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?)"
    rf"|(?:{_MONTH} {_DAY_OF_MONTH}|{_DAY_OF_MONTH} (?:of )?{_MONTH})(?: \d{{4}})?"
)
# After a time of day, these are surely part of it, unlike "17:00 sun cream".
_SURELY_A_DAY = re.compile(r",? (?:on .*|(?:next |this )?\w+day|tomorrow|[\d-]+)")
_USUAL_HOUR = "09:00"
# Words after a time that would change its meaning, and so must not be taken for the start of a text.
_A_ZONE = re.compile(
    r"(?:(?i:utc|gmt)|[ECMP][SD]T|[CEW]ES?T|[BIJK]ST|A[CEW][SD]T"
    r"|(?:Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific)/[\w/-]+)\b"
)
_A_REPEAT = re.compile(r"(?i)(?:every|each) (?:\w*day|week|month|morning|evening|night|hour|\d)")
_LATER_IN_THE_DAY = re.compile(r"(?i)(?:tonight|(?:this |in the |at )?(?:afternoon|evening|night))\b")


def parse_time(text: str, zone: Zone, now: int) -> int:
    """Return the instant. A time of day or a weekday means the next one, and a day alone means 09:00."""
    instant = _instant(f"{text.strip()}s" if text.strip().isdecimal() else text, zone, now)
    if instant is None:
        raise Invalid(f"“{one_line(text, 40)}” is not a time. {_FORMS}")
    return instant


def parse_option(text: str, zone: Zone, now: int) -> int:
    """As `parse_time`, but programs write this too: all of ISO 8601 is read, and there a date alone is midnight."""
    with suppress(ValueError):
        return _in_zone(datetime.fromisoformat(text.strip()), zone)
    with suppress(ValueError):
        return now + parse_duration(text.strip().removeprefix("+"))
    return parse_time(text, zone, now)


def split_time(text: str, zone: Zone, now: int) -> tuple[int, str]:
    """Read the longest time at the start of a text, and return it with the rest."""
    words = list(re.finditer(r"\S+", text[:_MOST_CHARACTERS]))[:_MOST_WORDS]
    for word in reversed(words):
        if (instant := _instant(text[: word.end()], zone, now)) is not None:
            rest = text[word.end() :].strip()
            # Or "tomorrow at 5" would be taken for 09:00, with a text that starts "at 5".
            if re.match(r"(?i)at \d|\d\d?:\d|\d+ ?[ap]m\b", rest):
                break
            if not word[0].endswith(":"):
                _refuse_qualifier(text[: word.end()].lower(), rest, zone)
            return instant, rest
    raise Invalid(f"“{one_line(text, 40)}” does not start with a time. {_FORMS}")


def _refuse_qualifier(when: str, rest: str, zone: Zone) -> None:
    if _delay(when) is not None:
        return
    clock = _CLOCK.search(when)
    if found := _A_ZONE.match(rest):
        why = f"Times are read in your zone, {zone().key}."
    elif found := _A_REPEAT.match(rest):
        why = "A reminder is posted once."
    elif (found := _LATER_IN_THE_DAY.match(rest)) and (not clock or re.fullmatch(r"(?:0?\d|1[0-2]):\d\d", clock[0])):
        why = "Write the hour like 8:30pm or 20:30."
    else:
        return
    raise Invalid(f"{why} If “{one_line(found[0], 40)}” is part of the text, put a colon after the time.")


def _instant(text: str, zone: Zone, now: int) -> int | None:
    typed = " ".join(text.lower().split()).strip("`,:")
    if len(typed) > _MOST_CHARACTERS:
        return None
    if (delay := _delay(typed)) is not None:
        return now + delay
    moment = _iso(typed) or _wall_time(typed, zone, now)
    return None if moment is None else _in_zone(moment, zone)


def _in_zone(moment: datetime, zone: Zone) -> int:
    if moment.tzinfo:
        return round(moment.timestamp() * SECOND)
    instants, written = instants_of(moment, zone()), f"In {zone().key}, {moment:%Y-%m-%d %H:%M}"
    if not instants:
        raise Invalid(f"{written} is skipped when the clocks go forward.")
    if instants[1:]:
        raise Invalid(f"{written} comes twice, when the clocks go back. Add its offset, as in +01:00.")
    return instants[0]


def _delay(typed: str) -> int | None:
    if not (found := _DELAY.fullmatch(typed)):
        return None
    parts = re.findall(r"(\d+(?:\.\d+)?) ?([a-z]+)", re.sub(r"\ban? ", "1", found["delay"]))
    try:
        units = [parse_duration(f"1{unit}") for _, unit in parts]
    except ValueError:
        return None
    if any(larger <= smaller for larger, smaller in pairwise(units)):  # As in "20m 2 days left".
        return None
    try:
        return parse_duration("".join(chain(*parts)))
    except ValueError:
        raise Invalid(f"“{typed}” is further off than the limit of ten years.") from None


def _iso(typed: str) -> datetime | None:
    if found := re.fullmatch(r"\d{4}-\d\d-\d\d([ t]\d\d:\d\d[\d:.]*(z|[+-][\d:]+)?)?", typed):
        try:
            return datetime.fromisoformat(typed.upper() if found[1] else f"{typed} {_USUAL_HOUR}")
        except ValueError as error:
            raise Invalid(f"“{typed}” is not a time ({error}). {_FORMS}") from None
    return None


def _wall_time(typed: str, zone: Zone, now: int) -> datetime | None:
    clock = _CLOCK.search(typed)
    before, after = (typed[: clock.start()], typed[clock.end() :]) if clock else (typed, "")
    day = " ".join(re.sub(r"^on |\bat $|,", " ", before).split() + re.sub(r"^ on |,", " ", after).split())
    found = _DAY.fullmatch(day)
    if not (found if day else clock) or (after and not _SURELY_A_DAY.fullmatch(after)):
        return None
    present = datetime.fromtimestamp(now / SECOND, UTC).astimezone(zone()).replace(tzinfo=None)
    weekday = found and found["weekday"]
    # From the day before, so that a weekday or a date can be today's.
    is_named = bool(weekday or re.search(_MONTH, day))
    date = _parsed(weekday[:3] if weekday else day or "today", present - timedelta(days=is_named))
    time = _parsed(re.sub(r"(?<=\d)\.(?=\d)", ":", clock[0]) if clock else _USUAL_HOUR, present)
    if date is None or time is None:
        return None
    moment = datetime.combine(date.date(), time.time())
    if clock and clock[0] == "midnight" and day == "today":
        return moment + timedelta(days=1)
    if weekday and (moment <= present or (day.startswith("next") and moment.date() == present.date())):
        return moment + timedelta(weeks=1)
    return moment + timedelta(days=1) if moment <= present and not day else moment


def _parsed(text: str, base: datetime) -> datetime | None:
    import dateparser

    settings = {
        "RELATIVE_BASE": base,
        "PREFER_DATES_FROM": "future",
        "TIMEZONE": "UTC",
        "DATE_ORDER": "YMD" if "-" in text else "DMY",
    }
    with suppress(OverflowError, ValueError):
        moment: datetime | None = dateparser.parse(text, languages=["en"], settings=settings)
        return moment
    return None
