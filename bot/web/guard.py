"""What every request passes before it reaches a route: the token, then the limits."""

import asyncio
import json
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import nullcontext
from typing import Any

from fastapi import Request, Response
from pydantic_core import from_json, to_json
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bot.operations.calls import Caller
from bot.operations.task_reports import keep_leases
from bot.web import task_calls
from bot.web.connections import Deadline
from bot.web.task_calls import BATCH_PATH, Answer
from bot.web.throttle import Throttle
from ledger.database import Ledger
from ledger.errors import Invalid, LedgerError, TooLarge, TooMany, TooSlow
from ledger.people import tokens

MAX_JSON_BYTES = 1024 * 1024
MAX_JSON_DEPTH = 64
BODY_SECONDS = 10
UI_ROOT = "/ui"
_TOO_MUCH_JSON = "A JSON request is limited to 1 MiB."
_TOO_DEEP = f"JSON is limited to {MAX_JSON_DEPTH} levels of nesting."
_MOVES_A_FILE = re.compile("/(files/|input/|output$)")
_OPERATOR = Caller()


def refusal(error: LedgerError) -> Response:
    return _response(task_calls.refused(error))


def _response(answer: Answer) -> Response:
    headers = {"Retry-After": str(answer.retry_after)} if answer.retry_after else None
    return Response(to_json(answer.body), answer.status, headers, "application/json")


class _BodyReader:
    """Reads a body in pieces. One that is too large is refused unread, where it declares its size."""

    def __init__(self, receive: Receive, declared: int, limit: int, complaint: str, seconds: float) -> None:
        if declared > limit:
            raise TooLarge(complaint)
        self._receive, self._room, self._complaint = receive, limit, complaint
        self._deadline = Deadline(seconds)
        self.has_more = True

    async def piece(self) -> bytes:
        try:
            async with asyncio.timeout_at(self._deadline.at):
                message = await self._receive()
        except TimeoutError:
            raise TooSlow("The body stopped arriving, or came at less than 1 KiB a second.") from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        piece: bytes = message.get("body", b"")
        self._room -= len(piece)
        if self._room < 0:
            raise TooLarge(self._complaint)
        self.has_more = message.get("more_body", False)
        if self.has_more:
            self._deadline.extend(len(piece))
        return piece

    async def whole(self) -> bytes:
        pieces = []
        while self.has_more:
            pieces.append(await self.piece())
        return b"".join(pieces)


def _reader(request: Request, limit: int, complaint: str, seconds: float) -> _BodyReader:
    return _BodyReader(request.receive, int(request.headers.get("content-length", 0)), limit, complaint, seconds)


async def body_of(request: Request, limit: int, complaint: str, seconds: float) -> AsyncIterator[bytes]:
    reader = _reader(request, limit, complaint, seconds)
    while reader.has_more:
        yield await reader.piece()


async def read_body(request: Request, limit: int, complaint: str) -> bytes:
    return await _reader(request, limit, complaint, BODY_SECONDS).whole()


def _needs_token(path: str) -> bool:
    """Whether a path needs a token. The probes need none, and the Control UI has a sign-in of its own."""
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
                await self._check_and_call(scope, receive, send)
            else:
                await self._app(scope, receive, send)
        except LedgerError as error:
            await refusal(error)(scope, receive, send)
        except ClientDisconnect:
            pass

    async def _check_and_call(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers: dict[bytes, bytes] = dict(reversed(scope["headers"]))  # Of two with one name, the first counts.
        caller = await self._identify(headers.get(b"authorization", b""))
        if caller is None:
            response = _response(Answer(401, {"error": "This needs a valid token, as `Authorization: Bearer TOKEN`."}))
            response.headers["WWW-Authenticate"] = "Bearer"
            return await response(scope, receive, send)
        scope.setdefault("state", {})["caller"] = caller
        method, path = scope["method"], scope["path"]
        target = task_calls.target_of(path) if method == "POST" else None
        progress_of = target.lookup if target and target.action == "progress" else None
        try:
            admitted = self._throttle.admit(caller, is_progress=bool(progress_of))
        except TooMany:
            await keep_leases(self._ledger, caller, [progress_of] if progress_of else [])
            raise
        async with admitted:
            if method not in ("POST", "PATCH"):
                async with self._throttle.transfers(caller) if _MOVES_A_FILE.search(path) else nullcontext():
                    return await self._app(scope, receive, send)
            declared = int(headers.get(b"content-length", 0))
            text = await _BodyReader(receive, declared, MAX_JSON_BYTES, _TOO_MUCH_JSON, BODY_SECONDS).whole()
            body, text = _parsed(text)
            if target:
                key = headers[b"idempotency-key"].decode("latin-1") if b"idempotency-key" in headers else None
                answer = await task_calls.answer_one(self._ledger, caller, target, body, key)
            elif (method, path) == ("POST", BATCH_PATH):
                answer = await task_calls.answer_batch(self._ledger, self._throttle, caller, body)
            else:
                return await self._pass_on_json(scope, text, receive, send)
            return await _response(answer)(scope, receive, send)

    async def _identify(self, authorization: bytes) -> Caller | None:
        scheme, _, secret = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            return None
        if secrets.compare_digest(secret.strip(), self._operator_token):
            return _OPERATOR
        token = await self._ledger.peek(tokens.identify, secret.strip().decode("latin-1"))
        return Caller(token) if token else None

    async def _pass_on_json(self, scope: Scope, text: bytes, receive: Receive, send: Send) -> None:
        """Give a route the body as JSON whatever its declared type, since `curl -d` declares a form."""
        others = [(name, value) for name, value in scope["headers"] if name != b"content-type"]
        scope["headers"] = [*others, (b"content-type", b"application/json")]
        pending = [{"type": "http.request", "body": text}]

        async def replay() -> Message:
            return pending.pop() if pending else await receive()

        await self._app(scope, replay, send)


def _parsed(text: bytes) -> tuple[dict[str, Any], bytes]:
    """Parse a JSON object. Also returns its text, mended if it had to be."""
    text = text.strip() or b"{}"
    try:
        value = from_json(text)
    except ValueError:
        text = _mended(text)
        value = json.loads(text)
    if not isinstance(value, dict):
        raise Invalid("The body must be a JSON object.")
    if text.count(b"{") + text.count(b"[") > MAX_JSON_DEPTH and _depth(value) > MAX_JSON_DEPTH:
        raise TooLarge(_TOO_DEEP)
    return value, text


def _mended(text: bytes) -> bytes:
    """Rewrite as plain UTF-8, so that half an emoji, which JSON allows, cannot cost a reporter its result."""
    try:
        return json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace")
    except ValueError as error:
        raise Invalid(f"The body is not valid JSON: {error}.") from None
    except RecursionError:
        raise TooLarge(_TOO_DEEP) from None


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [inner for item in level for inner in (item.values() if isinstance(item, dict) else item)]
    return depth
