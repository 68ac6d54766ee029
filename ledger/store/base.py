"""What both databases share: one writer at a time, and many writes to a commit."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, Protocol, TypeVar

from ledger.errors import Unavailable

# The newest migration. It is named here so that an up-to-date ledger opens without importing Alembic.
REVISION = "0006"
LOCK_WAIT_SECONDS = 5
HELD_FOR_SECONDS = 6  # Locks that are not renewed for this long are given up.
_WRITES_PER_COMMIT = 128

T = TypeVar("T")


class Row(Protocol):
    def __getitem__(self, key: str | int, /) -> Any: ...

    def __iter__(self) -> Iterator[Any]: ...

    def keys(self) -> Iterable[str]: ...


Query = Callable[[str, Mapping[str, Any]], Awaitable[list[Row]]]
_Write = tuple[Callable[[Query], Awaitable[Any]], asyncio.Future[Any]]


class Store(ABC):
    # A commit releases them all, and a rollback goes to the latest savepoint of the name.
    _releases_savepoints = False

    def __init__(self) -> None:
        self._waiting: deque[_Write] = deque()
        self._urgent: deque[_Write] = deque()
        self._writer: asyncio.Task[None] | None = None
        self._committed = asyncio.Event()

    @abstractmethod
    async def read(self, sql: str, params: Mapping[str, Any]) -> list[Row]: ...

    @abstractmethod
    def _transaction(self) -> AbstractAsyncContextManager[Query]:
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

    async def write(self, operation: Callable[[Query], Awaitable[T]], *, urgent: bool = False) -> T:
        # Only the writer task touches the connection, so a cancelled caller cannot leave a transaction open.
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        (self._urgent if urgent else self._waiting).append((partial(_failing_if_cancelled, operation), done))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_all_waiting())
        return await done

    async def _write_all_waiting(self) -> None:
        while queue := self._urgent or self._waiting:
            batch = [queue.popleft() for _ in range(min(len(queue), _WRITES_PER_COMMIT))]
            outcomes: list[Any]
            try:
                async with self._transaction() as query:
                    if len(batch) == 1:
                        outcomes = [await batch[0][0](query)]
                    else:
                        outcomes = await self._write_each(batch, query, gives_way=queue is self._waiting)
                self._committed.set()
            except Exception as error:
                outcomes = [error] * len(batch)
            for (_, done), outcome in zip(batch, outcomes, strict=True):
                if done.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    done.set_exception(outcome)
                else:
                    done.set_result(outcome)

    async def _write_each(self, batch: list[_Write], query: Query, *, gives_way: bool) -> list[Any]:
        """To give way to an urgent write, it moves the rest of `batch` back to the front of the queue."""
        outcomes: list[Any] = []
        while len(outcomes) < len(batch):
            outcomes.append(await self._in_savepoint(batch[len(outcomes)][0], query))
            while gives_way and self._urgent and len(batch) > len(outcomes):
                self._waiting.appendleft(batch.pop())
        return outcomes

    async def _in_savepoint(self, operation: Callable[[Query], Awaitable[T]], query: Query) -> T | Exception:
        await query("SAVEPOINT one_write", {})
        outcome: T | Exception
        try:
            outcome = await operation(query)
        except Unavailable:
            raise
        except Exception as error:
            await query("ROLLBACK TO one_write", {})
            outcome = error
        if self._releases_savepoints:
            await query("RELEASE one_write", {})
        return outcome

    async def _wait_for_commit(self, seconds: float) -> bool:
        try:
            async with asyncio.timeout(seconds):
                await self._committed.wait()
        except TimeoutError:
            return False
        self._committed.clear()
        return True


async def _failing_if_cancelled(operation: Callable[[Query], Awaitable[T]], query: Query) -> T:
    """Run an operation. A cancellation of something that it awaits must not end the writer, which others wait for."""
    try:
        return await operation(query)
    except asyncio.CancelledError as error:
        if (writer := asyncio.current_task()) and writer.cancelling():
            raise
        raise RuntimeError("A write awaited something that was cancelled.") from error


def needs_migration(stored: str | None) -> bool:
    """Say whether a ledger of this format is older than ours. A newer one is refused."""
    if stored is not None and stored > REVISION:
        raise Unavailable(
            f"The ledger was written by a newer Taskbell (format {stored}; this one knows {REVISION}). "
            "It was left untouched: upgrade Taskbell."
        )
    return stored != REVISION
