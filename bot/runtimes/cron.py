"""Turn a cron job's slot into one task."""

from dataclasses import dataclass, replace
from pathlib import Path

from bot.runtimes import jobs, prompts
from bot.runtimes.job_runs import job_run_of
from bot.runtimes.jobs import Work
from bot.runtimes.step_files.loading import load_plan
from bot.settings import arguments
from bot.settings.provider import SettingsProvider
from ledger.agents import sessions
from ledger.checks import records as checks
from ledger.cron import jobs as cron_jobs
from ledger.cron import reminders
from ledger.cron import runs as cron_runs
from ledger.cron.jobs import CronJob, Payload, PayloadKind
from ledger.database import Ledger
from ledger.delivery import notices
from ledger.delivery.notices import NoticeKind, NoticePayload
from ledger.directory import direct_session
from ledger.errors import Conflict, Invalid, NotFound
from ledger.flows import engine, environment, held_tasks, lookup
from ledger.flows import transitions as flow_transitions
from ledger.flows.plan import Plan
from ledger.people import history
from ledger.tasks import creation, transitions
from ledger.tasks.attempts import Pool
from ledger.tasks.creation import NewTask
from ledger.tasks.launches import Command, Launch, Prompt
from ledger.tasks.outcomes import Outcome
from ledger.tasks.ownership import Requester
from ledger.tasks.records import MAIN, SERVICE, NotifyPolicy, Runtime, Status, Task
from ledger.transaction import Tx


@dataclass(frozen=True)
class PreparedRun:
    """A run's work, or why there is none. An event has neither."""

    job_id: str
    payload: Payload
    work: Work | None = None
    problem: str | None = None


async def load_work(settings: SettingsProvider, job: CronJob, *, is_due: bool = False) -> Work | None:
    """Load what a job runs now, so that edits count. None for an event. It reads files, so never call it in a write."""
    payload, own_pool = job.payload, Pool(f"cron {job.job_id}")
    work: Work
    match payload.kind:
        case PayloadKind.COMMAND:
            work = (
                Command(["/bin/sh", "-c", payload.value], payload.cwd, arguments.environment(payload.arguments)),
                own_pool,
            )
        case PayloadKind.JOB:
            work = (await jobs.prepare(settings, payload.value, payload.arguments, is_scheduled=is_due)).work
        case PayloadKind.FLOW:
            plan = await load_plan(settings, Path(payload.value), payload.arguments, Path(payload.cwd))
            work = replace(plan, pool=own_pool)
        case PayloadKind.MESSAGE:
            work = prompts.work_of(settings, MAIN, payload.value, own_pool)
        case PayloadKind.SYSTEM_EVENT:
            return None
    if isinstance(work, Plan):
        return replace(work, timeout=payload.timeout or work.timeout, node=payload.node or work.node)
    return replace(work[0], timeout=payload.timeout or work[0].timeout, node=payload.node or work[0].node), work[1]


async def prepare(settings: SettingsProvider, job: CronJob, *, is_due: bool = False) -> PreparedRun:
    """Prepare a run. If its work cannot be loaded, the run is still made, and fails with the reason."""
    try:
        return PreparedRun(job.job_id, job.payload, await load_work(settings, job, is_due=is_due))
    except (Invalid, NotFound) as error:
        return PreparedRun(job.job_id, job.payload, problem=str(error))


async def fire(ledger: Ledger, settings: SettingsProvider, job: CronJob) -> None:
    """Start the job's run if a slot is due."""
    await ledger.write(_start_if_due, await prepare(settings, job, is_due=True))


async def _start_if_due(tx: Tx, prepared: PreparedRun) -> None:
    """Start a run if a slot is due. A job that was edited since it was prepared stays due, and is prepared again."""
    job = await cron_jobs.with_id(tx, prepared.job_id)
    if job is None or job.payload != prepared.payload:
        return
    if job.is_reminder:
        if job.next_run_at is not None and job.next_run_at <= tx.now:
            await reminders.post(tx, job)
    elif run := await cron_runs.claim_slot(tx, job):
        await _record_start(tx, history.SCHEDULE, await _start(tx, job, prepared, run))


async def run_now(tx: Tx, prepared: PreparedRun, follows: Task | None = None, asker: Requester | None = None) -> Task:
    """Start a run, and leave the schedule alone. A retry always sends its result, since somebody is waiting for it.

    A named job runs for `asker`, so that its `allow` and `self_approve` apply to them.
    """
    job = await cron_jobs.with_id(tx, prepared.job_id)
    if job is None or job.payload != prepared.payload:
        raise Conflict("The cron job was changed or removed just now, so nothing was started.")
    if job.is_reminder:
        raise Conflict("A reminder has nothing to run.")
    if prepared.work:
        await jobs.require_node(tx, prepared.work)
    whose = asker if job.named_job else None
    return await _start(tx, job, prepared, await cron_runs.claim_by_hand(tx, job), follows, whose)


async def run_by_hand(tx: Tx, prepared: PreparedRun, author: history.Author, asker: Requester | None = None) -> Task:
    """Start a run now, and record who did. An `asker` in a chat is sent its result even if the job announces none."""
    task = await run_now(tx, prepared, asker=asker)
    await _record_start(tx, author, task)
    return await transitions.set_notify_policy(tx, task, NotifyPolicy.DONE_ONLY) if asker and task.is_live else task


async def _record_start(tx: Tx, author: history.Author, task: Task) -> None:
    run = await job_run_of(tx, task)
    name, values = run.job or task.task, environment.shown(run.values)
    await history.record(tx, history.Action.START, author, task.title, ref=task.task_id, job=name, values=values)


async def resume(tx: Tx, job: CronJob, follows: Task) -> Task:
    """Start a run in which an earlier run's flow resumes."""
    return await transitions.start(tx, await _new_run(tx, job, await cron_runs.claim_by_hand(tx, job), follows))


async def remove(tx: Tx, job: CronJob) -> None:
    await cancel_blocked_flows(tx, job, "Its cron job was removed.")
    await cron_jobs.remove(tx, job)


async def cancel_blocked_flows(tx: Tx, job: CronJob, reason: str) -> None:
    for flow in await lookup.blocked_for_cron_job(tx, job.job_id):
        await flow_transitions.cancel(tx, flow, reason)


async def _new_run(
    tx: Tx,
    job: CronJob,
    run: int,
    follows: Task | None,
    launch: tuple[Launch, Pool] | None = None,
    asker: Requester | None = None,
) -> Task:
    requester = (asker and asker.person_id) or job.requester_among(tx.people)
    is_prompt = launch is not None and isinstance(launch[0], Prompt)
    check = await checks.of_job(tx, job.job_id)
    new = NewTask(
        job.name,
        replace(asker or Requester(), origin=job.origin, person_id=requester, created_by=SERVICE),
        runtime=Runtime.CRON,
        notify_policy=NotifyPolicy.DONE_ONLY if follows else NotifyPolicy.SILENT,
        follows=follows,
        source_id=job.job_id,
        check_id=check.check_id if check else None,
        run_id=f"cron:{job.job_id}:{run}",
        child_session_key=await _agent_session(tx, job, run, requester) if is_prompt else None,
        launch=launch,
    )
    task = await creation.create(tx, new)
    await cron_runs.link(tx, run, task)
    return task


async def _start(
    tx: Tx, job: CronJob, prepared: PreparedRun, run: int, follows: Task | None = None, asker: Requester | None = None
) -> Task:
    work, problem = prepared.work, prepared.problem
    if isinstance(work, tuple):
        try:
            held_tasks.check_approvers(
                tx.people, work[0], (asker and asker.person_id) or job.requester_among(tx.people)
            )
        except Invalid as error:
            work, problem = None, str(error)
    await cancel_blocked_flows(tx, job, "A later run has taken its place.")
    task = await _new_run(tx, job, run, follows, work if isinstance(work, tuple) else None, asker)
    if isinstance(work, tuple):
        return task
    task = await transitions.start(tx, task)
    if isinstance(work, Plan):
        try:
            await engine.start(tx, work, Requester(created_by=SERVICE), for_run=task, shows_card=job.announce)
        except (Invalid, Conflict) as error:
            return await transitions.end(tx, task, Outcome(Status.FAILED, error=str(error)))
        return task
    if problem:
        return await transitions.end(tx, task, Outcome(Status.FAILED, error=problem))
    payload = NoticePayload(title=job.name, text=tx.scrub(job.payload.value))
    await notices.enqueue(
        tx,
        NoticeKind.EVENT,
        payload,
        session_key=task.requester_session_key,
        requester=task.requested_by,
        origin=task.origin,
    )
    return await transitions.end(tx, task, Outcome(Status.SUCCEEDED, "The event was queued."))


async def _agent_session(tx: Tx, job: CronJob, run: int, requester: str) -> str:
    key, kind = {
        "main": (direct_session(requester), sessions.SessionKind.CHAT),
        "isolated": (f"agent:main:cron:{job.job_id}:run:{run}", sessions.SessionKind.CRON_RUN),
    }.get(job.session_target, (f"agent:main:{job.session_target}", sessions.SessionKind.NAMED))
    return (await sessions.ensure(tx, key, MAIN, kind)).session_key
