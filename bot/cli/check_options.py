"""Read what `taskbell checks add` and `edit` are given."""

from typing import Any

from bot.cli import common
from bot.local_zone import local_zone_name
from bot.settings.tables import parse_zone
from ledger.checks import recipients
from ledger.checks.records import Check, Escalation, Host
from ledger.directory import People
from ledger.errors import Invalid, NotFound


def schedule(every: str | None, cron: str | None, tz: str | None, old: Check | None) -> dict[str, Any]:
    """Give the fields of a check that these options change."""
    if every is not None and cron is not None:
        raise Invalid("Say when runs are due with --every or --cron, and not both.")
    fields: dict[str, Any] = {}
    if tz is not None:
        fields["tz"] = common.parsed(parse_zone, tz, "--tz").key
    elif old is None or (cron is not None and old.tz == "UTC" and not old.cron):
        if not (local := local_zone_name()) and cron is not None:
            raise Invalid("This machine's time zone has no name. Name one with --tz, such as --tz Europe/Madrid.")
        fields["tz"] = local or "UTC"
    if cron is not None:
        fields |= {"cron": " ".join(cron.split()), "every": None}
    elif every is not None:
        fields |= {"cron": None, "every": common.duration(every, "--every") or None}
    return fields


def escalations(people: People, written: list[str]) -> tuple[Escalation, ...]:
    steps = []
    for text in filter(None, written):
        after, _, who = text.partition("=")
        if not who.strip():
            raise Invalid(
                f"Write --escalate as D=WHO, such as 30m=ana. WHO is a person, group or address. {text!r} is not that."
            )
        steps.append(Escalation(common.duration(after, "--escalate") or 0, recipients.parse(people, who)))
    return tuple(steps)


def hosts_without(check: Check, host: str) -> dict[str, Host]:
    if host not in check.hosts:
        known = ", ".join(sorted(filter(None, check.hosts))[:20]) or "no named host"
        raise NotFound(f"{check.name} has not run on {host!r}. It has run on {known}.")
    return {name: each for name, each in check.hosts.items() if name != host}
