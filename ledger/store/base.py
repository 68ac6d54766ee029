"""What both databases share: one writer at a time, and many writes to a commit."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple

from ledger.errors import Unavailable
from ledger.store.batch import Batch, Connection
from ledger.store.batch import Row as Row

# The newest migration. It is named here so that an up-to-date ledger opens without importing Alembic.
REVISION = "0012"
LOCK_WAIT_SECONDS = 5
HELD_FOR_SECONDS = 6  # Locks that are not renewed for this long are given up.
_WRITES_PER_COMMIT = 128
_BUSY_AT_REQUESTS = 8
_BUSY_PAUSE_SECONDS = 0.1
_TURN_SECONDS = 0.0004  # How long the store may keep the event loop to itself.


class Operation(NamedTuple):
    run: Callable[[Batch], Awaitable[Any]]
    expected: Iterable[tuple[str, Any]] = ()  # The kind and value of each key that it will read rows by.


class _Request(NamedTuple):
    operations: Sequence[Operation]
    done: asyncio.Future[list[Any]]


class Turns:
    """Shares the event loop between the store's work and everything else."""

    def __init__(self) -> None:
        self._ends_at = 0.0

    def is_over(self) -> bool:
        return time.monotonic() > self._ends_at

    async def wait_for_next(self) -> None:
        await asyncio.sleep(0)
        self._ends_at = time.monotonic() + _TURN_SECONDS


class Store(ABC):
    def __init__(self) -> None:
        self._waiting: deque[_Request] = deque()
        self._urgent: deque[_Request] = deque()
        self._writer: asyncio.Task[None] | None = None
        self._committed = asyncio.Event()
        self._busy_until = 0.0
        self._turns = Turns()

    @abstractmethod
    def reading(self, *, snapshot: bool) -> AbstractAsyncContextManager[Connection]:
        """Lend a connection that cannot write. With `snapshot`, all of its statements see the same commit."""

    @abstractmethod
    def _transaction(self) -> AbstractAsyncContextManager[Connection]:
        """Take the ledger's write lock, and commit on a clean exit."""

    @abstractmethod
    def changes(self) -> AsyncGenerator[None]:
        """Yield soon after each commit, by this process or another."""

    @abstractmethod
    async def checkpoint(self, *, truncate: bool) -> None: ...

    @abstractmethod
    async def damage(self) -> str | None:
        """Read the whole database, and describe the first damage found."""

    @abstractmethod
    async def rest(self) -> None:
        """Give up whatever is costly to hold while idle."""

    @abstractmethod
    async def _disconnect(self) -> None: ...

    @abstractmethod
    async def release_space(self) -> None:
        """Give the space of removed rows back to the file system."""

    async def hold(self, names: Collection[str]) -> frozenset[str]:
        """Take or renew those of these locks that no other node has, give up the rest, and say which are ours."""
        return frozenset(names)

    async def close(self) -> None:
        if self._writer:
            await self._writer
        await self._disconnect()

    def write(self, operations: Sequence[Operation], *, urgent: bool = False) -> asyncio.Future[list[Any]]:
        """Run operations in order, in one commit. Gives each one's result or exception."""
        # Only the writer task touches the connection, so a cancelled caller cannot leave a transaction open.
        request = _Request(operations, asyncio.get_running_loop().create_future())
        (self._urgent if urgent else self._waiting).append(request)
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_all_waiting())
        return request.done

    async def _write_all_waiting(self) -> None:
        while queue := self._urgent or self._waiting:
            requests = [queue.popleft()]
            _fill(requests, queue)
            try:
                outcomes = await self._commit(requests, queue)
            except Exception as error:
                if _size(requests) == 1 or isinstance(error, Unavailable):
                    outcomes = [[error] * len(request.operations) for request in requests]
                else:  # A statement failed, and it may have carried the rows of several operations.
                    outcomes = [[await self._commit_alone(each, done) for each in own] for own, done in requests]
            for request, outcome in zip(requests, outcomes, strict=True):
                if not request.done.cancelled():
                    request.done.set_result(outcome)

    async def _commit_alone(self, operation: Operation, done: asyncio.Future[list[Any]]) -> Any:
        try:
            return (await self._commit([_Request([operation], done)], deque()))[0][0]
        except Exception as error:
            return error

    async def _commit(self, requests: list[_Request], queue: deque[_Request]) -> list[list[Any]]:
        """Commit `requests`, and add to them those that join their queue while the lock is awaited.

        To give way to an urgent write, it moves the rest of them back to the front of the queue.
        """
        outcomes: list[list[Any]] = []
        async with self._transaction() as connection:
            _fill(requests, queue)
            batch, is_alone = Batch(connection), _size(requests) == 1
            for request in requests:
                for operation in request.operations:
                    for kind, key in operation.expected:
                        batch.expected[kind].append(key)
            for request in requests:
                outcomes.append([await self._run(operation, batch, is_alone) for operation in request.operations])
                while self._urgent and queue is self._waiting and len(requests) > len(outcomes):
                    queue.appendleft(requests.pop())
            await batch.flush()
        if len(requests) >= _BUSY_AT_REQUESTS:
            self._busy_until = time.monotonic() + _BUSY_PAUSE_SECONDS
        self._committed.set()
        return outcomes

    async def _run(self, operation: Operation, batch: Batch, is_alone: bool) -> Any:
        """Return an operation's result. If it fails among others, undo it and return the exception."""
        if not is_alone:
            batch.begin_operation()
            if self._turns.is_over():
                await self._turns.wait_for_next()
        try:
            return await operation.run(batch)
        except asyncio.CancelledError as cancel:
            if self._writer and self._writer.cancelling():
                raise
            # Others wait for the writer, so it must outlast this.
            failure: Exception = RuntimeError("A write awaited something that was cancelled.")
            failure.__cause__ = cancel
        except Exception as error:
            failure = error
        if is_alone or batch.error or isinstance(failure, Unavailable):
            raise batch.error or failure
        await batch.undo_operation()
        return failure

    async def _wait_for_commit(self, seconds: float) -> bool:
        try:
            async with asyncio.timeout(seconds):
                await self._committed.wait()
        except TimeoutError:
            return False
        # Whoever follows the changes reads a good deal after each, so under load they hear of several at once.
        if (pause := self._busy_until - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        self._committed.clear()
        return True


def _size(requests: list[_Request]) -> int:
    return sum(len(request.operations) for request in requests)


def _fill(requests: list[_Request], queue: deque[_Request]) -> None:
    size = _size(requests)
    while queue and size < _WRITES_PER_COMMIT:
        requests.append(queue.popleft())
        size += len(requests[-1].operations)


def needs_migration(stored: str | None) -> bool:
    """Say whether a ledger of this format is older than ours. A newer one is refused."""
    if stored is not None and stored > REVISION:
        raise Unavailable(
            f"The ledger was written by a newer Taskbell (format {stored}; this one knows {REVISION}). "
            "It was left untouched: upgrade Taskbell."
        )
    return stored != REVISION
