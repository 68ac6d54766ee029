"""Find the named job or the cron job that a task or flow is a run of."""

from dataclasses import dataclass, field

from ledger.cron import jobs as cron_jobs
from ledger.cron.jobs import CronJob, PayloadKind
from ledger.flows import records as flows
from ledger.flows.records import Flow
from ledger.tasks import attempts, related
from ledger.tasks.records import SERVICE, Runtime, Task
from ledger.transaction import Tx


@dataclass(frozen=True)
class JobRun:
    job: str | None = None
    values: dict[str, str] = field(default_factory=dict)  # Not masked.
    cron_job: CronJob | None = None


async def job_run_of(tx: Tx, subject: Task | Flow) -> JobRun:
    """Find the job that a task or flow is a run of.

    A step counts as its flow. Only the service's own work is a run, so a reporter cannot pose as a job.
    """
    if isinstance(subject, Flow):
        runs = await related.with_ids(tx, [subject.source_task_id]) if subject.source_task_id else []
        cron_job = await _cron_job_of(tx, runs[0]) if runs else None
        return JobRun(plan.job, plan.arguments, cron_job) if (plan := subject.plan) else JobRun()
    if subject.created_by != SERVICE:
        return JobRun()
    cron_job = await _cron_job_of(tx, subject)
    attempt = await attempts.of(tx, subject.task_id)
    if attempt and attempt.command and attempt.command.job:
        return JobRun(attempt.command.job, attempt.command.arguments, cron_job)
    if cron_job:
        payload = cron_job.payload
        is_named = payload.kind is PayloadKind.JOB and attempt is None
        return JobRun(payload.value if is_named else None, payload.arguments, cron_job)
    return await job_run_of(tx, await flows.get(tx, subject.parent_flow_id)) if subject.parent_flow_id else JobRun()


async def _cron_job_of(tx: Tx, task: Task) -> CronJob | None:
    return await cron_jobs.with_id(tx, task.source_id) if task.runtime is Runtime.CRON else None
