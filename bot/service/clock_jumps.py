"""Reschedule APScheduler's jobs after the system clock has gone back."""

from datetime import UTC, datetime, timedelta

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.interval import IntervalTrigger

from ledger.timing import SECOND

LONGEST_ALARM = 5 * SECOND


def bring_forward(scheduler: AsyncIOScheduler, longest_alarm: int) -> None:
    """Reschedule the jobs that are further off than their interval, or than any alarm is set for.

    An alarm only wakes a loop that asks the ledger what is due, so one that comes early does no harm.
    """
    jobs, now = scheduler.get_jobs(), datetime.now(UTC)
    for job in jobs:
        interval = job.trigger.interval if isinstance(job.trigger, IntervalTrigger) else timedelta()
        if job.next_run_time > now + interval + timedelta(milliseconds=longest_alarm):
            job.modify(next_run_time=now + interval)
