"""Keep one cron job for each job in the settings that has a `schedule`."""

from dataclasses import replace

from bot.runtimes.cron import remove
from bot.settings.jobs import JobSettings
from bot.settings.provider import SettingsProvider
from ledger.addresses import Origin
from ledger.cron import jobs as cron_jobs
from ledger.cron.jobs import CronJob, Payload, PayloadKind, Source
from ledger.people import chat_moves
from ledger.tasks.records import NotifyPolicy
from ledger.transaction import Tx


async def sync(tx: Tx, settings: SettingsProvider) -> None:
    """Add, change and remove them. One that is paused stays so, and an unchanged schedule keeps its next slot."""
    stored = {job.payload.value: job for job in await cron_jobs.by_name(tx) if job.payload.source is Source.SETTINGS}
    for name, job in settings.current.jobs.items():
        if job.schedule:
            before = stored.pop(name, None)
            if (wanted := await _as_cron_job(tx, name, job, before)) != before:
                await cron_jobs.save(tx, wanted)
    for unwanted in stored.values():
        await remove(tx, unwanted)


async def _as_cron_job(tx: Tx, name: str, job: JobSettings, before: CronJob | None) -> CronJob:
    schedule = job.schedule_from(tx.now)
    if before and (before.schedule.every, before.schedule.cron) == (schedule.every, schedule.cron):
        # Without `tz`, it keeps its first zone, whichever node reads the settings next.
        schedule = replace(before.schedule, tz=schedule.tz) if job.tz or not tx.node else before.schedule
    payload = Payload(PayloadKind.JOB, name, "", source=Source.SETTINGS)
    return replace(
        before or CronJob(await cron_jobs.free_name(tx, name), schedule, payload, "", 0),
        schedule=schedule,
        requested_by=tx.people.owner,
        grace=tx.timing.cron_grace,
        origin=await chat_moves.current_origin(tx, job.to or Origin()),
        announce=job.notify is not NotifyPolicy.SILENT,
    )
