"""What every request passes before it reaches a route: the token, then the limits."""

import json
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bot.reports import Caller, http_status
from ledger import tokens
from ledger.database import Ledger
from ledger.errors import Ambiguous, Invalid, LedgerError, TooLarge

MAX_JSON_BYTES = 1024 * 1024
MAX_JSON_DEPTH = 64
UI_ROOT = "/ui"


def refusal(error: LedgerError) -> JSONResponse:
    more = {"candidates": error.candidates} if isinstance(error, Ambiguous) else {}
    return JSONResponse({"error": str(error), **more}, http_status(error))


async def read_body(request: Request, limit: int, complaint: str, keep: Callable[[bytes], object]) -> None:
    """Refuse a body that is too large before reading it, where it declares its size."""
    if int(request.headers.get("content-length", 0)) > limit:
        raise TooLarge(complaint)
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > limit:
            raise TooLarge(complaint)
        keep(chunk)


def _needs_token(path: str) -> bool:
    """The Control UI has a sign-in of its own."""
    return path not in ("/healthz", UI_ROOT) and not path.startswith(f"{UI_ROOT}/")


class Guard:
    def __init__(self, app: ASGIApp, ledger: Ledger, operator_token: str) -> None:
        self._app = app
        self._ledger = ledger
        self._operator_token = operator_token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        try:
            if scope["type"] == "http" and _needs_token(scope["path"]):
                request = Request(scope, receive)
                if caller := await self._identify(request.headers.get("authorization", "")):
                    request.state.caller = caller
                    if request.method in ("POST", "PATCH"):
                        receive = await _checked_json(request)
                else:
                    message = "This needs a valid token, as `Authorization: Bearer TOKEN`."
                    answer = JSONResponse({"error": message}, 401, {"WWW-Authenticate": "Bearer"})
            await answer(scope, receive, send)
        except LedgerError as error:
            await refusal(error)(scope, receive, send)
        except ClientDisconnect:
            pass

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
    chunks: list[bytes] = []
    await read_body(request, MAX_JSON_BYTES, "A JSON request is limited to 1 MiB.", chunks.append)
    body = b"".join(chunks).strip() or b"{}"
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
