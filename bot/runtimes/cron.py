"""Turn a cron job's slot into one task."""

from dataclasses import replace
from pathlib import Path

from bot.runtimes import arguments, asking, jobs
from bot.runtimes.jobs import Work
from bot.runtimes.step_files.reading import read_plan
from bot.settings.provider import SettingsProvider
from ledger import creation, notices, transitions
from ledger.agents import sessions
from ledger.agents.sessions import MAIN
from ledger.creation import NewTask
from ledger.cron import history
from ledger.cron import jobs as cron_jobs
from ledger.cron.jobs import CronJob, PayloadKind
from ledger.errors import Conflict, Invalid, NotFound
from ledger.flows import records, steps
from ledger.flows import transitions as flow_transitions
from ledger.flows.plan import Plan
from ledger.launches import Launch, Pool
from ledger.notices import Facts, Kind
from ledger.ownership import Asking
from ledger.people import direct_session
from ledger.results import Outcome
from ledger.tasks import SERVICE, NotifyPolicy, Runtime, Status, Task
from ledger.transaction import Tx


def work_of(settings: SettingsProvider, job: CronJob) -> Work | None:
    """Read afresh for each run, so that an edited job or step file counts. None for an event."""
    payload, own_pool = job.payload, Pool(f"cron {job.job_id}")
    work: Work
    match payload.kind:
        case PayloadKind.COMMAND:
            work = (
                Launch(["/bin/sh", "-c", payload.value], payload.cwd, arguments.environment(payload.arguments)),
                own_pool,
            )
        case PayloadKind.JOB:
            work = jobs.work_of(settings, payload.value, payload.arguments)
        case PayloadKind.FLOW:
            work = replace(
                read_plan(
                    Path(payload.value),
                    payload.arguments,
                    settings.rules.people,
                    Path(payload.cwd),
                    settings.current.agents,
                ),
                pool=own_pool,
            )
        case PayloadKind.MESSAGE:
            work = asking.work_of(settings, MAIN, payload.value, own_pool)
        case PayloadKind.SYSTEM_EVENT:
            return None
    if isinstance(work, Plan):
        return replace(work, timeout=payload.timeout or work.timeout, node=payload.node)
    return replace(work[0], timeout=payload.timeout or work[0].timeout, node=payload.node), work[1]


async def fire_if_due(tx: Tx, settings: SettingsProvider, job_id: str) -> None:
    job = await cron_jobs.with_id(tx, job_id)
    if job and (run := await history.claim_slot(tx, job)):
        await _start(tx, settings, job, run)


async def run_by_hand(tx: Tx, settings: SettingsProvider, job: CronJob, follows: Task | None = None) -> Task:
    """This leaves the schedule alone. A retry tells its result, since somebody is waiting for it."""
    return await _start(tx, settings, job, await history.claim_by_hand(tx, job), follows)


async def resume(tx: Tx, job: CronJob, follows: Task) -> Task:
    """A run for an earlier run's flow to go on in."""
    return await transitions.start(tx, await _new_run(tx, job, await history.claim_by_hand(tx, job), follows))


async def cancel_blocked_flows(tx: Tx, job: CronJob, reason: str) -> None:
    of_this_job = "EXISTS (SELECT 1 FROM task_runs WHERE task_id = source_task_id AND source_id = :job)"
    for flow in await records.select(tx, f"{records.LIVE} AND status = 'blocked' AND {of_this_job}", job=job.job_id):
        await flow_transitions.cancel(tx, flow, reason)


async def _new_run(
    tx: Tx, job: CronJob, run: int, follows: Task | None, launch: tuple[Launch, Pool] | None = None
) -> Task:
    requester = job.requester_among(tx.people)
    is_prompt = launch is not None and launch[0].prompt is not None
    new = NewTask(
        job.name,
        Asking(origin=job.origin, requester=requester, created_by=SERVICE),
        runtime=Runtime.CRON,
        notify_policy=NotifyPolicy.DONE_ONLY if follows else NotifyPolicy.SILENT,
        follows=follows,
        source_id=job.job_id,
        run_id=f"cron:{job.job_id}:{run}",
        child_session_key=await _agent_session(tx, job, run, requester) if is_prompt else None,
        launch=launch,
    )
    task = await creation.create(tx, new)
    await history.link(tx, run, task)
    return task


async def _start(tx: Tx, settings: SettingsProvider, job: CronJob, run: int, follows: Task | None = None) -> Task:
    problem = None
    try:
        work = work_of(settings, job)
    except (Invalid, NotFound) as error:
        work, problem = None, error
    await cancel_blocked_flows(tx, job, "A later run has taken its place.")
    task = await _new_run(tx, job, run, follows, work if isinstance(work, tuple) else None)
    if isinstance(work, tuple):
        return task
    task = await transitions.start(tx, task)
    if isinstance(work, Plan):
        try:
            await steps.start(tx, work, Asking(created_by=SERVICE), for_run=task, shows_card=job.announce)
        except (Invalid, Conflict) as error:
            return await transitions.end(tx, task, Outcome(Status.FAILED, error=str(error)))
        return task
    if problem:
        return await transitions.end(tx, task, Outcome(Status.FAILED, error=str(problem)))
    facts = Facts(title=job.name, text=tx.scrub(job.payload.value))
    await notices.owe(
        tx, Kind.EVENT, facts, session_key=task.requester_session_key, requester=task.requested_by, origin=task.origin
    )
    return await transitions.end(tx, task, Outcome(Status.SUCCEEDED, "The event was queued."))


async def _agent_session(tx: Tx, job: CronJob, run: int, requester: str) -> str:
    key, kind = {
        "main": (direct_session(requester), sessions.Kind.CHAT),
        "isolated": (f"agent:main:cron:{job.job_id}:run:{run}", sessions.Kind.CRON_RUN),
    }.get(job.session_target, (f"agent:main:{job.session_target}", sessions.Kind.NAMED))
    return (await sessions.ensure(tx, key, MAIN, kind)).session_key
