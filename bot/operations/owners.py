"""The rights of a job's or a check's owners over its runs: they may read the logs, and retry."""

from bot.operations.access import Access
from bot.operations.lookup import Finder, S
from bot.runtimes.job_runs import job_run_of
from ledger.checks import owners as check_owners
from ledger.checks import records as checks
from ledger.errors import Ambiguous, Forbidden, NotFound
from ledger.flows.records import Flow
from ledger.tasks.lookup import EVERYTHING, Scope
from ledger.tasks.records import Task
from ledger.transaction import Tx


async def owners_of(tx: Tx, subject: Task | Flow) -> list[str]:
    run = await job_run_of(tx, subject)
    owners = tx.people.named_by(tx.people.job_owners.get(run.job or "", ()))
    if run.cron_job and (check := await checks.of_job(tx, run.cron_job.job_id)):
        return owners + check_owners.of_check(tx, check)
    return owners + await check_owners.of_run(tx, subject) if isinstance(subject, Task) else owners


async def may_retry(tx: Tx, access: Access, subject: Task | Flow) -> bool:
    """Whether they own what a retry would start. A cron job runs as it is now, which may be another job."""
    cron_job = (await job_run_of(tx, subject)).cron_job if isinstance(subject, Task) else None
    if access.actor and cron_job and (check := await checks.of_job(tx, cron_job.job_id)):
        return access.actor.person_id in check_owners.of_check(tx, check)
    return await is_owner(tx, access, subject)


async def is_owner(tx: Tx, access: Access, subject: Task | Flow) -> bool:
    return access.actor is not None and access.actor.person_id in await owners_of(tx, subject)


async def require_control(tx: Tx, access: Access, subject: Task | Flow, doing: str) -> None:
    """As `Access.require_control`, but owners pass too."""
    try:
        access.require_control(subject, doing)
    except Forbidden:
        if not await owners_of(tx, subject):
            raise
        if not await is_owner(tx, access, subject):
            raise Forbidden(f"Only the requester of {subject.ref}, its owners and operators can {doing}.") from None


def reaching_owned(access: Access, find: Finder[S]) -> Finder[S]:
    """Widen a lookup: in their DM, an owner also reaches a run from another chat, by its whole id."""

    async def find_also_owned(tx: Tx, ref: str, scope: Scope, /, *, to_change: bool = False) -> S:
        try:
            return await find(tx, ref, scope, to_change=to_change)
        except NotFound:
            subject = await _with_id(tx, ref, find) if access.actor and access.actor.place.is_direct else None
            if subject and await is_owner(tx, access, subject):
                return subject
            raise

    return find_also_owned


async def _with_id(tx: Tx, ref: str, find: Finder[S]) -> S | None:
    try:
        subject = await find(tx, ref, EVERYTHING, to_change=False)
    except (NotFound, Ambiguous):
        return None
    return subject if subject.ref == ref.strip().lower() else None
