"""Read what `taskbell cron add` and `edit` are given."""

import os
import re
from dataclasses import replace
from itertools import dropwhile, islice, takewhile
from pathlib import Path
from zoneinfo import ZoneInfo

from bot.cli import common
from bot.local_zone import local_zone_name
from bot.runtimes.times import parse_option
from bot.settings.tables import parse_zone
from ledger.cron.jobs import CronJob, Payload, PayloadKind
from ledger.cron.schedule import Schedule
from ledger.errors import Invalid
from taskbell_client.text import one_line

_UNNAMED = "This machine's time zone has no name"


def session_target(written: str | None, payload: Payload, old: CronJob | None) -> str:
    if written is not None and not re.fullmatch(r"main|isolated|session:[\w.-]{1,64}", written):
        raise Invalid("--session is main, isolated or session:ID.")
    if written and written.startswith("session:") and payload.kind is not PayloadKind.MESSAGE:
        raise Invalid("--session session:ID keeps an agent's history, so it needs --message.")
    usual = "isolated" if payload.kind is PayloadKind.MESSAGE else "main"
    return written or (old.session_target if old and old.payload.kind is payload.kind else usual)


def payload(given: dict[PayloadKind, str], old: CronJob | None, node: str) -> Payload:
    if old and not given:
        return old.payload
    if len(given) != 1 or not all(value.strip() for value in given.values()):
        raise Invalid(
            f"Say what to run, with one of {', '.join('--' + kind.replace('_', '-') for kind in PayloadKind)}."
        )
    ((kind, value),) = given.items()
    is_local = kind in (PayloadKind.COMMAND, PayloadKind.FLOW)
    timeout = old.payload.timeout if old else None
    return Payload(kind, value, str(Path.cwd()), timeout=timeout, node=node if is_local else "")


def schedule(
    cron: str | None, every: str | None, at: str | None, tz: str | None, old: CronJob | None, now: int
) -> Schedule:
    name = tz or (old and old.schedule.tz) or local_zone_name()
    zone = common.parsed(parse_zone, name, "--tz") if name else None
    key = zone.key if zone else ""
    given = sum(option is not None for option in (cron, every, at))
    if old and not given:
        return replace(old.schedule, tz=key)
    if given != 1:
        raise Invalid("Say when, with one of --cron, --every and --at.")
    if at is not None:
        return Schedule(key, start=parse_option(at, lambda: _known(zone), now))
    if cron is not None:
        return Schedule(_known(zone).key, cron=" ".join(cron.split()))
    return Schedule(key, every=common.duration(every, "--every"), start=now)


def _known(zone: ZoneInfo | None) -> ZoneInfo:
    if zone is None:
        whose = f"TZ={os.environ['TZ']} is not the name of a time zone" if os.environ.get("TZ") else _UNNAMED
        raise Invalid(f"{whose}, so the time is unclear. Name one with --tz, such as --tz Europe/Madrid.")
    return zone


def usual_name(payload: Payload) -> str:
    """Name a cron job after what it runs. A shell line gives only its first words, since chats see the name."""
    if payload.kind is PayloadKind.FLOW:
        return Path(payload.value).stem
    if payload.kind is PayloadKind.COMMAND:
        words = dropwhile(lambda word: "=" in word, payload.value.split())
        plain = takewhile(lambda word: re.fullmatch(r"[\w./~][\w./-]*", word), words)
        return " ".join(Path(word).name for word in islice(plain, 2)).strip() or "command"
    return one_line(payload.value, 40)
