"""Find out why a generator is being closed. Python gives it the same `GeneratorExit` for `break` and for an error."""

from __future__ import annotations

import asyncio
import dis
import gc
import inspect
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from types import FrameType, TracebackType
from typing import Any


class UnknownError(Exception):
    """Stands in for an exception whose traceback was found, but not the exception itself."""

    def __init__(self, trace: TracebackType) -> None:
        super().__init__("An exception ended the loop.")
        self.trace = self.__traceback__ = trace
        self.caught: BaseException | None = None

    def keep_when_caught(self) -> None:
        """Trace the thread up to the exception's next handler, since a program that catches it may drop it at once."""
        has_debugger = sys.gettrace() is not None  # It stays in place, and still gets each frame's events.
        tracers = {frame: frame.f_trace for frame, _ in traceback.walk_stack(self.trace.tb_frame)}
        lines = count()

        def look(at: FrameType, event: str, argument: Any) -> Any:
            error = argument[1] if event == "exception" else sys.exc_info()[1]
            if error and passed(error, self.trace):
                self.caught = error
            # A `with` has one line before it handles the exception.
            if self.caught or (event == "line" and at in tracers and next(lines)):
                if not has_debugger:
                    sys.settrace(None)
                for frame, tracer in tracers.items():
                    if frame.f_trace is look:
                        frame.f_trace = tracer
                self.caught = self.caught or exception_with(self.trace)  # Caught in C, as by an asyncio task.
            if has_debugger and (tracer := tracers.get(at)):
                tracers[at] = tracer(at, event, argument) or tracer
                return look if at.f_trace is look else tracers[at]
            return None

        for frame in tracers:
            frame.f_trace = look
        if not has_debugger:
            sys.settrace(look)


def reason_for(closing: GeneratorExit) -> BaseException:
    """The exception that is leaving the generator's loop, or `closing` if none is. Call it while that is handled.

    The frame that an exception is leaving already has a traceback for its present instruction. Before Python 3.12 the
    exception is not linked to it until it is caught, so the answer is then an `UnknownError`.
    """
    for frame in _consumers(closing):
        operation, flags = dis.opname[frame.f_code.co_code[frame.f_lasti]], frame.f_code.co_flags
        is_itself_closed = operation == "YIELD_VALUE" and not flags & inspect.CO_COROUTINE
        if operation in ("POP_TOP", "POP_ITER") or is_itself_closed:
            continue  # The first two are a `break` or a `return`, which need no search.
        for trace in gc.get_referrers(frame):
            if type(trace) is TracebackType and trace.tb_lasti == frame.f_lasti:
                error = exception_with(trace) or _guessed(trace)
                if not isinstance(error, GeneratorExit):
                    return error
    return closing


def exception_with(trace: TracebackType) -> BaseException | None:
    """The exception that passed through this traceback, if the program still has it."""
    for found in gc.get_objects():
        if issubclass(type(found), BaseException) and type(found) is not UnknownError and passed(found, trace):
            error: BaseException = found
            return error
    return None


def passed(error: BaseException, trace: TracebackType) -> bool:
    entry = error.__traceback__
    while entry and entry is not trace:
        entry = entry.tb_next
    return entry is trace


def _consumers(closing: GeneratorExit) -> Iterator[FrameType]:
    """The frames from the closed generator outwards: any generators that wrap it, and the code that looped."""
    frame = closing.__traceback__.tb_frame.f_back if closing.__traceback__ else None
    while frame:
        yield frame
        frame = frame.f_back if frame.f_code.co_flags & inspect.CO_GENERATOR else None


def _guessed(trace: TracebackType) -> BaseException:
    """Guess the exception from its traceback. Python keeps no record of a cancellation or of a clean exit."""
    if trace.tb_frame.f_code.co_flags & inspect.CO_COROUTINE and _is_cancelling():
        return asyncio.CancelledError()
    line = traceback.extract_tb(trace)[-1].line or ""
    return SystemExit() if re.search(r"\b(?:exit\(0?\)|raise SystemExit(?:\(0?\))?$)", line) else UnknownError(trace)


def _is_cancelling() -> bool:
    with suppress(RuntimeError):  # No event loop is running.
        return bool((task := asyncio.current_task()) and getattr(task, "cancelling", int)())  # From Python 3.11.
    return False
