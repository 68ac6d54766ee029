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


class PostgresConnection:
    """Each call is one round trip."""

    def __init__(self, connection: asyncpg.Connection, watchdog: Watchdog) -> None:
        self.raw, self._watchdog = connection, watchdog

    async def rows(self, sql: str, params: Mapping[str, Any]) -> list[Row]:
        sql, names = _with_names_numbered(sql)
        return await self._ask("fetch", sql, *(params[name] for name in names))

    async def execute(self, *statements: str) -> None:
        await self._ask("execute", "; ".join(statements))

    async def write_rows(self, shape: Shape, rows: Sequence[Sequence[Any]]) -> None:
        await self._ask("executemany", _with_marks_numbered(shape), rows)

    async def next_serials(self, table: str, column: str, count: int) -> Sequence[int]:
        sql = f"SELECT nextval(pg_get_serial_sequence('{table}', '{column}')) FROM generate_series(1, :count)"
        return sorted(row[0] for row in await self.rows(sql, {"count": count}))

    async def _ask(self, method: str, *arguments: Any) -> list[Row]:
        with explained():
            request: Awaitable[list[Row]] = getattr(self.raw, method)(*arguments)
            return await self._watchdog.answer(self.raw, request)


@lru_cache(maxsize=1024)
def _with_names_numbered(sql: str) -> tuple[str, list[str]]:
    parameter = r"(?<![\w:']):([a-z_]\w*)"
    names = list(dict.fromkeys(re.findall(parameter, sql)))
    sql = re.sub(r"\bIN (:\w+)", r"= ANY(\1)", sql)
    return re.sub(parameter, lambda found: f"${names.index(found[1]) + 1}", sql), names


@lru_cache(maxsize=256)
def _with_marks_numbered(shape: Shape) -> str:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", shape.sql)
