"""Record what someone did to a task or a flow."""

from bot.runtimes.job_runs import job_run_of
from ledger.flows.environment import shown
from ledger.flows.records import Flow
from ledger.people import history
from ledger.people.history import Action, Author
from ledger.tasks.records import Task
from ledger.transaction import Tx


async def record(tx: Tx, action: Action, author: Author, subject: Task | Flow, detail: str = "") -> None:
    """Record an action with the subject's job and values, in the transaction of its effect."""
    run = await job_run_of(tx, subject)
    name, values = run.job or (run.cron_job.name if run.cron_job else None), shown(run.values)
    detail = detail.removeprefix(f"{subject.title}: ").removeprefix(f"{subject.title} › ")
    await history.record(tx, action, author, subject.title, ref=subject.ref, job=name, values=values, detail=detail)
