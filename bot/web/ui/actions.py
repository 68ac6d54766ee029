"""The routes for the page's buttons. Each calls the shared operation, as the owner.

A press that asks for what has just been done succeeds too, since it is mostly the second half of a double click.
"""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

from bot.operations import answer_checks, retry_offers
from bot.operations.access import CONTROL_UI
from bot.operations.cancel import cancel
from bot.operations.decide import decide
from bot.operations.retry import retry
from bot.presentation.flow_cards import retry_remark
from bot.web.common import TheLedger
from bot.web.ui.access import OwnForm
from bot.web.ui.links import HOME
from bot.web.ui.rendering import page_of
from ledger import approvals
from ledger.approvals import Approval
from ledger.errors import Conflict
from ledger.flows import actions
from ledger.flows.lookup import find_task_or_flow
from ledger.tasks.lookup import EVERYTHING
from ledger.tasks.subject import Subject, named
from ledger.transaction import Tx

router = APIRouter()


def is_from_script(request: Request) -> bool:
    return request.headers.get("accept") == "application/json"


def _answer(request: Request, subject: Subject | None, message: str) -> Response:
    """Answer the page's script with the message, or redirect a plain form to the subject's page."""
    if is_from_script(request):
        return JSONResponse({"message": message})
    return RedirectResponse(page_of(subject) if subject else HOME, 303)


@router.post("/cancel/{ref}")
async def press_cancel(request: Request, ledger: TheLedger, ref: str) -> Response:
    cancellation = await ledger.write(cancel, CONTROL_UI, ref, find_task_or_flow)
    cancelled = cancellation.require_cancelled()
    return _answer(request, cancelled, f"Cancelled {named(cancelled)}.")


@router.post("/retry/{ref}")
async def press_retry(request: Request, ledger: TheLedger, ref: str) -> Response:
    try:
        started = await retry(ledger, request.app.state.settings, CONTROL_UI, ref, find_task_or_flow)
    except Conflict:
        if (earlier := await ledger.read(retry_offers.retry_under_way, ref)) is None:
            raise
        started = earlier
    return _answer(request, started, f"Retrying {named(started)}.{retry_remark(started)}")


@router.post("/decide/{approval_id}/{kind}/{number}")
async def press_answer(
    request: Request,
    ledger: TheLedger,
    approval_id: str,
    kind: Literal["approve", "reject", "answer"],
    number: Annotated[int, Path(ge=0)],
    form: OwnForm,
) -> Response:
    fields = {name[6:]: text.replace("\r\n", "\n") for name, text in form.items() if name.startswith("field-")}
    if kind == "answer":
        question = await ledger.read(lambda tx: actions.find_approval(tx, approval_id, tx.people.owner, EVERYTHING))
        if not question.decision:
            approval_id = question.approval_id
            await answer_checks.require_fit(question.expects, fields)

    async def write(tx: Tx) -> Response:
        approval = await approvals.find(tx, approval_id)
        if fields or not (approval and _is_owners_answer(tx, approval, kind, number)):
            source = CONTROL_UI.author.source
            approval = await decide(tx, tx.people.owner, approval_id, kind, number, answer=fields, source=source)
        ref = approval.flow_id or approval.task_id  # A permission in a chat turn has neither.
        subject = await find_task_or_flow(tx, ref) if ref else None
        return _answer(request, subject, f"{approval.title} was {approval.verdict}.")

    return await ledger.write(write)


def _is_owners_answer(tx: Tx, approval: Approval, kind: str, number: int) -> bool:
    """Whether the owner has already given this very answer."""
    if number >= len(approval.options) or (pressed := approval.options[number]).kind != kind:
        return False
    if any(vote.person_id == tx.people.owner for vote in approval.votes):
        return approval.chosen == pressed or (approval.decision is None and kind == "approve")
    return approval.chosen == pressed and approval.decided_by in (tx.people.name_of(tx.people.owner), "the owner")
