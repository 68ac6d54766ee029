"""Tell a ledger about one run, from wherever its earlier reports got to."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from taskbell_client import flow_state
from taskbell_client.masking import clipped
from taskbell_client.run import Run, age_of, now
from taskbell_client.transport import NOT_FOUND, UNAUTHORIZED, Json, RateLimited, Refused, Transport, Unreachable

T = TypeVar("T")

ACTIVE = ("queued", "running", "lost")  # A task that was given up as lost goes on when it is heard from.
MUST_STOP = ("cancelled", "timed_out")

_LONGEST_RATE_WAIT_SECONDS = 60
_TRUSTED_FOR_SECONDS = 5
_MOST_NOTES = 5
_NOTE_WIDTH = 400
_NOTE_KEEPS_MS = 24 * 60 * 60 * 1000
_CONFLICT = 409
_PLACE_FIELDS = ("to", "requesterOrigin", "requesterSessionKey", "parentTaskId", "parentFlowId")


class Reporter:
    """Reports one run. Every method may raise `Unreachable` or `Refused`, and may then be called again."""

    def __init__(self, transport: Transport, run: Run) -> None:
        self._transport = transport
        self._run = run
        self._task_id: str | None = None
        self._start_told = False
        self._seen_live_at = float("-inf")
        self.is_under_way = False  # The service is answering, and the result is still being sent.

    def register(self) -> Json:
        """Create the task before the work starts, while a refusal can still stop it."""
        return self._create(self._run.request)

    def start(self) -> None:
        self._started()

    def alert(self, body: Json) -> None:
        self._transport.report(self._started(), "alert", body)

    def progress(self, body: Json) -> Json:
        """Report progress, which renews the lease. The answer's status tells of a cancel."""
        try:
            return self._remember(self._transport.report(self._started(), "progress", body))
        except Refused as refusal:
            if refusal.status == NOT_FOUND:
                self._task_id = None  # It was pruned while we were away, so the next call makes it anew.
            raise

    def deliver(self) -> list[str]:
        """Send the files and then the result. Returns what was wrong with files that can never be sent."""
        assert self._run.result is not None and self._run.ended_at is not None
        if self._run.is_set_aside and now() - self._run.ended_at > _NOTE_KEEPS_MS:
            return []  # Its task may have ended and been pruned since, and would be made again only to time out.
        if time.monotonic() - self._seen_live_at > _TRUSTED_FOR_SECONDS:
            self._task_id = None  # The key finds the task, or makes it again if it is gone.
        self._seen_live_at = float("-inf")
        try:
            task_id = within_rate(self._started)
            self.is_under_way = True
            if self._run.is_set_aside:
                within_rate(partial(self._transport.report, task_id, "progress", self._run.result))
                return []
            return self._finish(task_id, self._run.result, self._run.ended_at)
        finally:
            self.is_under_way = False

    def _finish(self, task_id: str, result: Json, ended_at: int) -> list[str]:
        problems, held_up, waiting = [], None, list(self._run.files)
        try:
            for name, path in self._run.files.items():
                try:
                    within_rate(partial(self._transport.upload, task_id, name, Path(path)))
                except (Refused, OSError) as error:
                    problems.append(f"{name} was not stored: {getattr(error, 'strerror', None) or error}")
                waiting.remove(name)
        except Unreachable as error:
            if self._run.attempt:
                raise  # Later steps need its files, and it shares the ledger's machine, so nothing is gained by haste.
            held_up = error  # A file that cannot get through must not keep the result back.
        late = [f"Not uploaded yet, and still being tried: {', '.join(waiting)}."] if waiting else []
        body = with_notes(result, [*late, *problems], is_command=self._run.pid is not None)
        body = body | ({"attempt": self._run.attempt} if self._run.attempt else {})
        within_rate(lambda: self._transport.report(task_id, "finish", body | age_of(ended_at)))
        if held_up:
            raise held_up
        return problems

    def _started(self) -> str:
        self._task_id = self._task_id or self._run.task_id
        if self._task_id is None:
            self._register_late()
        assert self._task_id is not None
        if not self._start_told:
            self._transport.report(self._task_id, "start", {"pid": self._run.pid} | age_of(self._run.began_at))
            self._start_told = True
        return self._task_id

    def _register_late(self) -> None:
        request = dict(self._run.request)
        if self._run.result and not self._run.is_set_aside:
            request.pop("timeoutSeconds", None)  # It has ended, and must not time out between these calls.
        _create_somewhere(self._create, request)

    def _create(self, request: Json) -> Json:
        task = self._remember(self._transport.create(request | age_of(self._run.began_at), self._run.key))
        self._start_told = task["status"] != "queued"
        return task

    def _remember(self, task: Json) -> Json:
        self._task_id = task["taskId"]
        self._seen_live_at = time.monotonic() if task["status"] in ("queued", "running") else float("-inf")
        return task


class FlowReporter:
    """As `Reporter`, for a managed flow."""

    def __init__(self, transport: Transport, run: Run) -> None:
        self._transport = transport
        self._run = run

    def read(self) -> Json:
        """Find the flow by its key, or create it."""
        return _create_somewhere(lambda body: self._transport.create_flow(body, self._run.key), self._run.request)

    def repeat(self, flow_id: str, body: Json) -> Json | None:
        """Send a patch again whose answer was lost. None if the service has not taken it, and now never will."""
        try:
            return self._transport.patch_flow(flow_id, body)
        except Refused as refusal:
            if refusal.status == UNAUTHORIZED:
                raise
            return None

    def patch(self, flow: Json, fields_for: Callable[[Json], Json]) -> Json:
        """Change the flow. Whenever another writer came first, read it again and ask for the fields again."""
        while is_live(flow):
            body = fields_for(flow) | {"expectedRevision": flow["revision"]}
            try:
                return self._transport.patch_flow(flow["flowId"], body)
            except Refused as refusal:
                if refusal.status != _CONFLICT or (flow := self.read())["revision"] == body["expectedRevision"]:
                    raise
        return flow

    def deliver(self) -> list[str]:
        spooled = self._run.result or {}
        result, has_update = flow_state.for_patch(spooled), bool(spooled.get(flow_state.STATE_UPDATE))
        notes: list[str] = []

        def fields_for(latest: Json) -> Json:
            state, theirs = flow_state.merged(spooled, flow_state.state_of(latest))
            notes[:] = [f"Another writer changed {key} meanwhile, so the state keeps that value." for key in theirs]
            return noted() | ({"stateJson": state} if has_update else {})

        def noted() -> Json:
            return with_notes(result, notes) if "status" in result else result

        flow = self.read()
        try:
            self.patch(flow, fields_for)
        except Refused as refusal:
            if not has_update or refusal.status == UNAUTHORIZED:
                raise
            # Together they may be too large, which must not cost the result.
            notes[:] = [f"The flow's last update was not stored: {refusal}"]
            self.patch(self.read(), lambda _: noted())
        return notes


def as_one_call(run: Run) -> Json | None:
    """The body that makes or finds a run's task and ends it, if its result needs no other call."""
    if run.is_flow or run.is_message or run.task_id or run.files or run.is_set_aside:
        return None
    if run.result is None or run.ended_at is None:
        return None
    request = {name: value for name, value in run.request.items() if name != "timeoutSeconds"}
    duration = max(0, run.ended_at - run.began_at)
    return request | run.result | {"pid": run.pid, "durationMs": duration} | age_of(run.ended_at - duration)


def within_rate(call: Callable[[], T]) -> T:
    """Make the call, waiting out a rate limit. Starting over could use up the rate on the same files for ever."""
    left: float = _LONGEST_RATE_WAIT_SECONDS
    while True:
        try:
            return call()
        except RateLimited as limit:
            if (left := left - limit.seconds) < 0:
                raise
            time.sleep(limit.seconds)


def with_notes(result: Json, notes: Sequence[str], *, is_command: bool = False) -> Json:
    """The result with a line more for each thing that its reader should know, such as a file that is missing."""
    if not notes:
        return result
    lines = [clipped(note, _NOTE_WIDTH) for note in notes[:_MOST_NOTES]]
    if len(notes) > _MOST_NOTES:
        lines.append(f"And {len(notes) - _MOST_NOTES} more like these.")
    field = "error" if result.get("error") else "summary"
    text = result.get(field) or ""
    # A notice keeps the end of a command's output, and the start of any other text.
    lines.insert(0 if is_command or len(text) <= _NOTE_WIDTH else len(lines), text)
    return result | {field: "\n".join(filter(None, lines))}


def is_live(flow: Json) -> bool:
    return flow["status"] in ("queued", "running", "waiting", "blocked") and not flow.get("cancelRequestedAt")


def _create_somewhere(create: Callable[[Json], Json], request: Json) -> Json:
    """Create a task or flow, without its requester or place if those are refused.

    It is too late to stop the work. With no place, the result goes to the caller's DM.
    """
    for dropped in ((), ("requestedBy",), _PLACE_FIELDS):
        try:
            return create({name: value for name, value in request.items() if name not in dropped})
        except Refused as refusal:
            if refusal.status == UNAUTHORIZED:
                raise
    return create({name: value for name, value in request.items() if name not in ("requestedBy", *_PLACE_FIELDS)})
