"""The one way in to the ledger: run an operation as a read or as a write."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Concatenate, ParamSpec, Self, TypeVar

from ledger.errors import Unavailable
from ledger.store.base import Query, Store
from ledger.store.sqlite import SqliteStore
from ledger.timing import system_clock
from ledger.transaction import Rules, Tx

P = ParamSpec("P")
T = TypeVar("T")


class Ledger:
    """Connects, and migrates if need be, on first use. `database` is a SQLite file or a PostgreSQL URL."""

    def __init__(
        self, database: Path | str, rules: Callable[[], Rules] = Rules, clock: Callable[[], int] = system_clock
    ) -> None:
        self.store = _store(database)
        self.rules = rules
        self.clock = clock

    async def read(self, operation: Callable[Concatenate[Tx, P], Awaitable[T]], /, *args: P.args, **kw: P.kwargs) -> T:
        """Never waits for a writer. Each statement sees the latest commit."""
        return await operation(self._tx(self.store.read), *args, **kw)

    async def write(self, operation: Callable[Concatenate[Tx, P], Awaitable[T]], /, *args: P.args, **kw: P.kwargs) -> T:
        """All or nothing, alone among writers, and on disk when it returns. The operation awaits only `tx`."""
        return await self.store.write(lambda query: operation(self._tx(query), *args, **kw))

    async def write_first(
        self, operation: Callable[Concatenate[Tx, P], Awaitable[T]], /, *args: P.args, **kw: P.kwargs
    ) -> T:
        """A write that a person is waiting for. It goes ahead of those that have not begun."""
        return await self.store.write(lambda query: operation(self._tx(query), *args, **kw), urgent=True)

    def _tx(self, query: Query) -> Tx:
        return Tx(query, self.clock(), self.rules())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.store.close()


def _store(database: Path | str) -> Store:
    if isinstance(database, Path):
        return SqliteStore(database)
    try:
        from ledger.store.postgres import PostgresStore
    except ModuleNotFoundError as error:
        raise Unavailable("PostgreSQL needs the postgres extra: in the checkout, pip install '.[postgres]'") from error
    return PostgresStore(database)
