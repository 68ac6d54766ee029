"""Tell where a retry could start, so that it is offered nowhere else."""

from collections.abc import Iterable

from bot.errors import CommandError
from bot.operations.access import CONTROL_UI
from bot.operations.retry import PreparedRetry, prepare_retry, rights_for, what_to_retry
from bot.runtimes import jobs
from bot.runtimes.prompts import agent_named
from bot.settings.provider import SettingsProvider
from ledger.database import Ledger
from ledger.errors import LedgerError
from ledger.flows import retries
from ledger.flows.lookup import find_task_or_flow
from ledger.flows.plan import Plan
from ledger.flows.records import Flow
from ledger.tasks import related
from ledger.tasks.records import Task
from ledger.transaction import Tx


async def among(ledger: Ledger, settings: SettingsProvider, subjects: Iterable[Task | Flow]) -> set[str]:
    """Name those for which the owner's retry gets past every check that changes nothing."""
    offered = set()
    for subject in subjects:
        if subject.can_be_retried and not (isinstance(subject, Task) and subject.retried_as):
            try:
                prepared = await prepare_retry(ledger, settings, CONTROL_UI, subject.ref, find_task_or_flow)
                if await ledger.read(_can_start, settings, subject, prepared):
                    offered.add(subject.ref)
            except (LedgerError, CommandError):
                continue
    return offered


async def _can_start(tx: Tx, settings: SettingsProvider, shown: Task | Flow, prepared: PreparedRetry) -> bool:
    subject, work = prepared.subject, prepared.work
    if isinstance(subject, Flow):
        step = shown if isinstance(shown, Task) and shown.parent_flow_id == subject.flow_id else None
        if step and not await retries.would_run_again(tx, subject.flow_id, step):
            return False
        return subject.can_be_retried and subject.is_readable
    if not subject.is_command and (agent := (await rights_for(tx, subject)).agent):
        agent_named(settings, agent)
    has_become_a_flow = isinstance(work, jobs.PreparedJob) and isinstance(work.work, Plan)
    return not has_become_a_flow


async def retry_under_way(tx: Tx, ref: str) -> Task | Flow | None:
    """Return what an earlier retry of a task or flow started, if there was one."""
    subject = await what_to_retry(tx, await find_task_or_flow(tx, ref))
    if isinstance(subject, Task):
        return next(iter(await related.with_ids(tx, [subject.retried_as])), None)
    return subject if subject.is_live and not subject.can_be_retried else None
