"""Answer `/webhooks/NAME`: verify a delivery from GitHub or GitLab, and record the run that it reports."""

import hmac
import re
from collections.abc import Callable
from contextlib import nullcontext

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from pydantic import ValidationError

from bot.web.guard import BODY_SECONDS, MAX_JSON_BYTES, body_of, read_body
from bot.web.inlets import github, gitlab
from bot.web.throttle import CallLimits, Use
from ledger.database import Ledger
from ledger.errors import Invalid, NotFound
from ledger.inlets import ci_runs, webhooks
from ledger.inlets.ci_runs import RunEvent
from ledger.inlets.webhooks import Format, Webhook
from ledger.people import tokens

ROOT = "/webhooks/"
MAX_DELIVERY_BYTES = 25 * 1024 * 1024  # The most that either sends.
_TOO_LARGE = "A delivery is limited to 25 MiB, and GitHub's workflow_run to 1 MiB."


class Webhooks:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._limits = CallLimits("A webhook", lambda: ledger.rules().limits.token_calls_per_second)

    async def answer(self, request: Request) -> Response:
        name = request.scope["path"].removeprefix(ROOT).removesuffix("/")
        if not re.fullmatch(webhooks.NAME_PATTERN, name):
            raise NotFound("There is no such webhook.")
        if request.method != "POST":
            return JSONResponse({"error": "A webhook takes only POST."}, 405, {"Allow": "POST"})
        webhook = await self._ledger.peek(webhooks.get, name)
        return await (self._from_github if webhook.format is Format.GITHUB else self._from_gitlab)(request, webhook)

    async def _from_github(self, request: Request, webhook: Webhook) -> Response:
        """Verify a delivery from GitHub, and record it.

        Anyone can send a body until its signature is known, so only a small one is held in memory.
        """
        is_run, pieces = request.headers.get("x-github-event") == "workflow_run", []
        signature = hmac.new(webhook.signing_key, digestmod="sha256")
        async for piece in body_of(request, MAX_JSON_BYTES if is_run else MAX_DELIVERY_BYTES, _TOO_LARGE, BODY_SECONDS):
            signature.update(piece)
            pieces += [piece] if is_run else []
        given = request.headers.get("x-hub-signature-256", "")
        if not hmac.compare_digest(given.encode(), f"sha256={signature.hexdigest()}".encode()):
            return _unverified("X-Hub-Signature-256")
        async with self._admit(request, webhook):
            if not is_run:
                return JSONResponse({"ignored": "Only workflow_run events are used."})
            return await self._record(webhook, _read(github.read, b"".join(pieces)))

    async def _from_gitlab(self, request: Request, webhook: Webhook) -> Response:
        if not hmac.compare_digest(tokens.digest_of(request.headers.get("x-gitlab-token", "")), webhook.digest):
            return _unverified("X-Gitlab-Token")
        use = self._admit(request, webhook)
        if request.headers.get("x-gitlab-event") != "Pipeline Hook":
            return JSONResponse({"ignored": "Only pipeline events are used."})
        is_large = int(request.headers.get("content-length", MAX_DELIVERY_BYTES)) > MAX_JSON_BYTES
        async with use, use.large_body if is_large else nullcontext():
            return await self._record(webhook, await _pipeline_in(request))

    def _admit(self, request: Request, webhook: Webhook) -> Use:
        use = self._limits.admit(webhook.name)
        request.state.caller = webhook  # Its connection is no longer a stranger's.
        return use

    async def _record(self, webhook: Webhook, event: RunEvent) -> Response:
        task = await self._ledger.write(ci_runs.record, webhook, event)
        return JSONResponse({"taskId": task.task_id})


async def _pipeline_in(request: Request) -> RunEvent:
    return _read(gitlab.read, await read_body(request, MAX_DELIVERY_BYTES, _TOO_LARGE))


def _read(read: Callable[[bytes], RunEvent], body: bytes) -> RunEvent:
    try:
        return read(body)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = ".".join(map(str, first["loc"])) or "the body"
        raise Invalid(f"The event cannot be read, at {where}: {first['msg']}.") from None


def _unverified(header: str) -> Response:
    return JSONResponse({"error": f"{header} is missing, or does not match this webhook's secret."}, 401)
