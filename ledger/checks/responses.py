"""Acknowledge, mute and unmute a check. The caller has checked that the author may."""

from ledger.checks import alerts, incidents
from ledger.checks.records import Check
from ledger.directory import UNCLAIMED
from ledger.errors import Conflict, Invalid
from ledger.people import history
from ledger.people.history import Action, Author
from ledger.timing import DAY, SECOND, spell_duration
from ledger.transaction import Tx

USUAL_MUTE = DAY


async def acknowledge(tx: Tx, check: Check, author: Author) -> Check:
    """Stop the reminders and escalations until the check has recovered. The first to take it keeps it."""
    if check.down_since is None:
        raise Conflict(f"{check.name} is not down, so there is nothing to acknowledge.")
    if check.acknowledged_by:
        return check
    name = _name_of(tx, author)
    await alerts.show_response(tx, check, "acknowledged", name)
    await history.record(tx, Action.ACKNOWLEDGE, author, check.name, ref=check.check_id, job=check.name)
    return await incidents.settle(tx, check._replace(acknowledged_by=name))


async def mute(tx: Tx, check: Check, author: Author, duration: int = USUAL_MUTE) -> Check:
    """Send no alerts for a time. Those who were alerted are still told of the recovery."""
    if duration < SECOND:
        raise Invalid("The shortest mute is 1s. To end one, unmute the check.")
    name, until = _name_of(tx, author), tx.now + duration
    await alerts.show_response(tx, check, "muted", f"{name} until {check.written(until)}")
    detail = f"for {spell_duration(duration)}"
    await history.record(tx, Action.MUTE, author, check.name, ref=check.check_id, job=check.name, detail=detail)
    return await incidents.settle(tx, check._replace(muted_until=until, muted_by=name))


async def unmute(tx: Tx, check: Check, author: Author) -> Check:
    if check.muted_until is None:
        raise Conflict(f"{check.name} is not muted.")
    await history.record(tx, Action.UNMUTE, author, check.name, ref=check.check_id, job=check.name)
    return await incidents.settle(tx, await incidents.end_mute(tx, check))


def _name_of(tx: Tx, author: Author) -> str:
    person_id = tx.people.owner if author.person_id in (None, UNCLAIMED) else author.person_id or UNCLAIMED
    return "the owner" if person_id == UNCLAIMED else tx.people.name_of(person_id)
