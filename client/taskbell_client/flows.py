"""A managed flow: several tasks under one goal, with state that outlives the program."""

import hashlib
import json
import time
from collections.abc import Callable, Mapping
from typing import Any

from taskbell_client.arguments import Notify, check_wait, checked_request
from taskbell_client.masking import clipped
from taskbell_client.patience import PATIENCE_SECONDS
from taskbell_client.problems import warn_once
from taskbell_client.reporter import STATE_UPDATE, FlowReporter, is_live, state_of
from taskbell_client.run import Run
from taskbell_client.signals import Signals
from taskbell_client.tasks import Task
from taskbell_client.tracking import Tracked
from taskbell_client.transport import Json, Transport

Change = Callable[[Json], Json]  # From the fields of a patch so far, to those that it adds.

_MAX_STATE_BYTES = 256 * 1024
_MAX_STATE_DEPTH = 60


class Flow(Tracked):
    """Use it in `with` or `async with`. A program that died takes its flow up again by giving the same `key`."""

    def __init__(
        self,
        goal: str,
        *,
        key: str | None = None,
        to: str | None = None,
        notify: Notify = "done_only",
        patience: float = PATIENCE_SECONDS,
    ) -> None:
        super().__init__(Run(checked_request(goal, notify), is_flow=True), patience)
        self._run.request |= {"goal": clipped(goal), "controllerId": "taskbell-client", "status": "running", "to": to}
        if key is not None:
            self._run.key = hashlib.sha256(f"flow {key}".encode(errors="replace")).hexdigest()[:32]
        self._known: Json = {}
        self._pending: list[Change] = []
        self._fields: Json = {"stateJson": {}}  # What is known, with the pending changes on top.
        self._unanswered: tuple[int, int, Json] | None = None  # How many changes, on which revision, giving what.
        self._signals = Signals()
        self._has_used_a_signal = False

    @property
    def id(self) -> str | None:
        """None until the service has answered."""
        return self._known.get("flowId")

    @property
    def state(self) -> Json:
        """A copy. `update` changes it."""
        return _copied(self._fields["stateJson"])

    def update(
        self, state: Mapping[str, Any] | Callable[[Json], Mapping[str, Any]] | None = None, *, step: str | None = None
    ) -> None:
        """Set some keys of the state, or the present step.

        A function is given the state and returns the keys to set. If someone else wrote first, it is called again on
        what they wrote, so it must do nothing else.
        """
        given = state if callable(state) else _copied(state or {})

        def change(fields: Json) -> Json:
            before = fields["stateJson"]
            keys = _copied(given(_copied(before))) if callable(given) else given
            state = {"stateJson": _copied(before | keys), STATE_UPDATE: fields.get(STATE_UPDATE, {}) | keys}
            return state | ({} if step is None else {"currentStep": clipped(step)})

        self._change(change, may_wait=self._awaiting is None)  # An event loop must not be held up at all.

    def task(self, title: str, *, notify: Notify = "silent", timeout: float | None = None) -> Task:
        """A task of this flow, which becomes its present step."""
        self.update(step=title)
        to = None if self.id else self._run.request["to"]
        return Task(title, to=to, notify=notify, timeout=timeout, flow_id=self.id, patience=self._patience_seconds)

    def wait_for(self, event: str, timeout: float | None = None) -> Any:
        """Block until `taskbell tasks flow signal` or the API gives the event, and return its payload."""
        if timeout is not None:
            check_wait("timeout", timeout)
        if not self._is_reporting:
            raise RuntimeError("No signal can arrive: this flow is not being reported.")
        deadline = None if timeout is None else time.monotonic() + timeout
        signals = self._signals

        def unless_signalled(fields: Json) -> Change:
            return lambda _: {} if signals.has(event) else fields

        def is_wait_over() -> bool:
            return self.cancelled or self._ending.is_set() or not (self._pending or "waitJson" in self._known)

        is_in_time = True
        while is_in_time and not signals.has(event):  # Another writer may clear the wait.
            self._change(unless_signalled({"status": "waiting", "waitJson": {"event": event}}), may_wait=True)
            with self._changed:
                is_in_time = self._changed.wait_for(is_wait_over, deadline and deadline - time.monotonic())
            if self._ending.is_set():
                raise RuntimeError("No signal can arrive: this flow has ended.")
        if not is_in_time:
            # This also finds a signal that came since the last report.
            self._change(unless_signalled({"status": "running", "waitJson": None}), may_wait=True)
        self.check()
        with self._changed:
            if not signals.has(event):
                raise TimeoutError(f"The event {event} did not come in {timeout} s.")
            self._has_used_a_signal = True
            return signals.pop(event)

    def _change(self, change: Change, *, may_wait: bool) -> None:
        self.check()
        with self._changed:
            self._fields = self._fields | change(self._fields)
            if not self._is_reporting:
                return
            if self._has_used_a_signal:
                # Only now may the service forget it. A program that is killed before this gets it again.
                self._pending.append(lambda _: {"waitJson": None})
                self._has_used_a_signal = False
            self._pending.append(change)
        self._nudged.set()
        if may_wait:
            self._wait_briefly(lambda: self._is_in_trouble or not self._pending)
        self.check()

    def _prepare(self, transport: Transport) -> None:
        """No place is kept in the spool: it would end the flow of a killed program, which may yet come back to it."""
        self._reporter = FlowReporter(transport, self._run)

    def _settle_in(self) -> None:
        if self._is_reporting:
            self._wait_briefly(lambda: self._is_in_trouble or bool(self._known))
            self.check()

    def _report(self) -> None:
        flow = self._reporter.read()
        if self._unanswered:
            count, revision, fields = self._unanswered
            is_as_sent = flow.get("stateJson") == fields["stateJson"] != self._known.get("stateJson")
            if flow["revision"] > revision and is_as_sent:
                self._adopt(flow, count)  # It did arrive, and must not be applied twice.
        changes = list(self._pending)

        def patch_for(current: Json) -> Json:
            self._signals.collect(current)
            self._unanswered = len(changes), current["revision"], _applied(changes, current)
            return _without(STATE_UPDATE, self._unanswered[2])

        self._adopt(self._reporter.patch(flow, patch_for) if changes else flow, len(changes))

    def _adopt(self, flow: Json, changes_in_it: int) -> None:
        with self._changed:
            if not is_live(flow):
                self._stop("cancelled" if flow.get("cancelRequestedAt") else flow["status"])
            self._signals.collect(flow)
            del self._pending[:changes_in_it]
            self._known, self._fields, self._unanswered = flow, _applied(self._pending, flow), None

    def _completed(self, result: Json, error: BaseException | None) -> Json:
        self._result = result | ({"status": "failed"} if result["status"] == "timed_out" else {})
        with self._changed:
            # A function cannot be kept on disk, so there the keys that it gave stand in for it.
            return (_without("stateJson", self._fields) if self._pending else {}) | self._result

    def _deliver(self) -> None:
        self._report()
        self._reporter.patch(self._known, lambda _: self._result)


def _without(name: str, fields: Json) -> Json:
    return {key: value for key, value in fields.items() if key != name}


def _applied(changes: list[Change], flow: Json) -> Json:
    fields: Json = {"stateJson": state_of(flow)}
    for change in changes:
        try:
            fields |= change(fields)
        except Exception as error:
            warn_once(f"An update does not fit what another writer made of the flow's state: {error!r}.")
    return fields


def _copied(state: Mapping[str, Any]) -> Json:
    """Raises TypeError or ValueError for what the service would refuse."""
    text = json.dumps(dict(state), ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    if len(text.encode()) > _MAX_STATE_BYTES:
        raise ValueError("A flow's state is limited to 256 KiB.")
    copy: Json = json.loads(text)
    if _depth(copy) > _MAX_STATE_DEPTH:
        raise ValueError(f"A flow's state is limited to {_MAX_STATE_DEPTH} levels of nesting.")
    return copy


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)
