"""One attempt at a Celery task, in the process that runs it."""

import time
from collections.abc import Callable
from typing import ClassVar

from taskbell_client.masking import clipped
from taskbell_client.problems import warn_once
from taskbell_client.run import Run
from taskbell_client.tasks import Task

_GRACE_SECONDS = 1.5  # Under one round of reports, so a task that does not stop is revoked at the next.
_SIGN_OF_LIFE_SECONDS = 60


class Attempt(Task):
    """Unlike a plain task, it may end with no result, and its end waits for nothing."""

    unsent: ClassVar[set["Attempt"]] = set()

    def __init__(self, run: Run, patience: float, revoke: Callable[[], None]) -> None:
        super().__init__(run.request["task"], patience=patience)
        self._run = run
        self._revoke = revoke
        self._revoke_at: float | None = None
        self._has_heard = False
        self._is_set_aside = False
        self._told_at = time.monotonic()

    def say(self, text: str | None, percent: float | None = None) -> None:
        """As `progress`, for code that does not expect `Cancelled`."""
        if not self.cancelled:
            self._note(text, percent)

    def end(self, error: BaseException | None) -> None:
        if self._is_reporting:
            self.unsent.add(self)
        self._keep_result(error)

    def set_aside(self, why: str) -> None:
        """The task goes back to the broker, and a later attempt has its result."""
        self._leave()
        self._latest, self._is_set_aside = {"text": clipped(why)}, True
        if self._entry:
            self._entry.remove()
        if self._is_reporting:
            self.unsent.add(self)
        self._ending.set()
        self._nudged.set()

    def see_off(self) -> None:
        self._see_off()
        self.unsent.discard(self)

    def _settle_in(self) -> None:
        """The one wait: a task that was cancelled in the queue must not start."""
        if self._is_reporting:
            self._wait_briefly(lambda: self._has_heard or self._is_in_trouble)

    def _keep_reporting(self) -> None:
        super()._keep_reporting()
        self.see_off()

    def _attempt(self, call: Callable[[], None]) -> bool:
        went_through = super()._attempt(call)
        return went_through or self._is_set_aside  # A note about a retry is not worth a second try.

    def _report(self) -> None:
        if self._revoke_at is not None and time.monotonic() >= self._revoke_at:
            self._terminate()
        if time.monotonic() - self._told_at > _SIGN_OF_LIFE_SECONDS:
            # With no lease, only repeated progress tells the audit that this worker is still there.
            self._told, self._told_at = {}, time.monotonic()
        super()._report()
        self._has_heard = True

    def _stop(self, status: str) -> None:
        """Only a person stops Celery's work: not a timeout that ran out in the queue, nor an earlier delivery's end."""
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

    def _deliver(self) -> None:
        if self._is_set_aside:
            self._reporter.progress(self._latest)
        else:
            super()._deliver()
