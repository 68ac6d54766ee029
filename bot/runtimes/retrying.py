"""Start again what the service itself started."""

from dataclasses import replace

from bot.runtimes import cron, jobs
from bot.settings.provider import SettingsProvider
from ledger import creation, launches, tasks, timeline
from ledger.cron import jobs as cron_jobs
from ledger.errors import Conflict
from ledger.flows import records, steps
from ledger.flows.plan import Plan
from ledger.flows.records import Flow
from ledger.ownership import Asking
from ledger.tasks import Runtime, Task, Tells
from ledger.transaction import Tx


async def what_to_retry(tx: Tx, subject: Task | Flow) -> Task | Flow:
    """A step, or a cron run that was a flow, is retried by its flow going on. Finished steps then stay finished."""
    if isinstance(subject, Flow):
        return subject
    found = await records.select(
        tx, "flow_id = :flow OR source_task_id = :task", flow=subject.parent_flow_id, task=subject.task_id
    )
    return next((flow for flow in found if flow.runs_steps), subject)


async def agent_of(tx: Tx, subject: Task | Flow) -> str | None:
    """The agent whose `allow` a retry must pass."""
    attempt = await launches.of(tx, subject.ref)
    return attempt.launch.prompt.agent if attempt and attempt.launch.prompt else None


async def job_of(tx: Tx, subject: Task | Flow) -> str | None:
    """The named job whose `allow` a retry must pass."""
    if isinstance(subject, Flow):
        return Plan.from_json(subject.plan_json).job if subject.plan_json and subject.is_readable else None
    attempt = await launches.of(tx, subject.task_id)
    return attempt.launch.job if attempt else None


async def retry(tx: Tx, settings: SettingsProvider, subject: Task | Flow, asking: Asking) -> Task | Flow:
    """One new, linked task, however often it is asked for. A flow goes on as itself."""
    if isinstance(subject, Flow):
        return await steps.retry(tx, subject)
    about = f"{subject.title} ({subject.task_id})"
    if subject.retried_as:
        raise Conflict(f"{about} was already retried, as {subject.retried_as}.")
    if not subject.can_be_retried:
        is_ours = subject.launched or subject.runtime is Runtime.CRON
        why = f"its status is {subject.status}" if is_ours and not subject.imported else "Taskbell did not start it"
        raise Conflict(f"{about} cannot be retried: {why}.")
    attempt = await launches.of(tx, subject.task_id)
    if attempt and attempt.state == "claimed":
        raise Conflict(f"{about} is still being stopped. Try again in a moment.")
    if subject.runtime is Runtime.CRON:
        job = await cron_jobs.with_id(tx, subject.source_id)
        if job is None:
            raise Conflict(f"{about} cannot be retried: its cron job was removed.")
        task = await cron.run_by_hand(tx, settings, job, follows=subject)
    else:
        assert attempt is not None
        launch = attempt.launch
        work = jobs.work_of(settings, launch.job, launch.arguments) if launch.job else (launch, attempt.pool)
        if isinstance(work, Plan):
            raise Conflict(f"The job {launch.job} has become a flow. Start it afresh with /tasks run.")
        task = await creation.create(
            tx, replace(creation.like(subject, asking), launch=work, tells=Tells.FILES if launch.makes_files else None)
        )
    await tasks.update(tx, subject, retried_as=task.task_id)
    await timeline.record(tx, subject.task_id, "retried", f"as {task.task_id}")
    return task
