"""Connect each feature to the life of a task. To react to tasks, add a function here, and nothing in `tasks/`."""

from ledger import approvals
from ledger.agents import subagents
from ledger.checks import alerts
from ledger.checks import runs as check_runs
from ledger.cron import runs as cron_runs
from ledger.delivery import live_cards, notices, results
from ledger.flows import held_tasks
from ledger.flows import task_hooks as flows
from ledger.flows import transitions as flow_transitions
from ledger.inlets import ci_runs
from ledger.tasks import attempts, hooks
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import Task
from ledger.transaction import Tx

# Each decides who is notified of a task's end, or returns None to leave that to the next.
_NOTIFIERS = (ci_runs.run_ended, cron_runs.run_ended, subagents.task_ended, check_runs.task_ended)


def install() -> None:
    hooks.created[:] = check_runs.task_created, live_cards.task_created, flows.task_created, held_tasks.task_created
    hooks.changed[:] = live_cards.mark_outdated, flows.task_changed
    hooks.ended[:] = approvals.task_ended, attempts.task_ended, _notify_of_end
    notices.splitters[:] = (alerts.split_by_person,)
    hooks.closed[:] = (subagents.notify_for_children,)
    hooks.late_result[:] = check_runs.late_result, results.notify_late
    hooks.known_outcome[:] = (cron_runs.result_of,)
    flow_transitions.changed[:] = (check_runs.flow_changed,)
    approvals.settled[:] = (held_tasks.question_settled,)


async def _notify_of_end(tx: Tx, task: Task) -> Task:
    remark = await attempts.earlier_attempt(tx, task)
    payload = await results.payload_with_host(tx, task, Outcome.of(task), task.ended_at or tx.now, remark)
    for notifier in _NOTIFIERS:
        if notified := await notifier(tx, task, payload):
            return notified
    return await results.notify_unless_silent(tx, task, payload)
