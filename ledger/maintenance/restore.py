"""Make a ledger that comes from a backup safe to serve. It knows nothing of what happened after the backup."""

from dataclasses import dataclass

from ledger import approvals
from ledger.agents import recovery, turns
from ledger.checks import interruptions
from ledger.cron import jobs as cron_jobs
from ledger.delivery.messages import UNSENT
from ledger.flows import records as flows
from ledger.flows import transitions as flow_transitions
from ledger.inlets import ping_keys, webhooks
from ledger.people import sign_ins, tokens
from ledger.tasks import records as tasks
from ledger.tasks import transitions
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import ACTIVE, Status
from ledger.transaction import Tx

_CAUSE = "The ledger was restored from a backup in which this had not ended. It may have run since"


@dataclass(frozen=True)
class Restored:
    labelled_notices: int
    stopped: list[str]  # The ids of the tasks and flows that now wait for a person to retry them.
    confirming_commands: list[str]  # What lets its tokens, webhooks, ping keys and ping URLs work again.


async def settle(tx: Tx) -> Restored:
    labelled = await tx.rows("UPDATE notices SET unsettled = TRUE WHERE state <> 'delivered' RETURNING 1")
    await tx.run(f"UPDATE messages SET unsettled = TRUE WHERE {UNSENT}")
    await interruptions.allow_for_restore(tx)  # Before their runs are given up.
    stopped = [*await _block_flows(tx), *await _give_up_tasks(tx)]
    for turn in await turns.select(tx, turns.OPEN):
        await recovery.close_turn(tx, turn)
    # A question may have been declined since, and a form sent.
    for question in await approvals.select(tx, "decision IS NULL AND created_by IS NOT NULL"):
        await approvals.close(tx, question, approvals.WITHDRAWN, "the ledger was restored from a backup")
    await tx.run("DELETE FROM forms")
    # Whatever came due since may have run, so schedules count from now.
    for job in await cron_jobs.due(tx):
        await tx.update("cron_jobs", {"job_id": job.job_id}, next_run_at=job.schedule.next_after(tx.now))
    await tx.run("UPDATE services SET stopped = TRUE")
    await sign_ins.sign_out_all(tx)
    return Restored(len(labelled), stopped, await _distrust_secrets(tx))


async def _distrust_secrets(tx: Tx) -> list[str]:
    for table in ("reporter_tokens", "webhooks", "ping_keys"):
        await tx.run(f"UPDATE {table} SET unconfirmed = TRUE")
    names = {
        "tokens": [token.name for token in await tokens.every(tx)],
        "webhooks": [webhook.name for webhook in await webhooks.every(tx)],
    }
    commands = [f"taskbell {kind} confirm {' '.join(own)}" for kind, own in names.items() if own]
    if await tx.rows("UPDATE checks SET unconfirmed = TRUE WHERE job_id IS NULL RETURNING 1"):
        commands.append("taskbell checks confirm --all")
    return commands + [key.confirming_command(tx.people) for key in await ping_keys.every(tx)]


async def _block_flows(tx: Tx) -> list[str]:
    driven = await flows.select(tx, f"{flows.LIVE} AND status <> 'blocked' AND plan_json IS NOT NULL ORDER BY seq")
    for flow in driven:
        await approvals.withdraw(tx, flow.link)
        cause = f"{_CAUSE}, so check before you retry it."
        await flow_transitions.block(tx, await flows.get(tx, flow.flow_id), None, cause, wait_json=None)
    return [flow.flow_id for flow in driven]


async def _give_up_tasks(tx: Tx) -> list[str]:
    """End every active task as lost. A reporter that is still at work goes on as a new task."""
    await tx.run("UPDATE task_launches SET state = 'over' WHERE state <> 'over'")
    active = await tasks.select(tx, f"{ACTIVE} ORDER BY seq")
    for task in active:
        outcome = Outcome(Status.LOST, error=f"{_CAUSE}{', so check before you retry it' if task.launched else ''}.")
        await transitions.end(tx, await tasks.get(tx, task.task_id), outcome)
    return [task.task_id for task in active if task.launched and not task.parent_flow_id]
