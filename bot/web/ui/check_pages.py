"""The page of all checks, and its buttons."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

from bot.operations import checks
from bot.operations.access import CONTROL_UI
from bot.presentation import check_cards
from bot.runtimes import cron
from bot.web.common import TheLedger
from bot.web.ui.actions import is_from_script
from bot.web.ui.links import link
from bot.web.ui.paging import PAGE_SIZE
from bot.web.ui.rendering import render
from ledger.checks import deadlines, listing, records
from ledger.checks.records import KEPT_RUNS, State
from ledger.errors import Conflict
from ledger.transaction import Tx
from taskbell_client.scrubbing import printable

router = APIRouter()
actions_router = APIRouter()


@router.get("/checks")
@router.get("/cron")
async def list_checks(
    request: Request, ledger: TheLedger, state: State | None = None, skip: Annotated[int, Query(ge=0, le=10**9)] = 0
) -> Response:
    async def read(tx: Tx) -> Response:
        found = await listing.page(tx, state=state, limit=PAGE_SIZE, skip=skip)
        counts = await listing.counts(tx)
        return render(
            request,
            "checks.html",
            views=await checks.views_of(tx, found),
            counts=counts,
            chosen=state,
            next_skip=skip + PAGE_SIZE if skip + PAGE_SIZE < (counts.by_state[state] if state else counts.total) else 0,
            kept_tasks=await listing.kept_tasks(tx, found),
            kept_runs=KEPT_RUNS,
            scrub=tx.scrub,
            check_cards=check_cards,
            usual_duration=deadlines.usual_duration,
        )

    return await ledger.read(read)


@actions_router.post("/checks/{check_id}/run")
async def press_run(request: Request, ledger: TheLedger, check_id: str) -> Response:
    check = await ledger.read(records.get, printable(check_id))
    (view,) = await ledger.read(checks.views_of, [check])
    if view.job is None:
        raise Conflict(f"{check.name} only reports here, so Taskbell cannot start it.")
    prepared = await cron.prepare(request.app.state.settings, view.job)
    task = await ledger.write(cron.run_by_hand, prepared, CONTROL_UI.author)
    return _answer(request, f"Started {task.title}, as task {task.task_id}.")


@actions_router.post("/checks/{check_id}/{response}")
async def press_response(
    request: Request, ledger: TheLedger, check_id: str, response: Literal["ack", "mute", "unmute"]
) -> Response:
    async def write(tx: Tx) -> str:
        respond = checks.acknowledge if response == "ack" else checks.mute if response == "mute" else checks.unmute
        return await respond(tx, CONTROL_UI, await records.get(tx, printable(check_id)))

    return _answer(request, await ledger.write(write))


def _answer(request: Request, message: str) -> Response:
    return JSONResponse({"message": message}) if is_from_script(request) else RedirectResponse(link("checks"), 303)
