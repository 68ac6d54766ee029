"""Who answers for a check, besides its requester and the operators."""

from ledger.checks import records
from ledger.checks.records import Check
from ledger.tasks.records import Task
from ledger.transaction import Tx


def of_check(tx: Tx, check: Check) -> list[str]:
    """List the ids of those who may mute it, and read and retry its runs."""
    return [*tx.people.expand(check.owners), *tx.people.named_by(tx.people.job_owners.get(check.named_job or "", ()))]


async def of_run(tx: Tx, task: Task) -> list[str]:
    check = await records.with_id(tx, task.check_id)
    return of_check(tx, check) if check else []
