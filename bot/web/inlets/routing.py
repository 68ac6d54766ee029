"""Take pings and webhooks aside, ahead of the guard that asks every other request for a token."""

from fastapi import Request
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from bot.web.guard import refusal
from bot.web.inlets import pings, webhooks
from ledger.database import Ledger
from ledger.errors import LedgerError


class Inlets:
    def __init__(self, app: ASGIApp, ledger: Ledger) -> None:
        self._app = app
        self._answers = {pings.ROOT: pings.Pings(ledger).answer, webhooks.ROOT: webhooks.Webhooks(ledger).answer}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        answer = self._answers.get(path[: path.find("/", 1) + 1])
        if answer is None:
            return await self._app(scope, receive, send)
        try:
            response = await answer(Request(scope, receive))
        except LedgerError as error:
            response = refusal(error)
        except ClientDisconnect:
            return None
        return await response(scope, receive, send)
