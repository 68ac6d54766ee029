"""A loop as a task."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TypeVar

from taskbell_client import early_exit
from taskbell_client.arguments import Notify
from taskbell_client.early_exit import UnknownError
from taskbell_client.tasks import Task

T = TypeVar("T")

_ERROR_WAIT_SECONDS = 2

_awaiting_error: dict[_Loop, UnknownError] = {}


def track(
    items: Iterable[T], title: str, *, total: int | None = None, to: str | None = None, notify: Notify = "done_only"
) -> Iterator[T]:
    """Make a loop a task. An exception fails it, and a loop that is left otherwise says where it stopped."""
    task, handled = _Loop(title, to=to, notify=notify), sys.exc_info()[1]
    task._begin()  # Not `with`: a generator shares its caller's context, and would become its `current()`.
    try:
        yield from task.track(items, total)
    except GeneratorExit as closing:
        # A `finally` or a `with` that closes the generator does so while it handles the exception.
        cause = closing.__context__
        is_new = cause is not None and cause is not handled and not isinstance(cause, GeneratorExit)
        task.leave(cause if cause and is_new else early_exit.reason_for(closing))
        raise
    except BaseException as error:
        task.leave(error)
        raise
    task.summary = task._latest.get("text")
    task._end(None)


class _Loop(Task):
    """The task of `track`, which sees only the items that are asked for."""

    def leave(self, error: BaseException) -> None:
        """End it before its last item is done."""
        self.summary = f"The loop stopped at {self._latest.get('text', 'its start')}."
        if isinstance(error, UnknownError) and self._is_reporting:
            self._await_error(error)
        else:
            self._end(error)

    def _await_error(self, unknown: UnknownError) -> None:
        """Hold the result back until the exception is caught, or has ended its thread or the program."""
        self._save_result(unknown)  # In case the process ends without its exit handlers.
        _awaiting_error[self] = unknown
        _watch_threads()
        timer = threading.Timer(_ERROR_WAIT_SECONDS, self._end_with_error)
        timer.daemon = True
        try:
            timer.start()
        except RuntimeError:
            self._end_with_error()
        else:
            unknown.keep_when_caught()

    def _end_with_error(self) -> None:
        if unknown := _awaiting_error.get(self):
            self._end(unknown.caught or early_exit.exception_with(unknown.trace) or unknown)
            _awaiting_error.pop(self, None)

    def _end_at_exit(self) -> None:
        if self in _awaiting_error:
            self._end_with_error()
            return
        # A variable kept the iterator alive after its loop was left.
        uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        self.leave(uncaught or GeneratorExit())


@cache
def _watch_threads() -> None:
    """Hook `threading.excepthook`, since an exception that ends a thread is gone as soon as it has been printed."""
    earlier = threading.excepthook

    def print_and_report(uncaught: threading.ExceptHookArgs) -> None:
        earlier(uncaught)
        for loop, unknown in list(_awaiting_error.items()):
            if uncaught.exc_value and early_exit.passed(uncaught.exc_value, unknown.trace):
                loop._end_with_error()

    threading.excepthook = print_and_report
