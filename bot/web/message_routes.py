"""The routes by which a program sends a message or asks a question."""

import asyncio
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import Path, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from bot.operations import messages, questions
from bot.operations.calls import Body, Caller
from bot.web.common import BYTES, IdempotencyKey, TheCaller, TheLedger, guarded_router
from bot.web.responses import File, answering
from bot.web.uploads import received
from ledger.approvals import Approval
from ledger.database import Ledger
from ledger.tasks import files
from ledger.timing import SECOND

QuestionId = Annotated[str, Path(max_length=64)]
Wait = Annotated[float, Query(ge=0, le=600, description="While it is open, hold the call for up to this many seconds.")]

router = guarded_router("/v1")


class SentMessage(Body):
    message_id: str
    obstacle: str | None = Field(None, description="What keeps it from being posted for now.")


class Upload(File):
    upload_id: str


class Question(Body):
    question_id: str
    status: Literal["open", "approved", "answered", "declined", "expired", "withdrawn", "abandoned"]
    verdict: str
    created_at: int
    answer: str | None = Field(None, description="`yes`, the choice or the text. Without it, do not go ahead.")
    choice_index: int | None = None
    answered_by: str | None = None
    task_id: str | None = None
    shown_at: int | None = None
    decided_at: int | None = None
    obstacle: str | None = Field(None, description="What keeps it from being posted or answered for now.")


@router.post("/messages", status_code=201, responses=answering(SentMessage, 201) | answering(SentMessage))
async def send_message(
    ledger: TheLedger, caller: TheCaller, body: messages.Send, idempotency_key: IdempotencyKey = None
) -> Response:
    """Answers 201 once it is stored, or 200 when this caller has used the `Idempotency-Key` before."""
    answer, is_new = await ledger.write(messages.send, caller, body, idempotency_key)
    return JSONResponse(answer, 201 if is_new else 200)


@router.put("/messages/files/{name}", responses=answering(Upload), openapi_extra={"requestBody": BYTES})
async def upload_for_message(ledger: TheLedger, caller: TheCaller, name: str, request: Request) -> Response:
    """Up to 50 MiB. Name its `uploadId` in a message's `attachments` within an hour."""
    files.check_name(name)
    async with received(request) as data:
        return JSONResponse(await messages.store_upload(ledger, caller, name, data))


@router.post("/questions", status_code=201, responses=answering(Question, 201) | answering(Question))
async def ask_question(
    request: Request,
    ledger: TheLedger,
    caller: TheCaller,
    body: questions.Ask,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Answers 201, or 200 with the same question when this caller has used the `Idempotency-Key` before."""
    answer, is_new = await ledger.write(questions.ask, caller, body, idempotency_key)
    if wait:
        # Without a key, a caller that hangs up has no way to learn the question's id.
        can_return = bool(idempotency_key)
        answer |= await _after_waiting(request, ledger, caller, answer["questionId"], wait, can_return=can_return)
    return JSONResponse(answer, 201 if is_new else 200)


@router.get("/questions/{question_id}", responses=answering(Question))
async def show_question(
    request: Request, ledger: TheLedger, caller: TheCaller, question_id: QuestionId, wait: Wait = 0
) -> Response:
    """Return a question, and renew its lease."""
    return JSONResponse(await _after_waiting(request, ledger, caller, question_id, wait))


@router.post("/questions/{question_id}/withdraw", responses=answering(Question))
async def withdraw_question(
    ledger: TheLedger, caller: TheCaller, question_id: QuestionId, body: questions.Withdraw
) -> Response:
    """Withdraw a question. An answer that came first stands, and is returned."""
    return JSONResponse(await ledger.write(questions.withdraw, caller, question_id, body))


async def _after_waiting(
    request: Request, ledger: Ledger, caller: Caller, question_id: str, seconds: float, *, can_return: bool = True
) -> dict[str, Any]:
    approval = await questions.read_and_renew(ledger, caller, question_id, round(seconds * SECOND))
    if not seconds or approval.decision:
        return questions.to_json(approval)
    hanging_up = asyncio.create_task(_until_disconnected(request))
    settling = asyncio.create_task(_until_settled(request, ledger, caller, question_id))
    try:
        done, _ = await asyncio.wait([hanging_up, settling], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        hanging_up.cancel()
        settling.cancel()
    if settling in done and (settled := settling.result()):
        return questions.to_json(settled)
    if hanging_up in done:
        await ledger.write(partial(questions.hung_up, can_return=can_return), caller, question_id)
    return questions.to_json(await ledger.read(questions.find, caller, question_id))


async def _until_disconnected(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def _until_settled(request: Request, ledger: Ledger, caller: Caller, question_id: str) -> Approval | None:
    """Wait for a question's decision. None if the service stops first."""
    async with aclosing(request.app.state.changes.follow()) as changes:
        async for _ in changes:
            # Shielded, so that the end of the wait never cuts into a read.
            approval = await asyncio.shield(ledger.read(questions.find, caller, question_id))
            if approval.decision:
                return approval
    return None
