"""What every operation is given: the database, the time, and who is known."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Generic, TypeVar

from ledger.directory import People
from ledger.limits import Limits
from ledger.store.batch import Batch, Row
from ledger.timing import Timing
from taskbell_client.scrubbing import Scrubber

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

_ROWS_PER_INSERT = 20  # SQLite looks up named parameters one by one, so more is slower.


@dataclass(frozen=True)
class Rules:
    """The part of the settings that the ledger works by."""

    people: People = field(default_factory=People)
    timing: Timing = field(default_factory=Timing)
    scrub: Scrubber = field(default_factory=Scrubber)
    limits: Limits = field(default_factory=Limits)
    node: str = ""  # Which machine and state folder this is. Empty on SQLite, where there is only one.


def expects(keys: Callable[..., Iterable[tuple[str, Any]]]) -> Callable[[Function], Function]:
    """Declare the keys that a write will `fetch` by, so that the writes of one commit read their rows together.

    `keys` gets the operation's arguments after `tx`, and gives each key with its kind. It affects only speed.
    """

    def declare(operation: Function) -> Function:
        vars(operation)["expects"] = keys
        return operation

    return declare


@dataclass(frozen=True, eq=False)
class KeyedRead(Generic[T]):
    """A way to find at most one row of a table by a key. See `Tx.fetch`."""

    table: str
    column: str
    kind: str  # The kind of key, as `expects` names it.
    decode: Callable[["Tx", Row], T]
    selected: str = "*"
    condition: str = "TRUE"  # It may use `:among`.


class Tx:
    """One operation's access to the database.

    SQL takes `:name` parameters, and `IN :name` takes a list. `:now` is always there.
    """

    __slots__ = ("batch", "limits", "node", "now", "people", "scrub", "timing")

    def __init__(self, batch: Batch, now: int, rules: Rules) -> None:
        self.batch = batch
        self.now = now
        self.people = rules.people
        self.timing = rules.timing
        self.scrub = rules.scrub
        self.limits = rules.limits
        self.node = rules.node

    async def rows(self, sql: str, /, **params: Any) -> list[Row]:
        return await self.batch.rows(sql, {"now": self.now, **params})

    async def fetch(self, read: KeyedRead[T], key: str, among: str | None = None) -> T | None:
        """Find a row in the batch's cache. A miss also reads the rows that the batch's other writes expect."""
        owner = read, among
        cache: dict[str, T | None] = self.batch.cache(read.table, owner)
        if key not in cache:
            keys = self.batch.keys_to_read(read.table, owner, read.kind, key)
            test = f"{read.column} {'IN :keys' if len(keys) > 1 else '= :key'}"
            sql = f"SELECT {read.selected} FROM {read.table} WHERE {test} AND {read.condition}"
            rows = await self.batch.rows_to_cache(read.table, sql, {"key": key, "keys": keys, "among": among})
            cache |= dict.fromkeys(keys) | {row[read.column]: read.decode(self, row) for row in rows}
        return cache[key]

    def remember(self, read: KeyedRead[T], key: str, value: T, among: str | None = None) -> None:
        """Make `fetch` give a row that is waiting to be written."""
        self.batch.cache(read.table, (read, among))[key] = value

    async def run(self, sql: str, /, **params: Any) -> None:
        await self.rows(sql, **params)

    async def row(self, sql: str, /, **params: Any) -> Row | None:
        return next(iter(await self.rows(sql, **params)), None)

    async def column(self, sql: str, /, **params: Any) -> list[Any]:
        return [row[0] for row in await self.rows(sql, **params)]

    async def value(self, sql: str, /, **params: Any) -> Any:
        return next(iter(await self.column(sql, **params)), None)

    async def insert(self, table: str, /, **values: Any) -> Row:
        (row,) = await self.rows(f"{_insert(table, *values)} RETURNING *", **values)
        return row

    async def add(self, table: str, /, **values: Any) -> None:
        """Insert a row that need not be read back. It is sent later, with the batch's others."""
        self.batch.add(table, values)

    async def insert_new(self, table: str, /, **values: Any) -> Row | None:
        """Insert, unless a unique key is taken."""
        return await self.row(f"{_insert(table, *values)} ON CONFLICT DO NOTHING RETURNING *", **values)

    async def insert_all_new(self, table: str, rows: Sequence[dict[str, Any]]) -> int:
        """Insert those rows whose unique keys are free, and count them."""
        added = 0
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            batch = list(enumerate(rows[start : start + _ROWS_PER_INSERT]))
            values = ", ".join(f"({', '.join(f':{name}_{n}' for name in row)})" for n, row in batch)
            params = {f"{name}_{n}": value for n, row in batch for name, value in row.items()}
            sql = f"INSERT INTO {table} ({', '.join(rows[0])}) VALUES {values} ON CONFLICT DO NOTHING RETURNING 1"
            added += len(await self.rows(sql, **params))
        return added

    async def upsert(self, table: str, key: str, /, **values: Any) -> None:
        changes = ", ".join(f"{name} = excluded.{name}" for name in values if name != key)
        await self.run(f"{_insert(table, *values)} ON CONFLICT ({key}) DO UPDATE SET {changes}", **values)

    async def update(self, table: str, where: dict[str, Any], /, **values: Any) -> Row | None:
        keys = {f"where_{name}": value for name, value in where.items()}
        return await self.row(_update(table, tuple(where), tuple(values)), **values, **keys)


@lru_cache(maxsize=256)
def _insert(table: str, *columns: str) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join(f':{name}' for name in columns)})"


@lru_cache(maxsize=256)
def _update(table: str, keys: tuple[str, ...], columns: tuple[str, ...]) -> str:
    changes = ", ".join(f"{name} = :{name}" for name in columns)
    tests = " AND ".join(f"{name} = :where_{name}" for name in keys)
    return f"UPDATE {table} SET {changes} WHERE {tests} RETURNING *"
