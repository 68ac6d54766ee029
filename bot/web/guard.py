"""What every request passes before it reaches a route: the token, then the limits."""

import asyncio
import json
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bot.operations.task_reports import Caller, http_status, keep_lease
from bot.web.connections import Deadline
from bot.web.throttle import Throttle
from ledger.database import Ledger
from ledger.errors import Ambiguous, Invalid, LedgerError, TooLarge, TooMany, TooSlow
from ledger.people import tokens

MAX_JSON_BYTES = 1024 * 1024
MAX_JSON_DEPTH = 64
BODY_SECONDS = 10
UI_ROOT = "/ui"


def refusal(error: LedgerError) -> JSONResponse:
    more = {"candidates": error.candidates} if isinstance(error, Ambiguous) else {}
    headers = {"Retry-After": str(error.retry_after)} if isinstance(error, TooMany) else None
    return JSONResponse({"error": str(error), **more}, http_status(error), headers)


async def body_of(request: Request, limit: int, complaint: str, seconds: float) -> AsyncIterator[bytes]:
    """The body in pieces. One that is too large is refused unread, where it declares its size."""
    if int(request.headers.get("content-length", 0)) > limit:
        raise TooLarge(complaint)
    size, deadline, pieces = 0, Deadline(seconds), request.stream()
    while True:
        try:
            async with asyncio.timeout_at(deadline.at):
                piece = await anext(pieces, None)
        except TimeoutError:
            raise TooSlow("The body stopped arriving, or came at less than 1 KiB a second.") from None
        if piece is None:
            return
        if (size := size + len(piece)) > limit:
            raise TooLarge(complaint)
        deadline.extend(len(piece))
        yield piece


async def read_body(request: Request, limit: int, complaint: str) -> bytes:
    return b"".join([piece async for piece in body_of(request, limit, complaint, BODY_SECONDS)])


def _needs_token(path: str) -> bool:
    """The Control UI has a sign-in of its own."""
    return path not in ("/healthz", "/readyz", UI_ROOT) and not path.startswith(f"{UI_ROOT}/")


class Guard:
    def __init__(self, app: ASGIApp, ledger: Ledger, operator_token: str) -> None:
        self._app = app
        self._ledger = ledger
        self._operator_token = operator_token.encode()
        self._throttle = Throttle(lambda: ledger.rules().limits.token_calls_per_second)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["type"] == "http" and _needs_token(scope["path"]):
                await self._check_and_call(Request(scope, receive), send)
            else:
                await self._app(scope, receive, send)
        except LedgerError as error:
            await refusal(error)(scope, receive, send)
        except ClientDisconnect:
            pass

    async def _check_and_call(self, request: Request, send: Send) -> None:
        caller = await self._identify(request.headers.get("authorization", ""))
        if caller is None:
            message = "This needs a valid token, as `Authorization: Bearer TOKEN`."
            answer = JSONResponse({"error": message}, 401, {"WWW-Authenticate": "Bearer"})
            await answer(request.scope, request.receive, send)
            return
        request.state.caller = caller
        path = request.scope["path"]
        progress = re.fullmatch("/v1/tasks/([^/]+)/progress", path)
        try:
            async with self._throttle.admit(caller, moves_a_file="/files/" in path, is_progress=bool(progress)):
                receive = await _checked_json(request) if request.method in ("POST", "PATCH") else request.receive
                await self._app(request.scope, receive, send)
        except TooMany:
            if progress and request.method == "POST":
                await keep_lease(self._ledger, caller, progress[1])
            raise

    async def _identify(self, authorization: str) -> Caller | None:
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer":
            return None
        if secrets.compare_digest(secret.strip().encode(), self._operator_token):
            return Caller()
        token = await self._ledger.read(tokens.identify, secret.strip())
        return Caller(token) if token else None


async def _checked_json(request: Request) -> Callable[[], Awaitable[Message]]:
    """Take the body as JSON whatever its declared type, since `curl -d` declares a form."""
    body = (await read_body(request, MAX_JSON_BYTES, "A JSON request is limited to 1 MiB.")).strip() or b"{}"
    too_deep = TooLarge(f"JSON is limited to {MAX_JSON_DEPTH} levels of nesting.")
    try:
        value = json.loads(body)
    except ValueError as error:
        raise Invalid(f"The body is not valid JSON: {error}.") from None
    except RecursionError:
        raise too_deep from None
    if not isinstance(value, dict):
        raise Invalid("The body must be a JSON object.")
    if _depth(value) > MAX_JSON_DEPTH:
        raise too_deep
    others = [(name, text) for name, text in request.scope["headers"] if name != b"content-type"]
    request.scope["headers"] = [*others, (b"content-type", b"application/json")]
    # Written out again, so that half an emoji, which JSON allows, cannot cost a reporter its result.
    pending = [{"type": "http.request", "body": json.dumps(value, ensure_ascii=False).encode(errors="replace")}]

    async def replay() -> Message:
        return pending.pop() if pending else await request.receive()

    return replay


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [inner for item in level for inner in (item.values() if isinstance(item, dict) else item)]
    return depth
