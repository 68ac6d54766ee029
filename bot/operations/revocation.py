"""Apply changed settings to the runs of jobs that have not begun: who may start them, and who may approve them."""

from bot.operations import job_approvals, owners
from bot.operations.access import Actor
from bot.settings.provider import SettingsProvider
from ledger.addresses import CONSOLE
from ledger.flows import held_tasks, lookup
from ledger.flows import records as flows
from ledger.flows import transitions as flow_transitions
from ledger.flows.records import Flow
from ledger.people import chat_moves
from ledger.tasks import attempts, ownership, related, transitions
from ledger.tasks import records as tasks
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import Status, Task
from ledger.transaction import Tx


async def cancel_what_is_forbidden(tx: Tx, settings: SettingsProvider) -> None:
    jobs = settings.current.jobs
    for attempt in await attempts.waiting(tx):
        if not (attempt.command and (name := attempt.command.job)):
            continue
        task = await tasks.get(tx, attempt.task_id)
        if reason := await _objection(tx, settings, task, name):
            await transitions.end(tx, task, Outcome(Status.CANCELLED, error=reason))
        elif attempt.command.approval and name in jobs:
            await job_approvals.follow_in_task(tx, task, jobs[name])
    for found in [*await lookup.queued(tx), *await held_tasks.held_flows(tx)]:
        flow = await flows.get(tx, found.flow_id)  # Cancelling one lets the next of its job move on.
        if not ((plan := flow.plan) and (name := plan.job)):
            continue
        if reason := await _objection(tx, settings, flow, name):
            await flow_transitions.cancel(tx, flow, reason)
        elif name in jobs:
            await job_approvals.follow_in_flow(tx, flow, jobs[name])


async def _objection(tx: Tx, settings: SettingsProvider, subject: Task | Flow, name: str) -> str | None:
    job, asked = settings.current.jobs.get(name), subject
    if isinstance(subject, Flow) and subject.source_task_id:
        asked = next(iter(await related.with_ids(tx, [subject.source_task_id])), subject)
    if job is None:
        is_unwanted = asked.asked_in_chat or await held_tasks.question_of(tx, subject)
        return f"The job {name} was removed from the settings." if is_unwanted else None
    if not asked.asked_in_chat or (isinstance(asked, Task) and await _is_an_owners_retry(tx, asked)):
        return None
    place = asked.origin.as_address() if asked.origin.names_a_place else CONSOLE
    also_in = (await chat_moves.former_address(tx, place), *await ownership.chats_around(tx, asked))
    actor = Actor.of(tx.people, asked.requested_by, place, tuple(filter(None, also_in)), asked.requester_session_key)
    return None if actor.is_allowed(job.allow) else f"{actor.name} may no longer run {name} here."


async def _is_an_owners_retry(tx: Tx, task: Task) -> bool:
    is_a_retry = any(each.retried_as == task.task_id for each in await related.with_ids(tx, [task.parent_task_id]))
    return is_a_retry and task.requested_by in await owners.owners_of(tx, task)
