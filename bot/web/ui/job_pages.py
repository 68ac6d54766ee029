"""The pages on which the owner starts a job, with the fields and the rights that they have in chat."""

import asyncio
import secrets

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from bot.operations import job_forms
from bot.operations.access import CONTROL_UI, Actor, jobs_for, require_job
from bot.operations.calls import http_status
from bot.runtimes import jobs
from bot.settings.jobs import JobSettings
from bot.settings.provider import SettingsProvider
from bot.web.common import TheLedger
from bot.web.ui.access import OwnForm, require_intent
from bot.web.ui.rendering import page_of, render
from ledger.addresses import CONSOLE
from ledger.errors import Invalid, LedgerError
from ledger.flows import lookup as flow_lookup
from ledger.flows.records import Flow
from ledger.tasks import creation
from ledger.tasks.creation import NewTask
from ledger.tasks.ownership import Requester
from ledger.tasks.records import SERVICE, Task
from ledger.transaction import Tx

_FIELD = "field:"  # Keeps a parameter's name apart from the form's own.

router = APIRouter()


async def _owner(tx: Tx) -> Actor:
    return Actor.of(tx.people, tx.people.owner, CONSOLE, ())


async def _job(tx: Tx, settings: SettingsProvider, name: str) -> JobSettings:
    require_job(await _owner(tx), settings, name)
    return jobs.named(settings, name)


@router.get("/jobs")
async def list_jobs(request: Request, ledger: TheLedger) -> Response:
    return render(request, "jobs.html", jobs=jobs_for(await ledger.read(_owner), request.app.state.settings))


@router.get("/jobs/{name}")
async def show_form(request: Request, ledger: TheLedger, name: str) -> Response:
    return _form(request, name, await ledger.read(_job, request.app.state.settings, name), {}, {})


@router.post("/jobs/{name}", dependencies=[Depends(require_intent)])
async def start_job(request: Request, ledger: TheLedger, name: str, form: OwnForm) -> Response:
    settings = request.app.state.settings
    job = await ledger.read(_job, settings, name)
    typed = {each: job_forms.cleaned(form.get(_FIELD + each, "")) for each in job.params}
    if problems := await asyncio.to_thread(_problems, job, typed):
        return _form(request, name, job, typed, problems, 400)
    # Each form has a key of its own, so that sending it twice starts one run.
    key = f"page:{form['key'][:64]}" if form.get("key", "").isalnum() else None

    async def submit(tx: Tx, prepared: jobs.PreparedJob) -> Task | Flow:
        await _job(tx, settings, name)  # The settings may have changed meanwhile.
        earlier = await creation.with_key(tx, SERVICE, key) or await flow_lookup.with_key(tx, SERVICE, key)
        like = NewTask(name, Requester(created_by=SERVICE, idempotency_key=key))
        return earlier or await jobs.submit(tx, prepared, like, CONTROL_UI.author)

    try:
        prepared = await jobs.prepare(settings, name, {each: text for each, text in typed.items() if text})
        return RedirectResponse(page_of(await ledger.write(submit, prepared)), 303)
    except LedgerError as error:
        return _form(request, name, job, typed, {"": str(error)}, http_status(error))


def _problems(job: JobSettings, typed: dict[str, str]) -> dict[str, str]:
    problems = {}
    for name, parameter in job.params.items():
        try:
            if typed[name]:
                parameter.accepted(name, typed[name])
            elif parameter.default is None:
                problems[name] = f"{name} needs a value."
        except Invalid as error:
            problems[name] = str(error)
    return problems


def _form(
    request: Request, name: str, job: JobSettings, typed: dict[str, str], problems: dict[str, str], status: int = 200
) -> Response:
    """`problems` are by field, and under the empty name for the form as a whole."""
    values = {"name": name, "job": job, "fields": job_forms.fields_of(job), "typed": typed, "problems": problems}
    return render(request, "job.html", status, key=secrets.token_hex(12), prefix=_FIELD, **values)
