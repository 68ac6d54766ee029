"""What tasks and flows share. A thread does all the talking, so the program waits only briefly, and only by choice."""

from __future__ import annotations

import asyncio
import atexit
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import TYPE_CHECKING

from taskbell_client import flushing
from taskbell_client.arguments import check_wait
from taskbell_client.circuit_breaker import CircuitBreaker
from taskbell_client.location import Location
from taskbell_client.masking import clipped
from taskbell_client.outcomes import Cancelled, result_of
from taskbell_client.problems import warn_once
from taskbell_client.run import Run, now
from taskbell_client.slots import Slots
from taskbell_client.spool import Entry
from taskbell_client.transport import Json, ReportError, Transport

if TYPE_CHECKING:
    from typing import Self

_REPORT_EVERY_SECONDS = 2
_LONGEST_EXIT_WAIT_SECONDS = 60

_open: set[Tracked] = set()
_sending: set[Tracked] = set()
_slots = Slots()
_breaker = CircuitBreaker()


class Tracked(ABC):
    def __init__(self, run: Run, patience: float) -> None:
        check_wait("patience", patience)
        self.summary: str | None = None
        self._run = run
        self._patience_seconds = patience
        self._pid: int | None = None
        self._location: Location | None = None
        self._entry: Entry | None = None
        self._stopped_as: str | None = None
        self._changed = threading.Condition()
        self._nudged = threading.Event()
        self._ending = threading.Event()
        self._trouble: str | None = None  # Why the last call failed.
        self._delivered: bool | None = None  # None until the first try is over.
        self._awaiting: asyncio.Task[object] | None = None
        self._was_interrupted = False

    @property
    def cancelled(self) -> bool:
        return self._stopped_as is not None

    def check(self) -> None:
        """Raise `Cancelled` if the work should stop. It makes no call, so it suits a tight loop."""
        if self._stopped_as:
            raise Cancelled(self._stopped_as)

    def __enter__(self) -> Self:
        self._begin()
        try:
            self._before_block()
        except BaseException as error:
            self._end(error)
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self._end(error)

    async def __aenter__(self) -> Self:
        self._begin()
        try:
            await asyncio.to_thread(self._before_block)
        except BaseException as error:
            await self.__aexit__(None, error, None)
            raise
        self._awaiting = asyncio.current_task()
        if self._stopped_as:
            self._stop(self._stopped_as)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        awaiting, self._awaiting = self._awaiting, None
        # As with asyncio.timeout, a cancellation that someone else asked for too must go on as it is.
        # Before Python 3.11 they are not counted.
        is_only_ours = self._was_interrupted and awaiting is not None and getattr(awaiting, "uncancel", int)() == 0
        ours = Cancelled(self._stopped_as or "") if is_only_ours and isinstance(error, asyncio.CancelledError) else None
        if self._keep_result(ours or error):
            await asyncio.to_thread(self._await_delivery)
        if ours:
            raise ours from error

    @abstractmethod
    def _prepare(self, transport: Transport) -> None:
        """Set up what reporting needs, before the thread starts."""

    @abstractmethod
    def _before_block(self) -> None:
        """Wait for whatever the program's block needs before it starts. It may block briefly."""

    @abstractmethod
    def _report(self) -> None:
        """Send a report. The thread calls this every few seconds, and when nudged."""

    @abstractmethod
    def _completed(self, result: Json, error: BaseException | None) -> Json:
        """The result as it is to be kept on disk."""

    @abstractmethod
    def _deliver(self) -> None:
        """Send the result. The thread calls this once there is one."""

    @property
    def _is_reporting(self) -> bool:
        """Whether the thread is reporting. A forked child has a copy of this object, but not its thread."""
        return self._location is not None and self._pid == os.getpid() and not self._ending.is_set()

    @property
    def _is_under_way(self) -> bool:
        """Whether the service is answering, and the result is still being sent."""
        return False

    def _begin(self) -> None:
        if self._pid is not None:
            raise RuntimeError("This has been entered before. Make a new one for each run.")
        self._pid, self._run.began_at = os.getpid(), now()
        try:
            self._location = Location.find()
        except (OSError, ValueError) as error:
            self._trouble = str(error)
            warn_once(f"Nothing is reported. {error}")
            return
        self._run.service = self._location.service
        self._prepare(self._location.transport)
        _open.add(self)
        try:
            threading.Thread(target=self._keep_reporting, name="taskbell", daemon=True).start()
        except RuntimeError as error:
            self._delivered, self._trouble = False, str(error)
            warn_once(f"Only the result will be reported: {error}.")

    def _end(self, error: BaseException | None) -> None:
        if self._keep_result(error):
            self._await_delivery()

    def _end_at_exit(self) -> None:
        self._end(RuntimeError("The program exited in the middle of this work."))

    def _reserve(self) -> None:
        assert self._location is not None
        try:
            self._entry = self._location.spool.reserve(self._run)
        except OSError as error:
            warn_once(f"No result can be kept in {self._location.spool.folder}: {error.strerror or error}.")

    def _keep_result(self, error: BaseException | None) -> bool:
        with self._changed:
            if not self._is_reporting:
                return False
            self._save_result(error)
            self._ending.set()
        self._nudged.set()
        _slots.wake()
        return True

    def _save_result(self, error: BaseException | None) -> None:
        result = result_of(error) | ({} if self.summary is None else {"summary": clipped(self.summary)})
        self._run.result, self._run.ended_at = self._completed(result, error), now()
        self._save()

    def _save(self) -> None:
        if self._entry:
            with suppress(OSError):
                self._entry.save()
        else:
            self._reserve()

    def _abandon(self) -> None:
        """Stop reporting, with no result."""
        self._ending.set()
        self._nudged.set()
        _slots.wake()
        _open.discard(self)

    def _await_delivery(self) -> None:
        assert self._location is not None
        try:
            self._wait_briefly(lambda: self._delivered is not None)
        finally:
            if self._entry:
                self._entry.release()
                if not self._delivered:
                    warn_once(f"A result waits in {self._location.spool.folder}, and is sent as soon as it can be.")
            _open.discard(self)
            with suppress(OSError, ValueError, RuntimeError):
                self._location.retry_in_background()

    def _wait_briefly(self, is_done: Callable[[], bool]) -> None:
        if not _breaker.is_tripped:
            with self._changed:
                if not self._changed.wait_for(is_done, self._patience_seconds):
                    _breaker.trip()

    def _keep_reporting(self) -> None:
        while not self._ending.is_set():
            self._attempt(self._report)
            self._nudged.wait(_REPORT_EVERY_SECONDS)
            self._nudged.clear()
        if self._run.result is None:
            return
        _sending.add(self)
        delivered = self._attempt(self._deliver)
        if delivered and self._entry:
            self._entry.remove()
        with self._changed:
            _sending.discard(self)
            self._delivered = delivered
            self._changed.notify_all()
        if not (delivered or self._entry):
            ended = time.time()
            flushing.keep_trying(lambda: self._attempt(self._deliver), lambda: ended)

    def _take_slot(self) -> bool:
        if not self._ending.is_set():
            return _slots.take(unless=self._ending.is_set)
        if not self._entry:
            return _slots.take()  # This thread has the only copy of the result.
        if _breaker.is_tripped:
            return _slots.take(timeout=0)
        if not (is_taken := _slots.take(timeout=self._patience_seconds)):
            _breaker.trip()
        return is_taken

    def _attempt(self, call: Callable[[], None]) -> bool:
        if not self._take_slot():
            return False
        began, trouble = time.monotonic(), None
        try:
            call()
        except ReportError as error:
            trouble = str(error)
            warn_once(f"{error} It is tried again.")
        finally:
            _slots.give_back()
        if trouble is None and time.monotonic() - began < self._patience_seconds:
            _breaker.reset()
        with self._changed:
            self._trouble = trouble
            self._changed.notify_all()
        return trouble is None

    def _stop(self, status: str) -> None:
        self._stopped_as = status
        if awaiting := self._awaiting:
            with suppress(RuntimeError):  # Its loop has closed.
                awaiting.get_loop().call_soon_threadsafe(self._interrupt)

    def _interrupt(self) -> None:
        if self._awaiting and not self._was_interrupted:
            self._was_interrupted = True
            self._awaiting.cancel()


@atexit.register
def _end_what_is_open() -> None:
    for tracked in list(_open):
        tracked._end_at_exit()
    # A container ends with its program, and takes the spool and the background process with it.
    deadline = time.monotonic() + _LONGEST_EXIT_WAIT_SECONDS
    for tracked in list(_sending):
        with tracked._changed:
            if tracked._run.service and tracked._is_under_way and tracked in _sending:
                tracked._changed.wait(deadline - time.monotonic())


def _release_after_fork() -> None:
    """Drop a forked child's copies of the spool's locks, which would hide the results while the child lives."""
    for tracked in list(_open):
        tracked._changed = threading.Condition()  # The thread may have held it at the fork.
        if tracked._entry:
            tracked._entry.release()
    _open.clear()
    _sending.clear()


os.register_at_fork(after_in_child=_release_after_fork)
