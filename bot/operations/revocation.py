"""Cancel the queued jobs whose requesters in chat may no longer run them."""

from bot.operations.access import Actor
from bot.settings.provider import SettingsProvider
from ledger.addresses import CONSOLE
from ledger.flows import lookup
from ledger.flows import transitions as flow_transitions
from ledger.flows.records import Flow
from ledger.people import chat_moves
from ledger.tasks import attempts, ownership, related, transitions
from ledger.tasks import records as tasks
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import Status, Task
from ledger.transaction import Tx


async def cancel_what_is_forbidden(tx: Tx, settings: SettingsProvider) -> None:
    for attempt in await attempts.waiting(tx):
        task = await tasks.get(tx, attempt.task_id)
        if reason := await _objection(tx, settings, task, attempt.command.job if attempt.command else None):
            await transitions.end(tx, task, Outcome(Status.CANCELLED, error=reason))
    for flow in await lookup.queued(tx):
        job = plan.job if (plan := flow.plan) else None
        if reason := await _objection(tx, settings, flow, job):
            await flow_transitions.cancel(tx, flow, reason)


async def _objection(tx: Tx, settings: SettingsProvider, subject: Task | Flow, name: str | None) -> str | None:
    if not (name and subject.asked_in_chat):
        return None
    job, asker = settings.current.jobs.get(name), subject.requested_by
    if job is None:
        return f"The job {name} was removed from the settings."
    if isinstance(subject, Task) and asker in tx.people.named_by(job.owners) and await _is_a_retry(tx, subject):
        return None
    place = subject.origin.as_address() if subject.origin.names_a_place else CONSOLE
    also_in = (await chat_moves.former_address(tx, place), *await ownership.chats_around(tx, subject))
    actor = Actor.of(tx.people, asker, place, tuple(filter(None, also_in)), subject.requester_session_key)
    return None if actor.is_allowed(job.allow) else f"{actor.name} may no longer run {name} here."


async def _is_a_retry(tx: Tx, task: Task) -> bool:
    return any(earlier.retried_as == task.task_id for earlier in await related.with_ids(tx, [task.parent_task_id]))
