"""Name the time zone that this process's local time is in, since a schedule is stored with a name."""

import os
import re
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

_HOUR = 3600
_DAY = 24 * _HOUR


def local_zone_name() -> str | None:
    """Return the zone's name. None if no name gives the same times, as with a POSIX rule in `TZ` or a misspelt zone."""
    written = os.environ.get("TZ", "").removeprefix(":")
    if _zone(written):
        return written
    if written and not (re.match(r"([A-Za-z]{3,}|<.+>)[+-]?\d", written) or Path(written).is_file()):
        return None
    now = int(time.time())
    offsets = {moment: time.localtime(moment).tm_gmtoff for moment in range(now, now + 366 * _DAY, _DAY)}
    # The machine's configured name may be stale, or overridden by TZ. The sign of an Etc/GMT name is reversed.
    for name in (_configured_name(), "UTC", f"Etc/GMT{-offsets[now] // _HOUR:+d}"):
        if (zone := _zone(name)) and all(_offset(zone, moment) == offset for moment, offset in offsets.items()):
            return name
    return None


def _configured_name() -> str:
    from tzlocal import get_localzone_name

    with suppress(KeyError, ValueError, OSError):
        return get_localzone_name() or ""
    return ""


def _zone(name: str) -> ZoneInfo | None:
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name)
    return None


def _offset(zone: ZoneInfo, moment: int) -> float | None:
    offset = datetime.fromtimestamp(moment, zone).utcoffset()
    return None if offset is None else offset.total_seconds()
