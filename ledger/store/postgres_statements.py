"""Run the ledger's portable SQL on a PostgreSQL connection."""

import re
from collections.abc import Awaitable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

import asyncpg

from ledger.store.batch import Row, Shape
from ledger.store.postgres_connection import explained
from ledger.store.postgres_watchdog import Watchdog

_for_arrays: dict[Shape, str] = {}  # The server is asked once for the types of a shape's columns.


class PostgresConnection:
    """Each call is one round trip."""

    def __init__(self, connection: asyncpg.Connection, watchdog: Watchdog) -> None:
        self.raw, self._watchdog = connection, watchdog

    async def rows(self, sql: str, params: Mapping[str, Any]) -> list[Row]:
        sql, names = _with_names_numbered(sql)
        found: list[Row] = await self._ask("fetch", sql, *(params[name] for name in names))
        return found

    async def execute(self, *statements: str) -> None:
        await self._ask("execute", "; ".join(statements))

    async def write_rows(self, shape: Shape, rows: Sequence[Sequence[Any]]) -> None:
        if len(rows) == 1:
            await self._ask("fetch", _for_one_row(shape), *rows[0])
            return
        if shape not in _for_arrays:
            statement = await self._ask("prepare", _for_one_row(shape))
            _for_arrays[shape] = _unnesting(shape, [kind.name for kind in statement.get_parameters()])
        await self._ask("fetch", _for_arrays[shape], *zip(*rows, strict=True))

    async def next_serials(self, table: str, column: str, count: int) -> Sequence[int]:
        sql = f"SELECT nextval(pg_get_serial_sequence('{table}', '{column}')) FROM generate_series(1, :count)"
        return sorted(row[0] for row in await self.rows(sql, {"count": count}))

    async def _ask(self, method: str, *arguments: Any) -> Any:
        with explained():
            request: Awaitable[Any] = getattr(self.raw, method)(*arguments)
            return await self._watchdog.answer(self.raw, request)


@lru_cache(maxsize=1024)
def _with_names_numbered(sql: str) -> tuple[str, list[str]]:
    parameter = r"(?<![\w:']):([a-z_]\w*)"
    names = list(dict.fromkeys(re.findall(parameter, sql)))
    sql = re.sub(r"\bIN (:\w+)", r"= ANY(\1)", sql)
    return re.sub(parameter, lambda found: f"${names.index(found[1]) + 1}", sql), names


@lru_cache(maxsize=256)
def _for_one_row(shape: Shape) -> str:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", shape.sql)


def _unnesting(shape: Shape, types: Sequence[str]) -> str:
    """Take an array for each column. A statement for each row would open every index of the table each time."""
    arrays = ", ".join(f"${number}::{name}[]" for number, name in enumerate(types, 1))
    names = ", ".join(f"column{number}" for number in range(1, len(types) + 1))
    sql = shape.sql_from(f"SELECT * FROM unnest({arrays}) AS sent ({names})")
    # This says nothing new, but no plan can then read the whole of the key's index.
    return f"{sql} AND {shape.key} = ANY(${len(types)})" if shape.key else sql
