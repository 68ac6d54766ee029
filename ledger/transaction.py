"""What every operation is given: the database, the time, and who is known."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from ledger.directory import People
from ledger.limits import Limits
from ledger.scrubbing import Scrubber
from ledger.store.base import Query, Row
from ledger.timing import Timing

_ROWS_PER_INSERT = 20  # SQLite looks up named parameters one by one, so more is slower.


@dataclass(frozen=True)
class Rules:
    """The part of the settings that the ledger works by."""

    people: People = field(default_factory=People)
    timing: Timing = field(default_factory=Timing)
    scrub: Scrubber = field(default_factory=Scrubber)
    limits: Limits = field(default_factory=Limits)
    node: str = ""  # Which machine and state folder this is. Empty on SQLite, where there is only one.


class Tx:
    """SQL takes `:name` parameters, and `IN :name` takes a list. `:now` is always there."""

    def __init__(self, query: Query, now: int, rules: Rules) -> None:
        self._query = query
        self.now = now
        self.people = rules.people
        self.timing = rules.timing
        self.scrub = rules.scrub
        self.limits = rules.limits
        self.node = rules.node

    async def rows(self, sql: str, /, **params: Any) -> list[Row]:
        return await self._query(sql, {"now": self.now, **params})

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
        """Insert, at half the cost of getting the row back."""
        await self.rows(_insert(table, *values), **values)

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
