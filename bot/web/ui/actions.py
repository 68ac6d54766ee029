"""What the buttons do. Each is the operation that chat and the command line use, done as the owner."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Literal

from fastapi import APIRouter, Path, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

from bot.chat.commands.request import named
from bot.operations import retries
from bot.web.ui.links import HOME
from bot.web.ui.rendering import page_of
from ledger.errors import Conflict
from ledger.flows import actions
from ledger.flows import transitions as flow_transitions
from ledger.flows.lookup import find_task_or_flow
from ledger.flows.records import Flow
from ledger.tasks import creation, transitions
from ledger.tasks.lookup import EVERYTHING
from ledger.tasks.records import Task
from ledger.transaction import Tx

_BY = "the owner, in the Control UI"
_Done = tuple[Task | Flow | None, str]  # A permission in a chat turn belongs to neither.

router = APIRouter()


def is_from_script(request: Request) -> bool:
    return request.headers.get("accept") == "application/json"


async def _act(request: Request, action: Callable[[Tx], Awaitable[_Done]]) -> Response:
    return _answer(request, *await request.app.state.ledger.write(action))


def _answer(request: Request, subject: Task | Flow | None, message: str) -> Response:
    """The page's script stays where it is and shows the message. A plain form goes on to the subject's page."""
    if is_from_script(request):
        return JSONResponse({"message": message})
    return RedirectResponse(page_of(subject) if subject else HOME, 303)


@router.post("/cancel/{ref}")
async def cancel(request: Request, ref: str) -> Response:
    async def cancel(tx: Tx) -> _Done:
        subject = await find_task_or_flow(tx, ref, to_change=True)
        if isinstance(subject, Task):
            subject = await creation.continuation(tx, subject)
        if not subject.is_live:
            raise Conflict(f"{named(subject)} had already ended: {subject.status.replace('_', ' ')}.")
        if isinstance(subject, Task):
            await transitions.cancel(tx, subject, _BY)
        else:
            await flow_transitions.cancel(tx, subject, f"Cancelled by {_BY}.")
        return subject, f"Cancelled {named(subject)}."

    return await _act(request, cancel)


@router.post("/retry/{ref}")
async def retry(request: Request, ref: str) -> Response:
    started = await retries.retry_as_operator(request.app.state.ledger, request.app.state.settings, ref)
    return _answer(request, started, f"Retrying {named(started)}.")


@router.post("/decide/{approval_id}/{kind}/{number}")
async def decide(
    request: Request, approval_id: str, kind: Literal["approve", "reject"], number: Annotated[int, Path(ge=0)]
) -> Response:
    async def decide(tx: Tx) -> _Done:
        owner = tx.people.owner
        approval = await actions.find_approval(tx, approval_id, owner, EVERYTHING)
        approval = await actions.decide(tx, approval, owner, kind, number)
        ref = approval.flow_id or approval.task_id
        subject = await find_task_or_flow(tx, ref) if ref else None
        return subject, f"{approval.title} was {approval.verdict}."

    return await _act(request, decide)
