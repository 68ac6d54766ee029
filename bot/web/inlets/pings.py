"""Answer Healthchecks' ping API under `/ping/`, with the statuses and texts that its clients look for."""

import asyncio
import re
import sys
import time
from functools import partial
from urllib.parse import parse_qsl

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

from bot.operations.calls import http_status
from bot.web.guard import BODY_SECONDS, body_of
from bot.web.throttle import CallLimits
from ledger.database import Ledger
from ledger.errors import Invalid, LedgerError, NotFound, TooMany
from ledger.inlets import pings
from ledger.inlets.pings import Ping, Signal, Target
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import Status
from taskbell_client.runner.explain import explain
from taskbell_client.scrubbing import Scrubber
from taskbell_client.text import clip_start, last_lines

ROOT = "/ping/"
MAX_BODY_BYTES = 100_000
_MOST_READ = 100 * 1024 * 1024  # The rest of a body is read and dropped, or its sender would see a broken pipe.
_READ_IN_A_THREAD_FROM = 10_000
_ADMITTED_SECONDS = 10
_UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_ACTION = "(?P<action>start|fail|log|[0-9]{1,20})"
_BY_UUID = re.compile(f"{ROOT}(?P<secret>{_UUID})(?:/{_ACTION}?)?")
_BY_SLUG = re.compile(rf"{ROOT}(?P<secret>[\w-]{{1,64}})/(?P<slug>[\w-]{{1,200}})(?:/{_ACTION})?", re.ASCII)
_SIGNALS = {"start": Signal.START, "log": Signal.LOG}
_HEADERS = {"Ping-Body-Limit": str(MAX_BODY_BYTES), "Access-Control-Allow-Origin": "*", "Cache-Control": "no-store"}
_OK = PlainTextResponse("OK", 200, _HEADERS)
_BODY_HEADERS = {b"content-length", b"transfer-encoding"}
_PREFLIGHT = {"Access-Control-Allow-Methods": "*", "Access-Control-Allow-Headers": "*"}


class Pings:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._limits = CallLimits("A check's UUID or a ping key", lambda: ledger.rules().limits.token_calls_per_second)
        self._admitted: dict[tuple[str, bool], tuple[str, float]] = {}  # Who a secret is, and when to ask again.

    async def answer(self, request: Request) -> Response:
        if request.method == "OPTIONS":  # A browser asks this before a ping, so it is not one.
            return Response(status_code=204, headers=_HEADERS | _PREFLIGHT)
        try:
            is_new = await self._record(request)
        except NotFound:
            return PlainTextResponse("not found", 404, _HEADERS)
        except TooMany as error:
            return PlainTextResponse(f"rate limited: {error}", 429, _HEADERS | {"Retry-After": str(error.retry_after)})
        except LedgerError as error:
            return PlainTextResponse(str(error), http_status(error), _HEADERS)
        return PlainTextResponse("Created", 201, _HEADERS) if is_new else _OK

    async def _record(self, request: Request) -> bool:
        target, action, rid = _parse(request.scope["path"], request.scope["query_string"])
        creator = await self._admit(target)
        use = self._limits.admit(creator)
        async with use:
            request.state.caller = creator  # Its connection is no longer a stranger's.
            body = await _body(request)
            read = partial(_ping, action, rid, body, self._ledger.rules().scrub, target.secret)
            if len(body) < _READ_IN_A_THREAD_FROM:
                return await self._ledger.write(pings.record, target, read())
            async with use.large_body:  # Or one sender's would take every thread, and fill a commit.
                return await self._ledger.write(pings.record, target, await asyncio.to_thread(read))

    async def _admit(self, target: Target) -> str:
        """Keep strangers from the write lock. The write checks the secret again, so a replaced one stops at once."""
        key, now = (target.secret, target.slug is None), time.monotonic()
        creator, until = self._admitted.get(key, ("", now))
        if until <= now:
            creator = await self._ledger.peek(pings.admit, target)
            self._admitted[key] = creator, now + _ADMITTED_SECONDS
        return creator


def _parse(path: str, query: bytes) -> tuple[Target, str, str | None]:
    if not (found := _BY_UUID.fullmatch(path) or _BY_SLUG.fullmatch(path)):
        raise NotFound
    slug, action = found.groupdict().get("slug"), found["action"] or "0"
    if (slug and slug != slug.lower()) or (action.isdigit() and int(action) > 255):
        raise Invalid("invalid url format")
    options = dict(parse_qsl(query.decode("latin-1"), keep_blank_values=True)) if query else {}
    rid = options["rid"].lower() if "rid" in options else None
    if rid is not None and not re.fullmatch(_UUID, rid):
        raise Invalid("invalid uuid format")
    return Target(found["secret"], slug, options.get("create") == "1"), action, rid


async def _body(request: Request) -> bytes:
    """Read one byte more than is kept, to show that there was more."""
    kept, size = b"", 0
    if _BODY_HEADERS.isdisjoint(name for name, _ in request.scope["headers"]):
        return kept
    async for piece in body_of(request, sys.maxsize, "", BODY_SECONDS):
        kept += piece[: MAX_BODY_BYTES + 1 - len(kept)]
        if (size := size + len(piece)) > _MOST_READ:
            break
    return kept


def _ping(action: str, rid: str | None, body: bytes, scrub: Scrubber, secret: str) -> Ping:
    # Outside a URL, nothing shows the scrubber that a UUID is a secret.
    text = body[:MAX_BODY_BYTES].decode(errors="replace").replace(secret, "[secret]")
    log = scrub.unfinished(text) if len(body) > MAX_BODY_BYTES else scrub(text)
    kept = f"{log}\n(Cut: a ping keeps its first {MAX_BODY_BYTES:,} bytes.)" if len(body) > MAX_BODY_BYTES else log
    if action in _SIGNALS:
        return Ping(_SIGNALS[action], rid, kept)
    if action != "fail" and int(action) == 0:
        return Ping(Signal.END, rid, kept, Outcome(Status.SUCCEEDED, clip_start(last_lines(log, 5), 500)))
    cause = "It reported a failure." if action == "fail" else f"Exit code {int(action)}."
    return Ping(Signal.END, rid, kept, Outcome(Status.FAILED, error=f"{cause}\n{explain([log]) if log else ''}"))
