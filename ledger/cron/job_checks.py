"""Keep each cron job's check in step with it. The check alerts where the job's failures go."""

from ledger.checks import definitions, incidents, records
from ledger.checks.records import Check
from ledger.tasks.ownership import Requester
from ledger.transaction import Tx

_BY_DISABLING = "disabling its cron job"


async def update(
    tx: Tx, job_id: str, name: str, requester: Requester, *, tz: str, named_job: str | None, enabled: bool
) -> Check:
    before = await records.of_job(tx, job_id)
    name = await definitions.free_name(
        tx, requester.person_id or tx.people.owner, name, before.check_id if before else ""
    )
    if before is None:
        return await definitions.add(tx, name, requester, job_id=job_id, tz=tz, named_job=named_job)
    check = await definitions.edit(tx, before, requester, name=name, tz=tz, named_job=named_job)
    # A job that is switched off cannot recover, so nobody is reminded of it.
    if not enabled and check.down_since is not None and not check.acknowledged_by:
        return await incidents.settle(tx, check._replace(acknowledged_by=_BY_DISABLING))
    if enabled and check.acknowledged_by == _BY_DISABLING:
        return await incidents.settle(tx, check._replace(acknowledged_by=None, last_told_at=tx.now))
    return check


async def alert(tx: Tx, job_id: str, text: str, *, takes_it_down: bool = True) -> None:
    if check := await records.of_job(tx, job_id):
        await (incidents.miss if takes_it_down else incidents.note)(tx, check, text)
