"""What a person in a chat may do with schedules: set a reminder, and list, pause, run and remove them."""

import asyncio
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from bot.local_zone import local_zone_name
from bot.operations.access import Actor, require_agent, require_job
from bot.runtimes import times
from bot.settings.provider import SettingsProvider
from ledger.addresses import Origin
from ledger.checks import owners as check_owners
from ledger.checks import records as checks
from ledger.cron import jobs, reminders
from ledger.cron.jobs import CronJob, PayloadKind
from ledger.database import Ledger
from ledger.directory import People, board_key, direct_session
from ledger.errors import Forbidden, Invalid, NotFound
from ledger.tasks.records import MAIN
from ledger.transaction import Tx
from taskbell_client.text import one_line


@dataclass(frozen=True)
class PreparedReminder:
    at: int
    tz: str
    text: str


async def prepare_reminder(ledger: Ledger, actor: Actor, when: str, text: str | None = None) -> PreparedReminder:
    """Read the time in the person's zone, or else this machine's. With no `text`, that follows the time in `when`."""
    person, now = ledger.rules().people.with_id(actor.person_id), ledger.clock()

    def read() -> PreparedReminder:
        name = (person and person.tz) or local_zone_name() or ""

        def zone() -> ZoneInfo:
            if not name:
                raise Invalid("Your time zone is not known. Give a delay such as 20m, or have `tz` set for you.")
            return ZoneInfo(name)

        at, rest = times.split_time(when, zone, now) if text is None else (times.parse_time(when, zone, now), text)
        return PreparedReminder(at, name, rest)

    return await asyncio.to_thread(read)  # dateparser takes most of a second to load.


async def remind(tx: Tx, actor: Actor, prepared: PreparedReminder) -> CronJob:
    origin = Origin.of_address(actor.place)
    return await reminders.add(tx, prepared.text, prepared.at, prepared.tz, actor.person_id, origin)


async def ids_of_chat(tx: Tx, actor: Actor) -> list[str]:
    """List the ids of the unspent schedules that report to this chat: the soonest first, and the paused last."""
    return await jobs.unspent_ids(tx, lambda job: _reports_to(tx.people, job, actor.session_key))


async def find(tx: Tx, actor: Actor, lookup: str) -> CronJob:
    """Find a schedule of this chat. From their DM, a person also reaches any that they may change."""
    try:
        job = await jobs.find(tx, lookup)
    except NotFound:
        job = None
    if job and (
        _reports_to(tx.people, job, actor.session_key) or (actor.place.is_direct and await may_change(tx, actor, job))
    ):
        return job
    raise NotFound(f"There is no schedule {one_line(tx.scrub(lookup), 60)} here. /tasks cron lists them.")


async def may_change(tx: Tx, actor: Actor, job: CronJob) -> bool:
    if actor.operator or job.requested_by == actor.person_id:
        return True
    check = await checks.of_job(tx, job.job_id)
    return check is not None and actor.person_id in check_owners.of_check(tx, check)


async def require_change(tx: Tx, actor: Actor, job: CronJob, doing: str) -> None:
    if not await may_change(tx, actor, job):
        raise Forbidden(f"Only the requester of {job.name}, its owners and operators can {doing} it.")


def require_run(actor: Actor, settings: SettingsProvider, job: CronJob) -> None:
    """Refuse unless the actor may run it: by `allow` for a named job, and otherwise as requester or operator."""
    if job.is_reminder:
        raise Invalid("A reminder has nothing to run.")
    if job.payload.kind is PayloadKind.JOB:
        require_job(actor, settings, job.payload.value)
    elif not (actor.operator or job.requested_by == actor.person_id):
        raise Forbidden(f"Only the requester of {job.name} and operators can run it.")
    elif job.payload.kind is PayloadKind.MESSAGE:
        require_agent(actor, settings, MAIN)


def _reports_to(people: People, job: CronJob, session_key: str) -> bool:
    person_id = job.requested_by if job.is_reminder else job.requester_among(people)  # Nobody inherits a reminder.
    keys = [
        people.session_at(origin.as_address()) if origin.names_a_place else direct_session(person_id)
        for origin in (job.origin, job.failure_to or job.origin)
    ]
    return session_key in (*keys, *map(board_key, keys))
