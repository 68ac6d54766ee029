"""Each slot of a cron job and what came of it. A slot is a row before it is a run, so it fires once."""

import json
from collections import deque
from dataclasses import asdict, replace
from typing import Any

from ledger.checks import runs as check_runs
from ledger.cron import job_checks, jobs
from ledger.cron.jobs import CronJob, PayloadKind
from ledger.delivery import results
from ledger.delivery.notices import NoticePayload
from ledger.errors import Conflict
from ledger.tasks import records as tasks
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import SERVICE, NotifyPolicy, Runtime, Status, Task
from ledger.timing import HOUR, spell_duration
from ledger.transaction import Tx
from taskbell_client.text import clip

KEPT_RUNS = 1000
_TEXT_WIDTH = 2000
_PUNCTUAL_WITHIN = 60_000
_IDS_AT_ONCE = 1000
_MANY_SKIPS = 3
_LONG_RUN = 2 * HOUR


async def claim_slot(tx: Tx, job: CronJob) -> int | None:
    """Move a due job on to its next slot. Returns the history row of the run to start now, if there is one."""
    first, schedule = job.next_run_at, job.schedule
    if first is None or first > tx.now:
        return None
    await tx.update("cron_jobs", {"job_id": job.job_id}, next_run_at=schedule.next_after(tx.now))
    earliest = max(first, tx.now - max(job.grace, _PUNCTUAL_WITHIN))
    in_time: deque[int] = deque(maxlen=1)
    for slot in schedule.slots_after(earliest - 1):
        if slot > tx.now:
            break
        in_time.append(slot)
    if list(in_time) != [first]:
        more = "Later slots may have been missed too." if schedule.cron or schedule.every else ""
        await _record(tx, job, first, "missed", f"The service was not running. {more}".strip())
    if first < earliest:
        text = _miss(job, first, earliest, in_time[0] if in_time else None, tx.now)
        await job_checks.alert(tx, job.job_id, text, takes_it_down=not in_time)
    if not in_time:
        return None
    if await is_running(tx, job):
        await _record(tx, job, in_time[0], "skipped", "The run before it was still going.")
        await _alert_of_skips(tx, job)
        return None
    return await _record(tx, job, in_time[0], "running")


async def rewind(tx: Tx, future: int) -> None:
    """Give back the slots that a clock that was ahead has passed over. Those that ran stay taken."""
    for job in await jobs.select(tx, "enabled"):
        schedule, row = job.schedule, {"job_id": job.job_id}
        if schedule.every and schedule.start > future:
            schedule = replace(schedule, start=tx.now)
            await tx.update("cron_jobs", row, schedule=json.dumps(asdict(schedule)))
        slot = schedule.next_after(tx.now)
        if slot is None or (job.next_run_at is not None and job.next_run_at <= slot):
            continue
        ahead = "job_id = :job_id AND slot_at > :now"
        await tx.run(f"DELETE FROM cron_runs WHERE {ahead} AND status IN ('missed', 'skipped')", **row)
        taken = set(await tx.column(f"SELECT slot_at FROM cron_runs WHERE {ahead}", **row))
        free = (slot for slot in schedule.slots_after(tx.now) if slot not in taken)
        await tx.update("cron_jobs", row, next_run_at=next(free, None))


async def claim_by_hand(tx: Tx, job: CronJob) -> int:
    if await is_running(tx, job):
        raise Conflict(f"A run of {job.name} is still going.")
    run = await _record(tx, job, None, "running")
    assert run is not None
    return run


async def link(tx: Tx, run: int, task: Task) -> None:
    await tx.update("cron_runs", {"id": run}, task_id=task.task_id)


async def is_running(tx: Tx, job: CronJob) -> bool:
    return bool(
        await tx.value("SELECT 1 FROM cron_runs WHERE job_id = :id AND status = 'running' LIMIT 1", id=job.job_id)
    )


async def run_ended(tx: Tx, task: Task, payload: NoticePayload) -> Task | None:
    """Record a run's end, and send what its job sends. None if the task is not a run of one of our jobs."""
    if task.runtime is not Runtime.CRON or task.created_by != SERVICE:
        return None
    job = await jobs.with_id(tx, task.source_id)
    if job is None:
        if task.status.is_failure or task.notify_policy is not NotifyPolicy.SILENT:
            await results.notify(tx, task, payload)
        return await tasks.get(tx, task.task_id)
    summary, error = (text and clip(text, _TEXT_WIDTH) for text in (task.terminal_summary, task.error))
    await tx.update("cron_runs", task.link, status=task.status, ended_at=task.ended_at, summary=summary, error=error)
    has_nothing_to_say = job.payload.kind is PayloadKind.SYSTEM_EVENT or (
        job.payload.kind is PayloadKind.MESSAGE and not (task.terminal_summary or task.error)
    )
    is_announced = job.announce and not (task.status.is_failure or has_nothing_to_say)
    # An announced result is a message of its own, so a recovery need not repeat it.
    is_alerted = await check_runs.count_result(tx, task, NoticePayload(ref=task.task_id) if is_announced else payload)
    if is_announced:
        await results.notify(tx, task, payload)
    elif task.notify_policy is not NotifyPolicy.SILENT:  # A retry's result goes where the failure was sent.
        await (
            check_runs.leave_to_alert(tx, task)
            if is_alerted
            else results.notify(tx, task, payload, instead=job.failure_to)
        )
    return await tasks.get(tx, task.task_id)


async def result_of(tx: Tx, task: Task) -> Outcome | None:
    """Return the outcome that the history has for a cron task which is about to be marked lost."""
    if task.runtime is not Runtime.CRON:
        return None
    row = await tx.row("SELECT * FROM cron_runs WHERE task_id = :id AND status <> 'running'", id=task.task_id)
    return Outcome(Status(row["status"]), row["summary"], row["error"]) if row else None


async def jobs_with_ids(tx: Tx, ids: list[str]) -> dict[str, CronJob]:
    found: dict[str, CronJob] = {}
    for start in range(0, len(ids), _IDS_AT_ONCE):
        found |= {
            job.job_id: job for job in await jobs.select(tx, "job_id IN :ids", ids=ids[start : start + _IDS_AT_ONCE])
        }
    return found


async def last_statuses(tx: Tx) -> dict[str, str]:
    """Give the status of each job's latest slot, by the job's id."""
    latest = "SELECT status FROM cron_runs WHERE job_id = cron_jobs.job_id ORDER BY id DESC LIMIT 1"
    return {row[0]: row[1] for row in await tx.rows(f"SELECT job_id, ({latest}) FROM cron_jobs") if row[1]}


async def runs_of(tx: Tx, job: CronJob, limit: int) -> list[dict[str, Any]]:
    names = {"slot_at": "slotAt", "created_at": "createdAt", "ended_at": "endedAt", "task_id": "taskId"}
    names |= {name: name for name in ("status", "summary", "error")}
    rows = await tx.rows(
        "SELECT * FROM cron_runs WHERE job_id = :id ORDER BY id DESC LIMIT :limit", id=job.job_id, limit=limit
    )
    return [{name: row[column] for column, name in names.items() if row[column] is not None} for row in rows]


async def _alert_of_skips(tx: Tx, job: CronJob) -> None:
    """Take the check down if the run may be hung: after several skips, or one behind a long run."""
    (run,) = await tx.rows(
        "SELECT * FROM cron_runs WHERE job_id = :id AND status = 'running' ORDER BY id DESC LIMIT 1", id=job.job_id
    )
    skipped = await tx.value(
        "SELECT count(*) FROM cron_runs WHERE job_id = :id AND status = 'skipped' AND id > :run",
        id=job.job_id,
        run=run["id"],
    )
    task = await tasks.get(tx, run["task_id"])
    taken = task.duration(tx.now)
    if skipped >= _MANY_SKIPS or taken >= _LONG_RUN:
        what = f"{skipped} slots in a row were" if skipped > 1 else "A slot was"
        state = "waiting to start" if task.status is Status.QUEUED else "going"
        why = f"one run is still {state}: {task.task_id}, for {spell_duration(taken)}"
        await job_checks.alert(tx, job.job_id, f"{what} skipped, because {why}.")


def _miss(job: CronJob, first: int, earliest: int, late_slot: int | None, now: int) -> str:
    """Record missed slots, starting at `first`. Those from `earliest` on are within the grace period."""
    schedule = job.schedule
    second, following = schedule.next_after(first), schedule.next_after(now)
    later = " or at later times" if second and second < (late_slot or earliest) else ""
    text = f"It did not run at {schedule.written(first)}{later}, because the service was down."
    if late_slot:
        return f"{text} Its schedule goes on from {schedule.written(late_slot)}."
    upcoming = f" Its next run is at {schedule.written(following)}." if following else ""
    return f"{text}{upcoming} To run it now: taskbell cron run {job.job_id}"


async def _record(tx: Tx, job: CronJob, slot: int | None, status: str, error: str | None = None) -> int | None:
    row = await tx.insert_new(
        "cron_runs", job_id=job.job_id, slot_at=slot, status=status, error=error, created_at=tx.now
    )
    # A slot that ran early, under a wrong clock, is kept until it has passed.
    await tx.run(
        f"""DELETE FROM cron_runs WHERE job_id = :id AND status <> 'running' AND coalesce(slot_at, 0) <= :now
            AND id <= (SELECT id FROM cron_runs WHERE job_id = :id ORDER BY id DESC LIMIT 1 OFFSET {KEPT_RUNS})""",
        id=job.job_id,
    )
    return row["id"] if row else None
