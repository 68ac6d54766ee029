"""The pages on which the owner starts a job, with the fields and the rights that they have in chat."""

import asyncio
import secrets

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from bot.operations import job_forms
from bot.operations.access import CONTROL_UI, Actor, jobs_for, require_job
from bot.operations.calls import http_status
from bot.presentation.form_cards import shown_value
from bot.runtimes import jobs
from bot.settings.jobs import JobSettings
from bot.settings.provider import SettingsProvider
from bot.web.common import TheLedger
from bot.web.ui.access import OwnForm, require_intent
from bot.web.ui.links import link
from bot.web.ui.rendering import page_of, render
from ledger.addresses import CONSOLE
from ledger.errors import Conflict, Invalid, LedgerError, NotFound
from ledger.flows import lookup as flow_lookup
from ledger.flows.records import Flow
from ledger.forms import records as forms
from ledger.forms.records import Form, Purpose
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
async def show_form(request: Request, ledger: TheLedger, name: str, confirm: str = "", change: str = "") -> Response:
    """Show a job's fields, or with `confirm` the values that were entered in them."""
    job = await ledger.read(_job, request.app.state.settings, name)
    filled = await ledger.read(_filled, name, confirm or change) if confirm or change else None
    return _form(request, name, job, filled.values if filled else {}, {}, filled=filled if confirm else None)


@router.post("/jobs/{name}", dependencies=[Depends(require_intent)])
async def start_job(request: Request, ledger: TheLedger, name: str, form: OwnForm) -> Response:
    """Keep entered values in the ledger, as chat does, and start the job once they are confirmed."""
    settings = request.app.state.settings
    job = await ledger.read(_job, settings, name)
    # Each page has a key of its own, so that sending it twice starts one run.
    key = f"page:{form['key'][:64]}" if form.get("key", "").isalnum() else None
    filled = await ledger.read(_filled, name, form["confirm"]) if "confirm" in form else None
    if filled and filled.outcome:
        earlier = await ledger.read(_started_with, key)
        return RedirectResponse(page_of(earlier) if earlier else _to_confirm(filled), 303)
    given = filled.values if filled else {each: job_forms.cleaned(form.get(_FIELD + each, "")) for each in job.params}
    values, problems = await asyncio.to_thread(_checked, job, given)
    if problems:
        return _form(request, name, job, given, problems, 400)

    async def keep(tx: Tx) -> Form:
        return await forms.create(tx, Purpose.JOB, name, tx.people.owner, values)

    if values != (filled.values if filled else {}):  # A form is confirmed again if the job's parameters have changed.
        return RedirectResponse(_to_confirm(await ledger.write(keep)), 303)

    async def submit(tx: Tx, prepared: jobs.PreparedJob) -> Task | Flow:
        await _job(tx, settings, name)  # The settings may have changed meanwhile.
        if earlier := await _started_with(tx, key):
            return earlier
        if filled and (outcome := (await forms.get(tx, filled.form_id)).outcome):
            raise Conflict(outcome)
        like = NewTask(name, Requester(created_by=SERVICE, idempotency_key=key))
        subject = await jobs.submit(tx, prepared, like, CONTROL_UI.author)
        if filled:
            await forms.close(tx, filled, f"That was done already. It was started as {subject.ref}.")
        return subject

    try:
        prepared = await jobs.prepare(settings, name, {each: text for each, text in values.items() if text})
        return RedirectResponse(page_of(await ledger.write(submit, prepared)), 303)
    except LedgerError as error:
        return _form(request, name, job, values, {"": str(error)}, http_status(error), filled)


async def _filled(tx: Tx, name: str, form_id: str) -> Form:
    form = await forms.get(tx, tx.scrub(form_id))
    if (form.purpose, form.target, form.person) != (Purpose.JOB, name, tx.people.owner):
        raise NotFound("There is no such form.")
    return form


async def _started_with(tx: Tx, key: str | None) -> Task | Flow | None:
    return await creation.with_key(tx, SERVICE, key) or await flow_lookup.with_key(tx, SERVICE, key)


def _to_confirm(form: Form) -> str:
    return f"{link('jobs', form.target)}?confirm={form.form_id}"


def _checked(job: JobSettings, given: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return each parameter's value, and the problems of those that have none."""
    values, problems = {}, {}
    for name, parameter in job.params.items():
        try:
            if given.get(name) and given[name] != parameter.default:
                values[name] = parameter.accepted(name, given[name])
            elif parameter.default is None:
                problems[name] = f"{name} needs a value."
            else:
                values[name] = parameter.default
        except Invalid as error:
            problems[name] = str(error)
    return values, problems


def _form(
    request: Request,
    name: str,
    job: JobSettings,
    given: dict[str, str],
    problems: dict[str, str],
    status: int = 200,
    filled: Form | None = None,
) -> Response:
    """Render a job's form.

    `problems` are by field, and under the empty name for the form as a whole. `filled` asks for a confirmation.
    """
    fields, scrub = job_forms.fields_of(job), request.app.state.ledger.rules().scrub
    shown = {field.name: shown_value(field, given.get(field.name, ""), scrub) for field in fields}
    typed = {each: text for each, text in shown.items() if text == given.get(each)}  # A secret is never sent back.
    values = {"name": name, "job": job, "fields": fields, "typed": typed, "shown": shown, "problems": problems}
    return render(request, "job.html", status, key=secrets.token_hex(12), prefix=_FIELD, filled=filled, **values)
