"""The commands that start work. Chat never supplies a shell command: only a job's name and its parameters."""

import re
from functools import partial

from adapters.contract import Reply
from bot.chat.commands import form
from bot.chat.commands.form_targets import JobTarget
from bot.chat.commands.request import Operation, Request, removing_input, say
from bot.chat.commands.started import started
from bot.operations.access import jobs_for
from bot.operations.job_forms import holds_a_secret
from bot.operations.retry import prepare_retry, submit_retry
from bot.presentation import job_cards
from bot.presentation.cards import TEXT_WIDTH
from bot.presentation.flow_cards import retry_remark
from bot.settings import arguments
from ledger.database import Ledger
from ledger.errors import Forbidden, Invalid, NotFound
from ledger.flows.lookup import find_task_or_flow
from ledger.transaction import Tx
from taskbell_client.text import clip


async def run(ledger: Ledger, request: Request) -> Operation:
    """Start a job at once if it has all its values, and otherwise ask for the rest."""
    if not request.words:
        return partial(list_jobs, request=request)
    typed = "".join(request.exact.split(maxsplit=1)[1:])
    # Word by word, so that a secret is also found in a command that cannot be read.
    if not holds_a_secret(dict(re.findall(r"(?<!\S)([\w-]{1,64})=(\S+)", typed))):
        return await _start_or_ask(request, typed)
    try:
        return removing_input(await _start_or_ask(request, typed))
    except (Forbidden, Invalid, NotFound) as error:
        return removing_input(partial(_refuse, reason=str(error)))


async def _refuse(tx: Tx, reason: str) -> Reply:
    return say(clip(tx.scrub(reason), TEXT_WIDTH))


async def _start_or_ask(request: Request, typed: str) -> Operation:
    job = JobTarget(request, request.words[0].lower().strip("`."))
    values = await job.checked_so_far(arguments.from_chat(typed))
    if any(field.name not in values and field.default is None for field in job.fields):
        return partial(form.begin, request=request, target=job, values=values)
    return await job.prepare(values)


async def list_jobs(tx: Tx, request: Request) -> Reply:
    allowed = jobs_for(request.actor, request.settings)
    if not allowed:
        return say("There is no job that you may run here.")
    start = request.page_start
    return Reply(job_cards.job_list(allowed, start, request.mark), request.is_on_own_list)


async def pick_job(tx: Tx, request: Request) -> Reply:
    job = JobTarget(request, request.words[0].lower())
    return await form.begin(tx, request, job, {}, replaces_pressed=request.is_on_own_list)


async def retry(ledger: Ledger, request: Request) -> Operation:
    access = request.actor.access
    prepared = await prepare_retry(ledger, request.settings, access, request.typed_id, find_task_or_flow)
    is_elsewhere = prepared.subject.requester_session_key != request.actor.session_key and not prepared.is_cron_run
    remark = " Its result goes to the chat where it was first asked for." if is_elsewhere else ""
    remark += retry_remark(prepared.subject)

    async def submit(tx: Tx) -> Reply:
        return await started(tx, "Retrying", await submit_retry(tx, request.settings, access, prepared), remark)

    return submit
