"""Tell a ledger about one run, from wherever its earlier reports got to."""

from collections.abc import Callable
from pathlib import Path

from taskbell_client.run import Run, age_of, now
from taskbell_client.transport import Json, Refused, Transport, Unreachable

ACTIVE = ("queued", "running", "lost")  # A task that was given up as lost goes on when it is heard from.

# In a flow's spooled result, the keys to set in whatever state the ledger has by then. The API has no such field.
STATE_UPDATE = "stateUpdate"

_NOTE_KEEPS_MS = 24 * 60 * 60 * 1000
_UNAUTHORIZED = 401
_NOT_FOUND = 404
_CONFLICT = 409
_PLACE_FIELDS = ("to", "requesterOrigin", "requesterSessionKey", "parentTaskId", "parentFlowId")


class Reporter:
    """Every method may raise `Unreachable` or `Refused`, and may then be called again."""

    def __init__(self, transport: Transport, run: Run) -> None:
        self._transport = transport
        self._run = run
        self._task_id: str | None = None
        self._start_told = False

    def register(self) -> Json:
        """Before the work starts, while a refusal can still stop it."""
        return self._create(self._run.request)

    def progress(self, body: Json) -> Json:
        """Also renews the lease. The answer's status tells of a cancel."""
        try:
            return self._remember(self._transport.report(self._started(), "progress", body))
        except Refused as refusal:
            if refusal.status == _NOT_FOUND:
                self._task_id = None  # It was pruned while we were away, so the next call makes it anew.
            raise

    def deliver(self) -> list[str]:
        """Send the files and then the result. Returns what was wrong with files that can never be sent."""
        assert self._run.result is not None and self._run.ended_at is not None
        if self._run.is_set_aside and now() - self._run.ended_at > _NOTE_KEEPS_MS:
            return []  # Its task may have ended and been pruned since, and would be made again only to time out.
        self._task_id = None  # The key finds the task, or makes it again if it is gone.
        task_id = self._started()
        if self._run.is_set_aside:
            self._transport.report(task_id, "progress", self._run.result)
            return []
        problems, held_up = [], None
        try:
            for name, path in self._run.files.items():
                try:
                    self._transport.upload(task_id, name, Path(path))
                except (Refused, OSError) as error:
                    problems.append(f"{name} was not stored: {error}")
        except Unreachable as error:
            if self._run.attempt:
                raise  # Later steps need its files, and it shares the ledger's machine, so nothing is gained by haste.
            held_up = error  # A file that cannot get through must not keep the result back.
        attempt = {"attempt": self._run.attempt} if self._run.attempt else {}
        self._transport.report(task_id, "finish", self._run.result | attempt | age_of(self._run.ended_at))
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
        return task


class FlowReporter:
    """As `Reporter`, for a managed flow."""

    def __init__(self, transport: Transport, run: Run) -> None:
        self._transport = transport
        self._run = run

    def read(self) -> Json:
        """The key finds the flow as it is now, or makes it."""
        return _create_somewhere(lambda body: self._transport.create_flow(body, self._run.key), self._run.request)

    def patch(self, flow: Json, fields_for: Callable[[Json], Json]) -> Json:
        """Whenever another writer came first, read the flow again and ask for the fields again."""
        while is_live(flow):
            body = fields_for(flow) | {"expectedRevision": flow["revision"]}
            try:
                return self._transport.patch_flow(flow["flowId"], body)
            except Refused as refusal:
                if refusal.status != _CONFLICT or (flow := self.read())["revision"] == body["expectedRevision"]:
                    raise
        return flow

    def deliver(self) -> list[str]:
        result = dict(self._run.result or {})
        update = result.pop(STATE_UPDATE, {})
        flow = self.read()
        try:
            self.patch(flow, lambda latest: result | ({"stateJson": state_of(latest) | update} if update else {}))
        except Refused as refusal:
            if not update or refusal.status == _UNAUTHORIZED:
                raise
            self.patch(self.read(), lambda _: result)  # Together they may be too large, which must not cost the result.
            return [f"A flow's last update was not stored: {refusal}"]
        return []


def state_of(flow: Json) -> Json:
    state = flow.get("stateJson")
    return state if isinstance(state, dict) else {}


def is_live(flow: Json) -> bool:
    return flow["status"] in ("queued", "running", "waiting", "blocked") and not flow.get("cancelRequestedAt")


def _create_somewhere(create: Callable[[Json], Json], request: Json) -> Json:
    """It is too late to stop the work, so drop what is refused. With no place, the result goes to the caller's DM."""
    for dropped in ((), ("requestedBy",), _PLACE_FIELDS):
        try:
            return create({name: value for name, value in request.items() if name not in dropped})
        except Refused as refusal:
            if refusal.status == _UNAUTHORIZED:
                raise
    return create({name: value for name, value in request.items() if name not in ("requestedBy", *_PLACE_FIELDS)})
