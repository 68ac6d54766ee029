"""A block, a function or a loop as a task."""

from __future__ import annotations

import inspect
import math
import os
import socket
import traceback
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Sequence, Sized
from contextlib import suppress
from contextvars import ContextVar
from functools import partial, wraps
from itertools import count
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar, cast

from taskbell_client import conversation
from taskbell_client.arguments import Notify, check_timeout, checked_request
from taskbell_client.circuit_breaker import PATIENCE_SECONDS
from taskbell_client.conversation import Files
from taskbell_client.early_exit import reason_for
from taskbell_client.file_names import LOG, MAX_FILE_BYTES, free_name
from taskbell_client.masking import clipped, masked
from taskbell_client.problems import warn_once
from taskbell_client.reporter import ACTIVE, Reporter, with_notes
from taskbell_client.run import Run
from taskbell_client.speaking import Place
from taskbell_client.tracking import Tracked
from taskbell_client.transport import Json, Refused, Transport

if TYPE_CHECKING:
    from typing import ParamSpec, Self

    P = ParamSpec("P")
T = TypeVar("T")

_LEASE_SECONDS = 30

_entered: ContextVar[tuple[Task, ...]] = ContextVar("taskbell_tasks", default=())


class Task(Tracked):
    """Use it in `with` or `async with`, or as a decorator.

    `to` is an address, by default the requester's DM. After `timeout` seconds the work is cancelled. The end of the
    block waits at most `patience` seconds for the service, and then leaves the result to be sent later.
    """

    def __init__(
        self,
        title: str,
        *,
        to: str | None = None,
        notify: Notify = "done_only",
        timeout: float | None = None,
        flow_id: str | None = None,
        patience: float = PATIENCE_SECONDS,
    ) -> None:
        if timeout is not None:
            check_timeout(timeout)
        super().__init__(Run(checked_request(title, notify)), patience)
        self._run.request |= {
            "task": clipped(title),
            "runId": self._run.key,
            "to": to,
            "parentFlowId": flow_id,
            "timeoutSeconds": timeout and float(timeout),
            **lease(),
        }
        self._another = partial(Task, title, to=to, notify=notify, timeout=timeout, flow_id=flow_id, patience=patience)
        self._holding: Json = {}  # Sent with each report, for a lease that was not taken at the start.
        self._latest: Json = {}
        self._told = self._latest
        self._needs_registering = True
        self._file_numbers = count()
        self._file_names: dict[tuple[Path, str | None], str] = {}
        self._left_out: dict[tuple[Path, str | None], str] = {}

    @property
    def run_id(self) -> str:
        """A lookup for `taskbell tasks show` and the API, known before the service has answered."""
        return self._run.request["runId"] or self._run.key

    def progress(self, text: str | None = None, percent: float | None = None) -> None:
        """Say how it is going, and raise `Cancelled` if it should stop. Only the latest is sent, so call it freely."""
        self.check()
        self._note(text, percent)

    def _note(self, text: str | None, percent: float | None) -> None:
        latest = dict(self._latest)
        if text is not None:
            latest["text"] = str(text)
        if percent is not None and not math.isnan(percent):
            latest["percent"] = min(100.0, max(0.0, float(percent)))
        self._latest = latest

    def track(self, items: Iterable[T], total: int | None = None) -> Iterator[T]:
        """Yield the items, and report how many are done."""
        total = _total_of(items, total)
        self._count(0, total)
        for done, item in enumerate(items, 1):
            told = self._latest.get("text")
            yield item
            self._count(done, total, keep_text=self._latest.get("text") is not told)

    async def atrack(self, items: AsyncIterable[T], total: int | None = None) -> AsyncIterator[T]:
        """As `track`, for `async for`."""
        total, done = _total_of(items, total), count(1)
        self._count(0, total)
        async for item in items:
            told = self._latest.get("text")
            yield item
            self._count(next(done), total, keep_text=self._latest.get("text") is not told)

    def attach(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        """Send a file with the result, as it is now. If it cannot be sent, the result says so."""
        if not self._is_reporting:
            return
        source = Path(path).absolute()
        try:
            with source.open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            self._leave_out(source, name, error.strerror or str(error))
            return
        if len(data) > MAX_FILE_BYTES:
            self._leave_out(source, name, "it is over 50 MiB")
            return
        kept = self._stored(data) or str(source)  # With no room for a copy, the file itself is the next best thing.
        with self._changed:
            # The same file again is a newer version of it.
            stored_as = self._file_names.setdefault((source, name), free_name(name or source.name, self._run.files))
            self._run.files = self._run.files | {stored_as: kept}
            self._left_out.pop((source, name), None)

    def send(self, text: str = "", *, to: str | None = None, attach: Files = ()) -> bool:
        """Send a message now, with any files, to this task's chat. See `taskbell_client.send`."""
        return conversation.send(text, attach, self._place(to))

    def ask(
        self,
        text: str,
        *,
        choices: Sequence[str] | None = None,
        free_text: bool = False,
        to: str | None = None,
        approvers: Sequence[str] | None = None,
        detail: str = "",
        timeout: float | None = None,
    ) -> bool | str | None:
        """Ask in this task's chat, and block. See `taskbell_client.ask`."""
        return conversation.ask(
            text,
            self._place(to),
            choices=choices,
            free_text=free_text,
            approvers=approvers,
            detail=detail,
            timeout=timeout,
        )

    def _place(self, to: str | None) -> Place:
        if self._is_reporting:  # So that the ledger knows which task is meant.
            self._wait_briefly(lambda: not self._needs_registering or self._trouble is not None)
        return Place.in_task(to, self.run_id, self._run.request)

    def _leave_out(self, source: Path, name: str | None, why: str) -> None:
        with self._changed:
            which = "The latest " if (source, name) in self._file_names else ""
            problem = self._left_out[source, name] = f"{which}{source.name} was not attached: {why}."
        warn_once(problem)

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        """Make each call of the function a task of its own, which `current()` gives."""
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("A generator returns before its work is done. Put the task around the loop that uses it.")
        if inspect.iscoroutinefunction(function):

            @wraps(function)
            async def awaited(*args: P.args, **kwargs: P.kwargs) -> Any:
                async with self._another():
                    return await function(*args, **kwargs)

            return cast("Callable[P, T]", awaited)

        @wraps(function)
        def called(*args: P.args, **kwargs: P.kwargs) -> T:
            with self._another():
                return function(*args, **kwargs)

        return called

    def __enter__(self) -> Self:
        super().__enter__()
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self._end(reason_for(error) if isinstance(error, GeneratorExit) else error)

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        _entered.set((*_entered.get(), self))
        return self

    def _count(self, done: int, total: int | None, *, keep_text: bool = False) -> None:
        """Report how many items are done. `keep_text` leaves the text that the loop's body gave."""
        text = f"{done} of {total}" if total else f"{done} done"
        self.progress(None if keep_text else text, 100 * done / total if total else None)

    def _stored(self, data: bytes) -> str | None:
        with suppress(OSError):
            if self._entry:
                copy = self._entry.folder / f"attachment-{next(self._file_numbers)}"
                copy.write_bytes(data)
                return str(copy)
        return None

    @property
    def _is_under_way(self) -> bool:
        return self._reporter.is_under_way

    def _prepare(self, transport: Transport) -> None:
        self._reporter = Reporter(transport, self._run)
        self._reserve()

    def _before_block(self) -> None:
        """Do nothing: a task needs no answer before its work starts."""

    def _report(self) -> None:
        self._register()
        latest = self._latest
        news = {} if latest is self._told else dict(latest)
        if "text" in news:
            news["text"] = clipped(news["text"])  # Only here, since masking is too slow for a tight loop.
        status = self._reporter.progress(news | self._holding)["status"]
        self._told = latest
        if status not in ACTIVE:
            self._stop(status)

    def _register(self) -> None:
        """Create the task, and warn if that is refused. The reporter would drop a refused address without a word."""
        if self._needs_registering:
            try:
                self._reporter.register()
            except Refused as refusal:
                warn_once(f"{refusal} The work goes on.")
            self._needs_registering = False

    def _keep_result(self, error: BaseException | None) -> bool:
        self._leave()
        return super()._keep_result(error)

    def _leave(self) -> None:
        _entered.set(tuple(task for task in _entered.get() if task is not self))

    def _completed(self, result: Json, error: BaseException | None) -> Json:
        if error and result["status"] == "failed":
            text = masked("".join(traceback.format_exception(type(error), error, error.__traceback__))).encode(
                errors="replace"
            )
            if log := self._stored(text[-MAX_FILE_BYTES:]):
                self._run.files = {LOG: log} | {name: path for name, path in self._run.files.items() if name != LOG}
        return with_notes(result, list(self._left_out.values()))

    def _deliver(self) -> None:
        for problem in self._reporter.deliver():
            warn_once(problem)


def lease() -> Json:
    return {"leaseSeconds": _LEASE_SECONDS, "host": socket.gethostname() or None}


def current() -> Task:
    """The innermost task that this thread or coroutine is in."""
    if not (entered := _entered.get()):
        raise LookupError("This code is not inside a task.")
    return entered[-1]


def current_place(to: str | None) -> Place:
    entered = _entered.get()
    return entered[-1]._place(to) if entered else Place(to)


def _total_of(items: object, total: int | None) -> int | None:
    if total is None and isinstance(items, Sized):
        with suppress(TypeError):  # A data loader over a stream has a `__len__` that raises.
            return len(items)
    return total
