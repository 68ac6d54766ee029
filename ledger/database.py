"""The one way in to the ledger: run an operation as a read or as a write."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ledger.errors import Unavailable
from ledger.people import identities
from ledger.store import base
from ledger.store.base import Operation, Store
from ledger.store.batch import Batch
from ledger.store.sqlite import SqliteStore
from ledger.timing import system_clock
from ledger.transaction import Rules, Tx

P = ParamSpec("P")
T = TypeVar("T")
Write = tuple[Callable[..., Awaitable[Any]], tuple[Any, ...]]  # An operation, and its arguments after `tx`.

HELD_FOR_SECONDS = base.HELD_FOR_SECONDS
_NO_SETTINGS = Rules()


class Ledger:
    """Connects, and migrates if need be, on first use. `database` is a SQLite file or a PostgreSQL URL.

    With `only_lists`, the features are not loaded, which a short command notices. Such a ledger must change no task.
    """

    def __init__(
        self,
        database: Path | str,
        rules: Callable[[], Rules] = lambda: _NO_SETTINGS,
        clock: Callable[[], int] = system_clock,
        *,
        only_lists: bool = False,
    ) -> None:
        if not only_lists:
            _install_features()
        self.store = _store(database)
        self._settings = rules
        self._identified: Rules | None = None  # The rules, with the people's ids filled in.
        self._all_stored_for: Rules | None = None  # The settings whose people all have stored ids.
        self._registering = asyncio.Lock()
        self.clock = clock

    def rules(self) -> Rules:
        """The rules in force. Their people have this ledger's ids, as of the latest operation."""
        settings = self._settings()
        if self._identified is None:
            return settings
        return (
            self._identified if settings is self._all_stored_for else replace(settings, people=self._identified.people)
        )

    async def read(self, operation: Callable[Concatenate[Tx, P], Awaitable[T]], /, *args: P.args, **kw: P.kwargs) -> T:
        """Run an operation on one snapshot of the ledger. It never waits for a writer."""
        await self._identify_people(register=False)
        return await self._read(lambda tx: operation(tx, *args, **kw), snapshot=True)

    async def peek(self, operation: Callable[Concatenate[Tx, P], Awaitable[T]], /, *args: P.args, **kw: P.kwargs) -> T:
        """As `read`, but each statement sees the latest commit. On PostgreSQL that saves two round trips."""
        await self._identify_people(register=False)
        return await self._read(lambda tx: operation(tx, *args, **kw), snapshot=False)

    async def write(self, operation: Callable[Concatenate[Tx, P], Awaitable[T]], /, *args: P.args, **kw: P.kwargs) -> T:
        """Run an operation as a write: all or nothing, alone among writers, and on disk when it returns.

        The operation awaits only `tx`, and changes nothing else: after a rollback it may be run again.
        """
        if self._settings() is not self._all_stored_for:
            await self._register_people()
        result: T = _only(await self.store.write([self._bound(operation, args, kw)]))
        return result

    async def write_first(
        self, operation: Callable[Concatenate[Tx, P], Awaitable[T]], /, *args: P.args, **kw: P.kwargs
    ) -> T:
        """As `write`, but ahead of the writes that have not begun, because a person is waiting."""
        await self._register_people()
        result: T = _only(await self.store.write([self._bound(operation, args, kw)], urgent=True))
        return result

    async def write_together(self, writes: Sequence[Write]) -> list[Any]:
        """Make several writes in order, in one commit. Returns each one's result or exception."""
        if not writes:
            return []
        await self._register_people()
        return await self.store.write([self._bound(operation, args, {}) for operation, args in writes])

    def changes(self) -> AsyncGenerator[None]:
        """Yield soon after each commit, by this process or another."""
        return self.store.changes()

    async def hold(self, names: Collection[str]) -> frozenset[str]:
        """Take or renew those of these locks that no other node has, give up the rest, and return those held."""
        return await self.store.hold(names)

    async def checkpoint(self, *, truncate: bool) -> None:
        """Copy SQLite's write-ahead log into its file."""
        await self.store.checkpoint(truncate=truncate)

    async def damage(self) -> str | None:
        """Read the whole database, and describe the first damage found."""
        return await self.store.damage()

    async def rest(self) -> None:
        """Close any connection that is costly to hold while idle. The next operation opens it again."""
        await self.store.rest()

    async def close(self) -> None:
        """Finish the waiting writes, and disconnect."""
        await self.store.close()

    async def _register_people(self) -> None:
        if self._settings() is not self._all_stored_for:
            async with self._registering:  # So that writes keep their order.
                await self._identify_people(register=True)

    async def _identify_people(self, *, register: bool) -> None:
        """Look up the people's ids once for each version of the settings. A write first stores those of newcomers."""
        while (settings := self._settings()) is not self._all_stored_for:
            people, are_stored = await self._read(partial(identities.identify, people=settings.people), snapshot=False)
            if register and not are_stored:
                storing = self._bound(identities.identify, (settings.people,), {"register": True})
                people, are_stored = _only(await self.store.write([storing], urgent=True))
            if settings is self._settings() and settings is not self._all_stored_for:
                self._identified = replace(settings, people=people)
                self._all_stored_for = settings if are_stored else None
                return

    async def _read(self, operation: Callable[[Tx], Awaitable[T]], *, snapshot: bool) -> T:
        async with self.store.reading(snapshot=snapshot) as connection:
            batch = Batch(connection)
            result = await operation(Tx(batch, self.clock(), self.rules()))
            await batch.flush()  # So that a read which tried to write is refused.
            return result

    def _bound(self, operation: Callable[..., Awaitable[Any]], args: Sequence[Any], kw: dict[str, Any]) -> Operation:
        expects = getattr(operation, "expects", None)
        return Operation(
            lambda batch: operation(Tx(batch, self.clock(), self.rules()), *args, **kw),
            expects(*args, **kw) if expects else (),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


@cache
def _install_features() -> None:
    from ledger import features

    features.install()


def _only(outcomes: list[Any]) -> Any:
    if isinstance(outcomes[0], Exception):
        raise outcomes[0]
    return outcomes[0]


def _store(database: Path | str) -> Store:
    if isinstance(database, Path):
        return SqliteStore(database)
    try:
        from ledger.store.postgres import PostgresStore
    except ModuleNotFoundError as error:
        raise Unavailable("PostgreSQL needs the postgres extra: in the checkout, pip install '.[postgres]'") from error
    return PostgresStore(database)
