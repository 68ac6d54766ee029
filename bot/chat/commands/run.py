"""The commands that start work. Chat never supplies a shell command: only a job's name and its parameters."""

from functools import partial

from adapters.contract import MAX_ENTRIES, Card, Entry, Reply
from bot.chat.commands.request import Operation, Request, say
from bot.operations.access import jobs_for, require_job
from bot.operations.retry import prepare_retry, submit_retry
from bot.presentation import cards
from bot.runtimes import jobs
from bot.settings import arguments
from ledger.database import Ledger
from ledger.flows.lookup import find_task_or_flow
from ledger.tasks.creation import NewTask
from ledger.tasks.records import SERVICE
from ledger.tasks.subject import Subject, named
from ledger.text import one_line
from ledger.transaction import Tx


async def run(ledger: Ledger, request: Request) -> Operation:
    if not request.words:
        return partial(_job_list, request=request)
    _, *typed = request.exact.split(maxsplit=1)
    name = request.words[0].lower().rstrip(".")
    require_job(request.actor, request.settings, name)
    job = await jobs.prepare(request.settings, name, arguments.from_chat("".join(typed)))

    async def submit(tx: Tx) -> Reply:
        require_job(request.actor, request.settings, name)  # The settings may have changed meanwhile.
        return started("Starting", await jobs.submit(tx, job, NewTask(name, request.actor.as_requester(SERVICE))))

    return submit


async def retry(ledger: Ledger, request: Request) -> Operation:
    access = request.actor.access
    prepared = await prepare_retry(ledger, request.settings, access, request.typed_id, find_task_or_flow)
    is_elsewhere = prepared.subject.requester_session_key != request.actor.session_key and not prepared.is_cron_run
    remark = " Its result goes to the chat where it was first asked for." if is_elsewhere else ""

    async def submit(tx: Tx) -> Reply:
        return started("Retrying", await submit_retry(tx, request.settings, access, prepared), remark)

    return submit


def started(verb: str, subject: Subject, remark: str = "") -> Reply:
    buttons = (cards.details_button(subject.ref), cards.cancel_button(subject.ref))
    return Reply(Card(text=f"{verb} {named(subject)}.{remark}", buttons=buttons))


async def _job_list(tx: Tx, request: Request) -> Reply:
    allowed = jobs_for(request.actor, request.settings)
    if not allowed:
        return say("There is no job that you may run here.")
    entries = [Entry(name, note=one_line(jobs.describe_params(job), 100)) for name, job in allowed.items()]
    more = f"+{len(entries) - MAX_ENTRIES} more. " if len(entries) > MAX_ENTRIES else ""
    return Reply(
        Card("Jobs", entries=tuple(entries[:MAX_ENTRIES]), footer=f"{more}Start one with /tasks run JOB name=value")
    )
