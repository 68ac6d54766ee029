"""Reminders: cron jobs that post a text once, and are then gone. They are no task, and have no check."""

from ledger.addresses import Origin
from ledger.cron import jobs
from ledger.cron.jobs import CronJob, Payload, PayloadKind, Source
from ledger.cron.schedule import Schedule
from ledger.delivery import notices
from ledger.delivery.notices import NoticeKind, NoticePayload
from ledger.errors import Conflict, Invalid, TooLarge
from ledger.tasks import ownership
from ledger.tasks.ownership import Requester
from ledger.timing import MINUTE
from ledger.transaction import Tx
from taskbell_client.text import one_line

MAX_WAITING = 100  # For each person.
MAX_CHARACTERS = 1000


async def add(tx: Tx, text: str, at: int, tz: str, person_id: str, origin: Origin) -> CronJob:
    if not text.strip():
        raise Invalid("Say what to remind you of, after the time.")
    if len(text) > MAX_CHARACTERS:
        raise TooLarge(f"A reminder is limited to {MAX_CHARACTERS:,} characters.")
    schedule = Schedule(tz, start=at)
    if at <= tx.now:
        raise Invalid(f"That time has already passed: {schedule.spoken(at, tx.now)}.")
    likely = await jobs.select(tx, f"requested_by = :id AND payload LIKE '%{Source.REMINDER}%'", id=person_id)
    if sum(job.is_reminder for job in likely) >= MAX_WAITING:
        raise Conflict(f"You have {MAX_WAITING} reminders waiting, which is the limit. /tasks cron removes them.")
    payload = Payload(PayloadKind.SYSTEM_EVENT, tx.scrub(text).strip(), "", source=Source.REMINDER)
    name = await jobs.free_name(tx, f"Reminder: {one_line(payload.value, 60)}")
    return await jobs.save(tx, CronJob(name, schedule, payload, person_id, tx.timing.cron_grace, origin))


async def post(tx: Tx, reminder: CronJob) -> None:
    """Post a reminder, however late. That of someone who has been removed is dropped, so that nobody else gets it."""
    await jobs.remove(tx, reminder)
    if not tx.people.expand([reminder.requested_by]):
        return
    due, person_id = reminder.schedule.start, reminder.requested_by
    remark = f"It was due {reminder.schedule.spoken(due, tx.now)}." if tx.now - due > MINUTE else ""
    whose = await ownership.columns(tx, Requester(origin=reminder.origin, person_id=person_id))
    await notices.enqueue(
        tx,
        NoticeKind.EVENT,
        NoticePayload(title="Reminder", text=reminder.payload.value, remark=remark, mentions=[person_id]),
        session_key=whose["requester_session_key"],
        requester=person_id,
        origin=reminder.origin,
    )
