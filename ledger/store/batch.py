"""What the operations of one transaction share: the rows read so far, and the writes not yet sent.

Any statement first sends the waiting writes, so SQL always sees them. A statement that changes a table drops what is
cached from it. An operation therefore behaves as if each of its calls had gone straight to the database.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Awaitable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, TypeVar

T = TypeVar("T")
Key = tuple[str, Any]  # A unique column, and one row's value in it.
_Pending = tuple[str, Key | None, dict[str, Any], bool]  # A table, a row, its values, and whether it is new.

_SAVEPOINT = "SAVEPOINT operation"
# Of each read, in one batch. Where operations keep dropping a cache, filling it again would cost more than it saves.
_MOST_READS_AHEAD = 3


class Row(Protocol):
    def __getitem__(self, key: str | int, /) -> Any: ...

    def __iter__(self) -> Iterator[Any]: ...

    def keys(self) -> Iterable[str]: ...


class Shape(NamedTuple):
    """What some writes have in common. Each is a row of values for `columns`, followed by its key if it is a change."""

    table: str
    columns: tuple[str, ...]
    key: str | None  # The unique column that finds the row to change. None for new rows.

    @property
    def width(self) -> int:
        return len(self.columns) + bool(self.key)

    @property
    def sql(self) -> str:
        """The statement for one row, with a question mark for each value."""
        if self.key:
            return f"UPDATE {self.table} SET {' = ?, '.join(self.columns)} = ? WHERE {self.key} = ?"
        return f"INSERT INTO {self.table} ({', '.join(self.columns)}) VALUES ({', '.join('?' * len(self.columns))})"

    def sql_from(self, query: str) -> str:
        """The statement for all the rows of a query, whose columns are named `column1` and so on."""
        if not self.key:
            return f"INSERT INTO {self.table} ({', '.join(self.columns)}) {query}"
        changes = ", ".join(f"{name} = column{number}" for number, name in enumerate(self.columns, 1))
        return f"UPDATE {self.table} SET {changes} FROM ({query}) AS sent WHERE {self.key} = column{self.width}"


Groups = Mapping[Shape, Sequence[Sequence[Any]]]


class Connection(Protocol):
    """All that a store must do for a batch."""

    async def rows(self, sql: str, params: Mapping[str, Any]) -> list[Row]: ...

    async def execute(self, *statements: str) -> None:
        """Run statements that have no parameters and give no rows."""

    async def write_rows(self, groups: Groups) -> None:
        """Write each shape's rows, in order. No row appears twice."""

    async def next_serials(self, table: str, column: str, count: int) -> Sequence[int]:
        """Give the next values of a table's serial key, in order."""


class Batch:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.expected: defaultdict[str, list[Any]] = defaultdict(list)  # The keys that will be asked for, by kind.
        self.error: Exception | None = None  # Once a statement has failed, the transaction must not be committed.
        self._caches: dict[str, dict[Hashable, dict[Any, Any]]] = {}
        self._reads_ahead: Counter[Hashable] = Counter()
        self._pending: list[_Pending] = []
        self._uncached: set[str] = set()  # The tables with waiting rows that no cache shows.
        self._own_from = 0  # Where the present operation's writes begin in `_pending`.
        self._needs_savepoint = False
        self._has_savepoint = False
        self._had_savepoint = False

    def begin_operation(self) -> None:
        """Mark the place that `undo_operation` goes back to. A savepoint is made only if a write has to be sent."""
        self._own_from, self._needs_savepoint, self._has_savepoint = len(self._pending), True, False

    async def undo_operation(self) -> None:
        if self._has_savepoint or len(self._pending) > self._own_from:
            del self._pending[self._own_from :]
            if self._has_savepoint:
                await self._checked(self._connection.execute(f"ROLLBACK TO {_SAVEPOINT}"))
            await self.flush()  # The earlier operations' rows are about to leave the caches.
            self._caches.clear()

    def cache(self, table: str, owner: Hashable) -> dict[Any, Any]:
        """A place to keep what was read from a table. It is dropped when the table changes, so never hold on to it."""
        try:
            return self._caches[table][owner]
        except KeyError:
            return self._caches.setdefault(table, {}).setdefault(owner, {})

    def keys_to_read(self, table: str, owner: Hashable, kind: str, key: Any) -> list[Any]:
        """A key that is not cached, with the others of its kind that the batch expects."""
        if self._reads_ahead[owner] >= _MOST_READS_AHEAD:
            return [key]
        cache = self.cache(table, owner)
        keys = list({key, *(other for other in self.expected[kind] if other not in cache)})
        self._reads_ahead[owner] += len(keys) > 1
        return keys

    def add(self, table: str, values: dict[str, Any]) -> None:
        """Insert a row later. Rows of one table that have the same columns keep their order."""
        self._pending.append((table, None, values, True))
        self._uncached.add(table)
        self._caches.pop(table, None)

    def put(self, table: str, key: Key, values: dict[str, Any], *, is_new: bool) -> None:
        """Insert or change a row later. The caller must bring the table's caches up to date."""
        self._pending.append((table, key, values, is_new))

    async def rows(self, sql: str, params: Mapping[str, Any]) -> list[Row]:
        verbs = _changing_verbs(sql)
        if verbs or self._pending:
            await self._send_pending(will_write=bool(verbs))
        if "DELETE" in verbs:  # It may cascade to any table.
            self._caches.clear()
        elif verbs:
            self._caches = {table: kept for table, kept in self._caches.items() if table not in sql}
        return await self._checked(self._connection.rows(sql, params))

    async def rows_to_cache(self, table: str, sql: str, params: Mapping[str, Any]) -> list[Row]:
        """Read one table, and leave waiting the writes that cannot change what is missing from its caches."""
        if table in self._uncached:
            await self._send_pending()
        return await self._checked(self._connection.rows(sql, params))

    async def next_serials(self, table: str, column: str, count: int) -> Sequence[int]:
        if any(is_new and name == table for name, _, _, is_new in self._pending):
            await self._send_pending()
        return await self._checked(self._connection.next_serials(table, column, count))

    async def flush(self) -> None:
        """Send all that waits, between operations."""
        self._own_from = len(self._pending)
        await self._send_pending()
        if self.error:
            raise self.error

    async def _send_pending(self, *, will_write: bool = False) -> None:
        earlier, own = self._pending[: self._own_from], self._pending[self._own_from :]
        self._pending, self._own_from = [], 0
        self._uncached.clear()
        await self._send(earlier)
        if self._needs_savepoint and (own or will_write):
            release = [f"RELEASE {_SAVEPOINT}"] if self._had_savepoint else []
            await self._checked(self._connection.execute(*release, _SAVEPOINT))
            self._needs_savepoint, self._has_savepoint, self._had_savepoint = False, True, True
        await self._send(own)

    async def _send(self, writes: list[_Pending]) -> None:
        if writes:
            await self._checked(self._connection.write_rows(_by_shape(writes)))

    async def _checked(self, statement: Awaitable[T]) -> T:
        try:
            return await statement
        except Exception as error:
            self.error = self.error or error
            raise


def _by_shape(writes: list[_Pending]) -> Groups:
    """Merge the writes to each row, and group the rows by shape.

    Changes go first, since one may free a unique key. Then come new rows with keys, which the other rows refer to.
    """
    new: dict[tuple[str, Key], dict[str, Any]] = {}
    changed: dict[tuple[str, Key], dict[str, Any]] = {}
    added: list[tuple[str, dict[str, Any]]] = []
    for table, key, values, is_new in writes:
        if key is None:
            added.append((table, values))
        elif earlier := new.get((table, key)) or changed.get((table, key)):
            earlier.update(values)
        else:
            (new if is_new else changed)[table, key] = values
    groups: defaultdict[tuple[str, tuple[str, ...], str | None], list[tuple[Any, ...]]] = defaultdict(list)
    for (table, (column, value)), values in changed.items():
        groups[table, tuple(values), column].append((*values.values(), value))
    for table, values in [(table, values) for (table, _), values in new.items()] + added:
        groups[table, tuple(values), None].append(tuple(values.values()))
    return {Shape(*shape): rows for shape, rows in groups.items()}


@lru_cache(maxsize=1024)
def _changing_verbs(sql: str) -> frozenset[str]:
    """A read that merely contains one of these words is taken for a write, which costs only time."""
    return frozenset(re.findall(r"\b(?:INSERT|UPDATE|DELETE)\b", sql.upper()))
