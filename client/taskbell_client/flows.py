"""A managed flow: several tasks under one goal, with state that outlives the program."""

from __future__ import annotations

import hashlib
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from taskbell_client import flow_state
from taskbell_client.arguments import Notify, check_wait, checked_request
from taskbell_client.circuit_breaker import PATIENCE_SECONDS
from taskbell_client.flow_state import STATE_UPDATE, Change
from taskbell_client.location import service_in_environment
from taskbell_client.masking import clipped
from taskbell_client.outcomes import Unavailable
from taskbell_client.reporter import FlowReporter, is_live
from taskbell_client.run import Run, now
from taskbell_client.signals import Signals
from taskbell_client.tasks import Task
from taskbell_client.tracking import Tracked
from taskbell_client.transport import Json, Refused, Transport, Unreachable

_STATE_WAIT_SECONDS = 30


class _Sent(NamedTuple):
    changes: int
    fields: Json
    body: Json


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
        self._has_key = key is not None
        self._writer_id = uuid.uuid4().hex
        if key is not None:
            self._run.key = hashlib.sha256(f"flow {key}".encode(errors="replace")).hexdigest()[:32]
        self._known: Json = {}
        self._pending: list[Change] = []
        self._fields: Json = {"stateJson": {}}  # What is known, with the pending changes on top.
        self._unanswered: _Sent | None = None
        self._signals = Signals()
        self._has_used_a_signal = False

    @property
    def id(self) -> str | None:
        """The flow's id, or None until the service has answered."""
        return self._known.get("flowId")

    @property
    def state(self) -> Json:
        """A copy of the flow's state. `update` changes it."""
        return flow_state.copied(self._fields["stateJson"])

    def update(
        self, state: Mapping[str, Any] | Callable[[Json], Mapping[str, Any]] | None = None, *, step: str | None = None
    ) -> None:
        """Set some keys of the state, or the present step.

        A function is given the state and returns the keys to set. If someone else wrote first, it is called again on
        what they wrote, so it must do nothing else.
        """
        set_keys = flow_state.setting(state or {})

        def change(fields: Json) -> Json:
            return set_keys(fields) | ({} if step is None else {"currentStep": clipped(step)})

        self._change(change, may_wait=self._awaiting is None)  # An event loop must not be held up at all.

    def task(self, title: str, *, notify: Notify = "silent", timeout: float | None = None) -> Task:
        """Make a task of this flow, which becomes its current step."""
        self.update(step=title)
        to = None if self.id else self._run.request["to"]
        task = _FlowTask(title, to=to, notify=notify, timeout=timeout, flow_id=self.id, patience=self._patience_seconds)
        task.flow = self
        return task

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
            self._wait_briefly(lambda: self._trouble is not None or not self._pending)
        self._spool_updates()
        self.check()

    def _spool_updates(self) -> None:
        """Keep on disk what the service does not have yet, so that a killed program does not redo the work."""
        with self._changed:
            if not (self._has_key and self._is_reporting):
                return
            if self._fields.get(STATE_UPDATE):
                unsent = self._unsent()
                self._run.result = {name: unsent[name] for name in (STATE_UPDATE, flow_state.STATE_SEEN)}
                self._run.ended_at = now()
                self._save()
            elif self._entry:
                self._entry.remove()
                self._entry = self._run.result = None

    def _unsent(self) -> Json:
        return flow_state.for_spool(self._fields, self._known, self._unanswered.fields if self._unanswered else {})

    def _prepare(self, transport: Transport) -> None:
        """Make the reporter.

        No place is kept in the spool: it would end the flow of a killed program, which may yet come back to it.
        """
        self._reporter = FlowReporter(transport, self._run)

    def _before_block(self) -> None:
        if self._has_key and (self._is_reporting or service_in_environment()):
            self._wait_for_state()
        elif self._is_reporting:
            self._wait_briefly(lambda: self._trouble is not None or bool(self._known))
        self.check()

    def _wait_for_state(self) -> None:
        """Wait for the state of a flow with a key, or raise. A block that began without it would do its work again."""
        seconds = max(self._patience_seconds, _STATE_WAIT_SECONDS)
        with self._changed:
            self._changed.wait_for(lambda: self._known or not self._is_reporting, seconds)
            if not self._known:
                why = self._trouble or f"The service did not answer in {seconds:g} s."
                raise Unavailable(f"The flow's state cannot be read, so its work was not begun. {why}")

    def _keep_result(self, error: BaseException | None) -> bool:
        with self._changed:
            if self._has_key and not self._known:
                self._abandon()  # The block never ran, so the flow stays as an earlier run left it.
            return super()._keep_result(error)

    def _catch_up(self) -> None:
        """First send what an earlier run of this flow left in the spool."""
        assert self._location is not None

        def is_earlier(run: Run) -> bool:
            return run.key == self._run.key and run.service == self._run.service

        try:
            for entry in self._location.spool.unattended():
                if is_earlier(entry.run):
                    FlowReporter(self._location.transport, entry.run).deliver()
                    entry.remove()
            if any(map(is_earlier, self._location.spool.runs())):
                raise Unreachable("An earlier run's update of this flow is still being sent.")
        except OSError as error:
            raise Unreachable(f"The spool cannot be read: {error}.") from error

    def _report(self) -> None:
        if self._has_key and not self._known:
            self._catch_up()
        if (sent := self._unanswered) and (answer := self._reporter.repeat(self._known["flowId"], sent.body)):
            self._adopt(answer, sent.changes)
        self._adopt(self._reporter.read(), 0)
        changes = list(self._pending)

        def patch_for(current: Json) -> Json:
            if current is not self._known:
                self._adopt(current, 0)
            fields = flow_state.applied(changes, current)
            body = flow_state.for_patch(fields) | {"writerId": self._writer_id, "expectedRevision": current["revision"]}
            self._unanswered = _Sent(len(changes), fields, body)
            self._spool_updates()
            return body

        if changes:
            self._adopt(self._reporter.patch(self._known, patch_for), len(changes))
        self._spool_updates()

    def _adopt(self, flow: Json, changes_in_it: int) -> None:
        with self._changed:
            if not (is_live(flow) or self._ending.is_set()):
                self._stop("cancelled" if flow.get("cancelRequestedAt") else flow["status"])
            self._signals.collect(flow)
            del self._pending[:changes_in_it]
            self._known, self._fields, self._unanswered = flow, flow_state.applied(self._pending, flow), None

    def _completed(self, result: Json, error: BaseException | None) -> Json:
        result = result | ({"status": "failed"} if result["status"] == "timed_out" else {})
        spooled = (self._unsent() if self._pending else {}) | result
        # In one patch with the last updates, so that the spool's copy can never be applied on top of them.
        self._pending.append(lambda _: result)
        return spooled

    def _deliver(self) -> None:
        self._report()


class _FlowTask(Task):
    """Joins its flow when it is first reported, if the service had not yet answered the flow when it began."""

    flow: Flow

    def _register(self) -> None:
        if self._needs_registering and not self._run.request["parentFlowId"] and self.flow._is_reporting:
            with suppress(Refused):
                flow = self.flow._reporter.read()
                self._run.request = self._run.request | {"parentFlowId": flow["flowId"], "to": None}
        super()._register()
