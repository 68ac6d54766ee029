"""Start again what the service itself started: prepare it outside any transaction, and then submit it in one."""

import asyncio
from dataclasses import dataclass, replace

from bot.runtimes import cron, jobs
from bot.settings.provider import SettingsProvider
from ledger.cron import jobs as cron_jobs
from ledger.cron.jobs import CronJob, PayloadKind
from ledger.database import Ledger
from ledger.errors import Conflict
from ledger.flows import engine, records
from ledger.flows.lookup import find_task_or_flow
from ledger.flows.plan import Plan
from ledger.flows.records import Flow
from ledger.tasks import attempts, creation, timeline
from ledger.tasks import records as tasks
from ledger.tasks.ownership import Requester
from ledger.tasks.records import MAIN, SERVICE, ResultRecipient, Runtime, Task
from ledger.transaction import Tx


async def what_to_retry(tx: Tx, subject: Task | Flow) -> Task | Flow:
    """A step, or a cron run that was a flow, is retried by its flow going on. Finished steps then stay finished."""
    if isinstance(subject, Flow):
        return subject
    found = await records.select(
        tx,
        "flow_id = :flow OR (source_task_id = :task AND status <> 'cancelled')",
        flow=subject.parent_flow_id,
        task=subject.task_id,
    )
    return next((flow for flow in found if flow.runs_steps), subject)


@dataclass(frozen=True)
class Rights:
    """What a retry would use, and so whose `allow` it must pass."""

    job: str | None = None
    agent: str | None = None
    cron_requester: str | None = None


async def rights_for(tx: Tx, subject: Task | Flow) -> Rights:
    if isinstance(subject, Flow):
        return Rights(Plan.from_json(subject.plan_json).job if subject.plan_json and subject.is_readable else None)
    if subject.runtime is Runtime.CRON and (job := await cron_jobs.with_id(tx, subject.source_id)):
        # As the job is now, which may not be what that run did.
        kind, value = job.payload.kind, job.payload.value
        return Rights(
            value if kind is PayloadKind.JOB else None, MAIN if kind is PayloadKind.MESSAGE else None, job.requested_by
        )
    attempt = await attempts.of(tx, subject.task_id)
    if attempt and attempt.command:
        return Rights(attempt.command.job, MAIN if attempt.command.makes_files else None)
    return Rights(agent=attempt.prompt.agent if attempt and attempt.prompt else None)


@dataclass(frozen=True)
class PreparedRetry:
    """With no `work`, the subject goes on, or runs again, as it is stored."""

    subject: Task | Flow
    work: jobs.PreparedJob | cron.PreparedRun | None = None


async def retry_as_operator(ledger: Ledger, settings: SettingsProvider, lookup: str) -> Task | Flow:
    subject = await ledger.read(what_to_retry, await ledger.read(find_task_or_flow, lookup, to_change=True))
    return await ledger.write(submit, await prepare(ledger, settings, subject), Requester(created_by=SERVICE))


async def prepare(ledger: Ledger, settings: SettingsProvider, subject: Task | Flow) -> PreparedRetry:
    """Check the subject's values against its job as that is now, and read what it would run."""
    if isinstance(subject, Flow):
        if subject.can_be_retried and subject.plan_json and subject.is_readable:
            plan = Plan.from_json(subject.plan_json)
            if plan.job:
                await asyncio.to_thread(jobs.named(settings, plan.job).values_from, plan.arguments, plan.job)
        return PreparedRetry(subject)
    source = await ledger.read(_source_of, subject)
    if isinstance(source, CronJob):
        return PreparedRetry(subject, await cron.prepare(settings, source))
    if source.command and source.command.job:
        return PreparedRetry(subject, await jobs.prepare(settings, source.command.job, source.command.arguments))
    return PreparedRetry(subject)


async def submit(tx: Tx, prepared: PreparedRetry, asking: Requester) -> Task | Flow:
    """One new, linked task, however often it is asked for. A flow goes on as itself."""
    if isinstance(prepared.subject, Flow):
        return await _resume_flow(tx, await records.get(tx, prepared.subject.flow_id))
    subject = await tasks.get(tx, prepared.subject.task_id)
    source = await _source_of(tx, subject)
    if isinstance(prepared.work, cron.PreparedRun):
        task = await cron.run_now(tx, prepared.work, follows=subject)
    else:
        assert isinstance(source, attempts.Attempt)
        work = prepared.work.work if prepared.work else (source.launch, source.pool)
        if isinstance(work, Plan):
            raise Conflict(f"The job {subject.source_id} has become a flow. Start it afresh with /tasks run.")
        # A prompt acts with its author's rights, and never with those of whoever pressed Retry.
        asking = replace(asking, requester=None, asked_in_chat=subject.asked_in_chat) if source.prompt else asking
        recipient = ResultRecipient.FILES if source.command and source.command.makes_files else None
        task = await creation.create(tx, replace(creation.like(subject, asking), launch=work, tells=recipient))
    await _link(tx, subject, task)
    return task


async def _source_of(tx: Tx, task: Task) -> CronJob | attempts.Attempt:
    """What a retry would start from. Raises `Conflict` if there can be none."""
    about = f"{task.title} ({task.task_id})"
    if task.retried_as:
        raise Conflict(f"{about} was already retried, as {task.retried_as}.")
    if not task.can_be_retried:
        is_ours = task.launched or task.runtime is Runtime.CRON
        why = f"its status is {task.status}" if is_ours and not task.imported else "Taskbell did not start it"
        raise Conflict(f"{about} cannot be retried: {why}.")
    attempt = await attempts.of(tx, task.task_id)
    if attempt and attempt.state == "claimed":
        raise Conflict(f"{about} is still being stopped. Try again in a moment.")
    if task.runtime is not Runtime.CRON:
        assert attempt is not None
        return attempt
    if job := await cron_jobs.with_id(tx, task.source_id):
        return job
    raise Conflict(f"{about} cannot be retried: its cron job was removed.")


async def _resume_flow(tx: Tx, flow: Flow) -> Flow:
    """The flow of a cron run goes on as a new run of that job, which then tells what the job tells."""
    if not (flow.can_be_retried and flow.is_readable):
        return await engine.retry(tx, flow)  # Which says why not.
    for run in await tasks.select(tx, "task_id = :id", id=flow.source_task_id):
        if job := await cron_jobs.with_id(tx, run.source_id):
            later = await cron.resume(tx, job, run)
            await _link(tx, run, later)
            return await engine.retry(tx, flow, later)
    return await engine.retry(tx, flow)


async def _link(tx: Tx, earlier: Task, later: Task) -> None:
    await tasks.update(tx, earlier, retried_as=later.task_id)
    await timeline.record(tx, earlier.task_id, "retried", f"as {later.task_id}")
