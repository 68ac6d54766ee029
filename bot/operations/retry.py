"""Retry a task or flow that the service started: prepare it outside any transaction, then submit it in one."""

import asyncio
from dataclasses import dataclass, replace

from bot.operations import history, job_approvals, owners
from bot.operations.access import Access, require_agent, require_job
from bot.operations.lookup import Finder, find_to_change
from bot.runtimes import cron, jobs
from bot.settings.provider import SettingsProvider
from ledger.cron import jobs as cron_jobs
from ledger.cron.jobs import CronJob, PayloadKind
from ledger.database import Ledger
from ledger.errors import Conflict, Forbidden
from ledger.flows import engine, lookup, records
from ledger.flows.plan import Plan
from ledger.flows.records import Flow
from ledger.people.history import Action
from ledger.tasks import attempts, creation, related, timeline
from ledger.tasks import records as tasks
from ledger.tasks.launches import Command
from ledger.tasks.ownership import Requester
from ledger.tasks.records import MAIN, SERVICE, ResultRecipient, Runtime, Task
from ledger.tasks.subject import named
from ledger.transaction import Tx


async def what_to_retry(tx: Tx, subject: Task | Flow) -> Task | Flow:
    """Return the flow for a step or for a cron run that was a flow, so that finished steps stay finished."""
    return (await lookup.step_flow_of(tx, subject) if isinstance(subject, Task) else None) or subject


@dataclass(frozen=True)
class Rights:
    """What a retry would use, and so whose `allow` it must pass."""

    job: str | None = None
    agent: str | None = None
    cron_requester: str | None = None


async def rights_for(tx: Tx, subject: Task | Flow) -> Rights:
    if isinstance(subject, Flow):
        return Rights(plan.job if (plan := subject.plan) else None)
    if subject.runtime is Runtime.CRON and (job := await cron_jobs.with_id(tx, subject.source_id)):
        # A retry runs the job as it is now, which may differ from what that run did.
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
    subject: Task | Flow
    work: jobs.PreparedJob | cron.PreparedRun | None  # None to use what is stored with the subject.

    @property
    def is_cron_run(self) -> bool:
        return (
            bool(self.subject.source_task_id)
            if isinstance(self.subject, Flow)
            else isinstance(self.work, cron.PreparedRun)
        )


async def retry(
    ledger: Ledger, settings: SettingsProvider, access: Access, ref: str, find: Finder[Task | Flow]
) -> Task | Flow:
    return await ledger.write(submit_retry, settings, access, await prepare_retry(ledger, settings, access, ref, find))


async def prepare_retry(
    ledger: Ledger, settings: SettingsProvider, access: Access, ref: str, find: Finder[Task | Flow]
) -> PreparedRetry:
    found = await ledger.read(find_to_change, access, ref, owners.reaching_owned(access, find))
    subject = await ledger.read(what_to_retry, found)
    await ledger.read(_require_rights, settings, access, subject)
    return PreparedRetry(subject, await _load_work(ledger, settings, subject))


async def _require_rights(tx: Tx, settings: SettingsProvider, access: Access, subject: Task | Flow) -> None:
    await owners.require_control(tx, access, subject, "retry it")
    if (actor := access.actor) is None:
        return
    rights = await rights_for(tx, subject)
    if not rights.agent and await owners.may_retry(tx, access, subject):
        return
    if not (actor.operator or rights.job or rights.cron_requester in (None, actor.person_id)):
        raise Forbidden(f"That cron job now belongs to {tx.people.name_of(rights.cron_requester or '')}.")
    if rights.job:
        require_job(actor, settings, rights.job)
    if rights.agent:
        require_agent(actor, settings, rights.agent)


async def _load_work(
    ledger: Ledger, settings: SettingsProvider, subject: Task | Flow
) -> jobs.PreparedJob | cron.PreparedRun | None:
    """Check the subject's values against its job as that is now, and read what it would run."""
    if isinstance(subject, Flow):
        if subject.can_be_retried and (plan := subject.plan) and plan.job:
            job_approvals.require_in_plan(plan, job := jobs.named(settings, plan.job))
            await asyncio.to_thread(job.values_from, plan.arguments, plan.job)
        return None
    source = await ledger.read(_source_of, subject)
    if isinstance(source, CronJob):
        return await cron.prepare(settings, source)
    if source.command and source.command.job:
        return await jobs.prepare(settings, source.command.job, source.command.arguments)
    return None


async def submit_retry(tx: Tx, settings: SettingsProvider, access: Access, prepared: PreparedRetry) -> Task | Flow:
    """Start one new, linked task, however often it is asked for. A flow goes on as itself."""
    await _require_rights(tx, settings, access, prepared.subject)  # The settings may have changed meanwhile.
    if isinstance(prepared.subject, Flow):
        await history.record(tx, Action.RETRY, access.author, prepared.subject)
        flow = await records.get(tx, prepared.subject.flow_id)
        if flow.can_be_retried and (plan := flow.plan) and plan.job:
            flow = await job_approvals.follow_in_flow(tx, flow, jobs.named(settings, plan.job))
        return await _resume_flow(tx, flow)
    subject = await tasks.get(tx, prepared.subject.task_id)
    source = await _source_of(tx, subject)
    if isinstance(prepared.work, cron.PreparedRun):
        task = await cron.run_now(tx, prepared.work, subject, access.as_asker())
    else:
        assert isinstance(source, attempts.Attempt)
        work = prepared.work.work if prepared.work else (source.launch, source.pool)
        if isinstance(work, Plan):
            raise Conflict(f"The job {subject.source_id} has become a flow. Start it afresh with /tasks run.")
        await jobs.require_node(tx, work)
        person_id = access.actor.person_id if access.actor else None
        requester = Requester(person_id=person_id, created_by=SERVICE, asked_in_chat=person_id is not None)
        if person_id is None and isinstance(work[0], Command) and work[0].approval:
            requester = Requester(person_id=tx.people.owner, created_by=SERVICE)  # Whom `self_approve` leaves out.
        if source.prompt:  # It acts with its author's rights, and never with those of whoever pressed Retry.
            requester = Requester(created_by=SERVICE, asked_in_chat=subject.asked_in_chat)
        recipient = ResultRecipient.FILES if source.command and source.command.makes_files else None
        task = await creation.create(tx, replace(creation.like(subject, requester), launch=work, tells=recipient))
    await _link(tx, subject, task)
    await history.record(tx, Action.RETRY, access.author, task, f"in place of {subject.task_id}")
    return task


async def _source_of(tx: Tx, task: Task) -> CronJob | attempts.Attempt:
    """Return what a retry would start from. Raises `Conflict` if there can be none."""
    about = named(task)
    if task.retried_as:
        raise Conflict(f"{about} was already retried, as {task.retried_as}.")
    if not task.can_be_retried:
        is_ours = task.launched or (task.runtime is Runtime.CRON and task.created_by == SERVICE)
        why = f"its status is {task.status}" if is_ours else "Taskbell did not start it"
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
    """Resume a flow. That of a cron run gets a new run of its job, which sends the result."""
    if not (flow.can_be_retried and flow.is_readable):
        return await engine.retry(tx, flow)  # It raises, with the reason.
    for run in await related.with_ids(tx, [flow.source_task_id]):
        if job := await cron_jobs.with_id(tx, run.source_id):
            later = await cron.resume(tx, job, run)
            await _link(tx, run, later)
            return await engine.retry(tx, flow, later)
    return await engine.retry(tx, flow)


async def _link(tx: Tx, earlier: Task, later: Task) -> None:
    await tasks.update(tx, earlier, retried_as=later.task_id)
    await timeline.record(tx, earlier.task_id, "retried", f"as {later.task_id}")
