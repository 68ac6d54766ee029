"""The one way in to the ledger: run an operation as a read or as a write."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ledger import features
from ledger.directory import People
from ledger.errors import Unavailable
from ledger.people import identities
from ledger.store import base
from ledger.store.base import Query, Store
from ledger.store.sqlite import SqliteStore
from ledger.timing import system_clock
from ledger.transaction import Rules, Tx

P = ParamSpec("P")
T = TypeVar("T")
Write = tuple[Callable[..., Awaitable[Any]], tuple[Any, ...]]  # An operation, and its arguments after `tx`.

HELD_FOR_SECONDS = base.HELD_FOR_SECONDS
_NO_SETTINGS = Rules()

features.install()


class Ledger:
    """Connects, and migrates if need be, on first use. `database` is a SQLite file or a PostgreSQL URL."""

    def __init__(
        self,
        database: Path | str,
        rules: Callable[[], Rules] = lambda: _NO_SETTINGS,
        clock: Callable[[], int] = system_clock,
    ) -> None:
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
        """Never waits for a writer. Each statement sees the latest commit."""
        await self._identify_people(register=False)
        return await operation(self._tx(self.store.read), *args, **kw)

    async def write(self, operation: Callable[Concatenate[Tx, P], Awaitable[T]], /, *args: P.args, **kw: P.kwargs) -> T:
        """All or nothing, alone among writers, and on disk when it returns. The operation awaits only `tx`."""
        await self._register_people()
        return await self.store.write(lambda query: operation(self._tx(query), *args, **kw))

    async def write_first(
        self, operation: Callable[Concatenate[Tx, P], Awaitable[T]], /, *args: P.args, **kw: P.kwargs
    ) -> T:
        """A write that a person is waiting for. It goes ahead of those that have not begun."""
        await self._register_people()
        return await self.store.write(lambda query: operation(self._tx(query), *args, **kw), urgent=True)

    async def write_together(self, writes: Sequence[Write]) -> list[Any]:
        """Make several writes in order. Returns each one's result or exception."""
        return await asyncio.gather(
            *(self.write(operation, *args) for operation, args in writes), return_exceptions=True
        )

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
            people, are_stored = await identities.identify(self._tx(self.store.read), settings.people)
            if register and not are_stored:
                people, are_stored = await self.store.write(
                    partial(self._store_newcomers, settings.people), urgent=True
                )
            if settings is self._settings() and settings is not self._all_stored_for:
                self._identified = replace(settings, people=people)
                self._all_stored_for = settings if are_stored else None
                return

    async def _store_newcomers(self, people: People, query: Query) -> tuple[People, bool]:
        return await identities.identify(self._tx(query), people, register=True)

    def _tx(self, query: Query) -> Tx:
        return Tx(query, self.clock(), self.rules())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _store(database: Path | str) -> Store:
    if isinstance(database, Path):
        return SqliteStore(database)
    try:
        from ledger.store.postgres import PostgresStore
    except ModuleNotFoundError as error:
        raise Unavailable("PostgreSQL needs the postgres extra: in the checkout, pip install '.[postgres]'") from error
    return PostgresStore(database)
