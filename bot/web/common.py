"""What the routes share."""

from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Request
from fastapi.openapi.models import HTTPBearer
from fastapi.security.base import SecurityBase

from bot.operations.calls import Caller, Name
from bot.web import responses
from ledger.database import Ledger


async def _ledger(request: Request) -> Ledger:
    ledger: Ledger = request.app.state.ledger
    return ledger


class _BearerCaller(SecurityBase):
    """Gives a route the caller that the guard identified.

    As a security scheme, it also shows in the OpenAPI description.
    """

    model = HTTPBearer()
    scheme_name = "HTTPBearer"

    async def __call__(self, request: Request) -> Caller:
        caller: Caller = request.state.caller
        return caller


async def _after(
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,18}-[0-9]{1,18}$")] = None,
) -> tuple[int, int] | None:
    return (int(cursor.split("-")[0]), int(cursor.split("-")[1])) if cursor else None


_bearer = Depends(_BearerCaller())
TheLedger = Annotated[Ledger, Depends(_ledger)]
TheCaller = Annotated[Caller, _bearer]
After = Annotated[tuple[int, int] | None, Depends(_after)]
PageSize = Annotated[int, Query(ge=1, le=500)]
IdempotencyKey = Annotated[Name | None, Header()]
# A file as a body or an answer, in the OpenAPI description.
BYTES = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}


def next_cursor(created_at: int, seq: int) -> dict[str, str]:
    return {"nextCursor": f"{created_at}-{seq}"}


def guarded_router(prefix: str) -> APIRouter:
    return APIRouter(prefix=prefix, responses=responses.ERRORS, dependencies=[_bearer])
