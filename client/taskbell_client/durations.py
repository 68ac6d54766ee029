"""Read and write durations as people do. In code they are milliseconds."""

import re

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
LONGEST = 3650 * DAY
_UNITS = {
    name: size
    for size, names in {
        1: "ms",
        SECOND: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "w week weeks",
    }.items()
    for name in names.split()
}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"
_PART = rf"({_NUMBER})\s*([a-z]+)\s*"


def parse_duration(written: object) -> int:
    """Milliseconds, from `90s`, `1h30m` or `2 days`. A bare number is seconds."""
    text = str(written).strip().lower()
    if re.fullmatch(_NUMBER, text):
        text += "s"
    parts = re.findall(_PART, text)
    if not re.fullmatch(f"(?:{_PART})+", text) or any(unit not in _UNITS for _, unit in parts):
        raise ValueError(f"{written!r} is not a duration. Write it like 90s, 30m, 1h30m or 2d.")
    duration = round(sum(float(count) * _UNITS[unit] for count, unit in parts))
    if duration > LONGEST:
        raise ValueError(f"{written!r} is longer than the limit of ten years.")
    return duration


def spell_duration(duration: int) -> str:
    """Write a duration in its two largest units, such as `2m 5s`."""
    if duration < SECOND:
        return f"0.{max(1, duration // 100)}s"
    units = (("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND))
    parts = []
    for name, size in [unit for unit in units if duration >= unit[1]][:2]:
        count, duration = divmod(duration, size)
        if count:
            parts.append(f"{count}{name}")
    return " ".join(parts)
