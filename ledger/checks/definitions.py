"""Add, change and remove checks."""

import uuid
from collections.abc import Sequence
from itertools import count
from typing import Any

from ledger import crontab
from ledger.checks import deadlines, incidents, recipients, records
from ledger.checks.recipients import OWN_CHAT
from ledger.checks.records import Check
from ledger.errors import Conflict, Invalid, TooLarge
from ledger.tasks import ownership
from ledger.tasks import records as tasks
from ledger.tasks.ownership import Requester
from ledger.tasks.records import OPERATOR, SERVICE
from ledger.timing import SECOND
from ledger.transaction import Tx
from taskbell_client.text import one_line, width

NAME_WIDTH = 200
MAX_ESCALATIONS = 10
# That one person's tokens and ping keys may create, by name and by label.
MAX_MADE_BY_NAME = 100
MAX_MADE_BY_LABEL = 1000
_ID_PREFIX = "y"


async def add(tx: Tx, name: str, requester: Requester, **settings: Any) -> Check:
    """Add a check for the requester and their chat. `settings` are fields of `Check`."""
    whose = await ownership.columns(tx, requester)
    check_id = tasks.new_id(_ID_PREFIX)
    while await records.with_id(tx, check_id):
        check_id = tasks.new_id(_ID_PREFIX)
    check = Check(
        check_id,
        str(uuid.uuid4()),
        name,
        "",
        whose["requested_by"],
        whose["requester_session_key"],
        requester.created_by,
        tx.now,
        tasks.origin_in(whose),  # type: ignore[arg-type]
    )._replace(**settings)
    check = await _validated(tx, check)
    if requester.created_by not in (OPERATOR, SERVICE):
        await _require_room(tx, check)
    if "grace" not in settings:
        check = check._replace(grace=deadlines.default_grace(check, tx.now))
    check = check._replace(expected_at=deadlines.expected_after(check, tx.now))
    return await records.insert(tx, check._replace(wake_at=deadlines.of_check(check)))


async def edit(tx: Tx, before: Check, requester: Requester | None = None, **settings: Any) -> Check:
    """Change a check, and with `requester` its person and chat. A changed schedule counts from now."""
    check = before._replace(**settings)
    if requester:
        whose = await ownership.columns(tx, requester)
        check = check._replace(
            requested_by=whose["requested_by"],
            requester_session_key=whose["requester_session_key"],
            origin=tasks.origin_in(whose),  # type: ignore[arg-type]
        )
    if check == before:
        return check
    check = await _validated(tx, check._replace(unconfirmed=check.unconfirmed and check.uuid == before.uuid))
    if (check.every, check.cron, check.cron and check.tz) != (before.every, before.cron, before.cron and before.tz):
        check = check._replace(expected_at=deadlines.expected_after(check, tx.now))
        if not check.has_schedule:
            check = check._replace(missed=None)
        if "grace" not in settings and (
            not check.has_schedule or before.grace == deadlines.default_grace(before, tx.now)
        ):
            check = check._replace(grace=deadlines.default_grace(check, tx.now))
    if check.requester_session_key != before.requester_session_key and OWN_CHAT in check.alerted:
        check = check._replace(alerted=tuple(dict.fromkeys([*check.alerted, _as_recipient(tx, before)])))
    # Deadlines are left to the service, which knows whether it was there to hear the runs.
    return await records.save(tx, (await incidents.settle(tx, check))._replace(wake_at=tx.now))


async def remove(tx: Tx, check: Check) -> None:
    """Remove a check with its history. Its runs stay, as ordinary tasks."""
    await tx.run("DELETE FROM checks WHERE check_id = :id", id=check.check_id)


async def confirm(tx: Tx, named: Sequence[Check] | None) -> int:
    """Let the UUIDs that came back with a backup work again: those of these checks, or of all. Return how many."""
    which = "TRUE" if named is None else "check_id IN :ids"
    sql = f"UPDATE checks SET unconfirmed = FALSE WHERE unconfirmed AND {which} RETURNING 1"
    return len(await tx.rows(sql, ids=[check.check_id for check in named or ()]))


async def free_name(tx: Tx, person_id: str, name: str, own_id: str = "") -> str:
    """Number a name that one of the person's other checks has."""
    name = one_line(name, NAME_WIDTH)
    for number in count(1):
        candidate = name if number == 1 else f"{one_line(name, NAME_WIDTH - 8)} ({number})"
        if (other := await records.with_name(tx, person_id, candidate)) is None or other.check_id == own_id:
            break
    return candidate


def parse_uuid(written: str) -> str:
    try:
        return str(uuid.UUID(written.strip()))
    except ValueError:
        raise Invalid("That is not a UUID. One looks like 5bf66975-d4c7-4bf5-bcc8-b8d8a82ea278.") from None


def _as_recipient(tx: Tx, check: Check) -> str:
    if check.origin.names_a_place:
        return recipients.of_origin(tx.people, check.origin)
    return recipients.of_person(check.requested_by)


async def _validated(tx: Tx, check: Check) -> Check:
    if width(check.name) > NAME_WIDTH:
        raise TooLarge(f"A check's name is limited to {NAME_WIDTH} characters.")
    if not (name := one_line(tx.scrub(check.name), NAME_WIDTH)):
        raise Invalid("A check needs a name.")
    if check.every is not None and check.every < SECOND:
        raise Invalid("The shortest interval is 1s.")
    if check.cron is not None:
        crontab.validate(check.cron, check.tz, tx.now)
    if check.after_failures < 1:
        raise Invalid("A check can go down after 1 failure at the soonest.")
    if 0 < check.remind_every < SECOND:
        raise Invalid("The shortest time between reminders is 1s. With 0 there are none.")
    if len(check.escalations) > MAX_ESCALATIONS:
        raise TooLarge(f"A check can have {MAX_ESCALATIONS} escalations at most.")
    if (other := await records.with_name(tx, check.requested_by, name)) and other.check_id != check.check_id:
        raise Conflict(f"There is already a check named {other.name}. Change it with `taskbell checks edit`.")
    if (other := await records.with_uuid(tx, check.uuid)) and other.check_id != check.check_id:
        raise Conflict(f"The check {other.name} already has that UUID.")
    return check._replace(name=name, slug=records.slug_of(name), escalations=tuple(sorted(set(check.escalations))))


async def _require_room(tx: Tx, check: Check) -> None:
    most = MAX_MADE_BY_LABEL if check.series else MAX_MADE_BY_NAME
    made = await tx.value(
        f"""SELECT count(*) FROM checks WHERE requested_by = :person AND NOT (created_by IN :own)
            AND series IS {"NOT NULL" if check.series else "NULL"}""",
        person=check.requested_by,
        own=[OPERATOR, SERVICE],
    )
    if made >= most:
        raise TooLarge(
            f"One person's tokens and ping keys can create {most} checks at most. "
            "The operator can add more, with `taskbell checks add`."
        )
