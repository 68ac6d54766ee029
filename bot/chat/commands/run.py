"""The actions that start work. Chat never supplies a command: only a job's name, and values for its parameters."""

from functools import partial

from adapters.contract import MAX_ENTRIES, Card, Entry, Reply
from bot.chat.commands.request import Operation, Request, named, say, subject_of
from bot.errors import did_you_mean
from bot.operations import retries
from bot.operations.access import Actor
from bot.presentation import cards
from bot.runtimes import jobs
from bot.runtimes.prompts import agent_named
from bot.settings import arguments
from bot.settings.jobs import JobSettings
from bot.settings.provider import SettingsProvider
from ledger.database import Ledger
from ledger.errors import Forbidden, NotFound
from ledger.flows.records import Flow
from ledger.tasks.creation import NewTask
from ledger.tasks.ownership import Requester
from ledger.tasks.records import SERVICE, Task
from ledger.text import one_line
from ledger.transaction import Tx


def jobs_for(actor: Actor, settings: SettingsProvider) -> dict[str, JobSettings]:
    return {name: job for name, job in settings.current.jobs.items() if actor.is_allowed(job.allow)}


def require_agent(actor: Actor, settings: SettingsProvider, name: str) -> None:
    if not actor.is_allowed(agent_named(settings, name).allow):
        raise Forbidden(f"You may not use the agent {name} here.")


def require_job(actor: Actor, settings: SettingsProvider, name: str) -> None:
    allowed = jobs_for(actor, settings)
    if name in settings.current.jobs and name not in allowed:
        raise Forbidden(f"You may not run {name} here.")
    if name not in allowed:
        raise NotFound(f"There is no job {one_line(name, 40)}.{did_you_mean(name, allowed)} /tasks run lists yours.")


async def run(ledger: Ledger, request: Request) -> Operation:
    if not request.words:
        return partial(_job_list, request=request)
    _, *typed = request.exact.split(maxsplit=1)
    name = request.words[0].lower().rstrip(".")
    require_job(request.actor, request.settings, name)
    job = await jobs.prepare(request.settings, name, arguments.from_chat("".join(typed)))

    async def submit(tx: Tx) -> Reply:
        require_job(request.actor, request.settings, name)  # The settings may have changed meanwhile.
        return started("Starting", await jobs.submit(tx, job, NewTask(name, request.actor.asking(SERVICE))))

    return submit


async def retry(ledger: Ledger, request: Request) -> Operation:
    actor = request.actor
    subject = await ledger.read(retries.what_to_retry, await ledger.read(subject_of, request, to_change=True))
    await ledger.read(_require_rights, request, subject)
    prepared = await retries.prepare(ledger, request.settings, subject)

    async def submit(tx: Tx) -> Reply:
        rights = await _require_rights(tx, request, subject)
        asking = Requester(requester=actor.person_id, created_by=SERVICE, asked_in_chat=True)
        is_cron = rights.cron_requester or (isinstance(subject, Flow) and subject.source_task_id)
        is_elsewhere = subject.requester_session_key != actor.session_key and not is_cron
        remark = " Its result goes to the chat where it was first asked for." if is_elsewhere else ""
        return started("Retrying", await retries.submit(tx, prepared, asking), remark)

    return submit


async def _require_rights(tx: Tx, request: Request, subject: Task | Flow) -> retries.Rights:
    request.actor.require_control(subject, "retry it")
    actor, rights = request.actor, await retries.rights_for(tx, subject)
    if not (actor.operator or rights.cron_requester in (None, actor.person_id)):
        raise Forbidden(f"That cron job now belongs to {tx.people.name_of(rights.cron_requester or '')}.")
    if rights.job:
        require_job(actor, request.settings, rights.job)
    if rights.agent:
        require_agent(actor, request.settings, rights.agent)
    return rights


def started(verb: str, subject: Task | Flow, remark: str = "") -> Reply:
    buttons = (cards.details_button(subject.ref), cards.task_button("Cancel", "ask-cancel", subject.ref, danger=True))
    return Reply(Card(text=f"{verb} {named(subject)}.{remark}", buttons=buttons))


def describe_job(job: JobSettings) -> str:
    return " ".join(f"{name}={'|'.join(each.shown_choices(name)) or '…'}" for name, each in job.params.items())


async def _job_list(tx: Tx, request: Request) -> Reply:
    allowed = jobs_for(request.actor, request.settings)
    if not allowed:
        return say("There is no job that you may run here.")
    entries = [Entry(name, note=one_line(describe_job(job), 100)) for name, job in allowed.items()]
    more = f"+{len(entries) - MAX_ENTRIES} more. " if len(entries) > MAX_ENTRIES else ""
    return Reply(
        Card("Jobs", entries=tuple(entries[:MAX_ENTRIES]), footer=f"{more}Start one with /tasks run JOB name=value")
    )
