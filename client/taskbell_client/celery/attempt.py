"""One attempt at a Celery task, in the process that runs it."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar

from celery.utils.saferepr import saferepr

from taskbell_client.celery import identity
from taskbell_client.masking import clipped
from taskbell_client.problems import warn_once
from taskbell_client.run import Run
from taskbell_client.tasks import Task, lease
from taskbell_client.transport import Json, Refused

_GRACE_SECONDS = 1.5  # Under one round of reports, so a task that does not stop is revoked at the next.
_SIGN_OF_LIFE_SECONDS = 60
_SUMMARY_WIDTH = 1000
_LONGEST_REPR = 10 * _SUMMARY_WIDTH


class Attempt(Task):
    """The task of one attempt. Unlike a plain task, it may end with no result, and its end waits for nothing."""

    unsent: ClassVar[set[Attempt]] = set()

    def __init__(self, run: Run, patience: float, revoke: Callable[[], None]) -> None:
        super().__init__(run.request["task"], patience=patience)
        self._run = run
        self._holding = {} if run.outlives_its_process else lease()
        self._revoke = revoke
        self._revoke_at: float | None = None
        self._has_heard = False
        self._parting_note: Json | None = None
        self._told_at = time.monotonic()
        self.may_reuse_an_id = False  # Its message has no key, so the task that its id finds may be an earlier one.

    @property
    def key(self) -> str:
        return self._run.key

    def note_progress(self, text: str | None, percent: float | None = None) -> None:
        """As `progress`, for code that does not expect `Cancelled`."""
        if not self.cancelled:
            self._note(text, percent)

    def summarize(self, value: object) -> None:
        """Use a return value as the summary, unless the task gave one. It is masked before it is cut."""
        if self.summary is None and value is not None:
            text = value if isinstance(value, str) else saferepr(value, _LONGEST_REPR)
            self.summary = clipped(text, _SUMMARY_WIDTH)

    def end(self, error: BaseException | None) -> None:
        if self._is_reporting:
            self.unsent.add(self)
        self._keep_result(error)

    def set_aside(self, why: str) -> None:
        """End with no result, since the task goes back to the broker for a later attempt."""
        self._parting_note = {"text": clipped(why), "leaseSeconds": 0}
        self.end(None)

    def await_delivery(self) -> None:
        self._await_delivery()
        self.unsent.discard(self)

    def _before_block(self) -> None:
        """Wait briefly for the service's answer, since a task that was cancelled in the queue must not start."""
        if self._is_reporting:
            self._wait_briefly(lambda: self._has_heard or self._trouble is not None)

    def _keep_reporting(self) -> None:
        super()._keep_reporting()
        self.await_delivery()

    def _completed(self, result: Json, error: BaseException | None) -> Json:
        return self._parting_note or super()._completed(result, error)

    def _register(self) -> None:
        self._leave_earlier_task()
        super()._register()

    def _deliver(self) -> None:
        self._leave_earlier_task()
        super()._deliver()

    def _leave_earlier_task(self) -> None:
        if self.may_reuse_an_id:
            with suppress(Refused):
                if self._is_of_an_earlier_message(self._reporter.register()):
                    with self._changed:
                        self._run.key = identity.new_key()
                        self._save()
            self.may_reuse_an_id = False

    def _is_of_an_earlier_message(self, task: Json) -> bool:
        """Whether an ended task belongs to an earlier message with this id.

        One that ended before it started may be this message's own, and so may one that Celery can deliver again.
        """
        has_run = task["status"] not in ("queued", "running") and "startedAt" in task
        return task["status"] in ("succeeded", "failed") or (has_run and not self._run.outlives_its_process)

    def _report(self) -> None:
        if self._revoke_at is not None and time.monotonic() >= self._revoke_at:
            self._terminate()
        if time.monotonic() - self._told_at > _SIGN_OF_LIFE_SECONDS:
            # Some attempts have no lease, and only repeated progress shows that their worker is still there.
            self._told, self._told_at = {}, time.monotonic()
        super()._report()
        self._has_heard = True

    def _stop(self, status: str) -> None:
        """Stop the work only for a cancel: not for a timeout in the queue, nor for an earlier delivery's end."""
        if status == "cancelled" and not self.cancelled:
            super()._stop(status)
            self._revoke_at = time.monotonic() + _GRACE_SECONDS

    def _terminate(self) -> None:
        try:
            self._revoke()
        except Exception as error:  # Each broker has errors of its own.
            warn_once(f"A cancelled task cannot be revoked yet: {error}")
        else:
            self._revoke_at = None
