"""Keep the approval that a run waits for in line with its job's `approval` in the settings."""

from dataclasses import replace

from bot.settings.jobs import JobSettings
from ledger import approvals
from ledger.approvals import Approvers
from ledger.errors import Conflict
from ledger.flows import held_tasks, records
from ledger.flows.held_tasks import JOB_APPROVAL
from ledger.flows.plan import Plan, Step
from ledger.flows.records import Flow
from ledger.tasks.records import Runtime, Task
from ledger.transaction import Tx


async def follow_in_task(tx: Tx, task: Task, job: JobSettings) -> None:
    if question := await held_tasks.question_of(tx, task):
        wanted = _approvers(tx, job, question.approvers, is_cron_run=task.runtime is Runtime.CRON)
        await approvals.set_approvers(tx, question, task, wanted)


async def follow_in_flow(tx: Tx, flow: Flow, job: JobSettings) -> Flow:
    """The stored plan changes too, since a flow that is queued or retried asks from that."""
    if (plan := flow.plan) is None or (step := plan.by_path.get(JOB_APPROVAL)) is None or step.gate is None:
        return flow
    wanted = _approvers(tx, job, step.gate.approvers, is_cron_run=flow.source_task_id is not None)
    if wanted == step.gate.approvers:
        return flow
    if question := await held_tasks.question_of(tx, flow):
        await approvals.set_approvers(tx, question, flow, wanted)
    changed = Step(JOB_APPROVAL, gate=replace(step.gate, approvers=wanted))
    return await records.update(tx, flow, plan_json=replace(plan, steps=(changed, *plan.steps[1:])).to_json())


def require_in_plan(plan: Plan, job: JobSettings) -> None:
    """Refuse to go on with steps that were stored before their job needed an approval."""
    if job.approval and JOB_APPROVAL not in plan.by_path:
        raise Conflict(f"The job {plan.job} now needs an approval. Start it afresh with /tasks run.")


def _approvers(tx: Tx, job: JobSettings, before: Approvers, *, is_cron_run: bool) -> Approvers:
    if (wanted := job.approval) is None:
        return before
    names = None if wanted.approvers is None else tx.people.references(wanted.approvers)
    # A scheduled run leaves nobody out.
    return Approvers(names, wanted.self_approve or (is_cron_run and before.self_approve), wanted.count)
