"""Run the ledger's portable SQL on a PostgreSQL connection."""

import re
from collections.abc import Awaitable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

import asyncpg

from ledger.store.batch import Groups, Row, Shape
from ledger.store.postgres_connection import explained
from ledger.store.postgres_watchdog import Watchdog

_types: dict[Shape, list[str]] = {}  # The server is asked once for the types of a shape's columns.


class PostgresConnection:
    """A batch's connection to PostgreSQL. Each call is one round trip."""

    def __init__(self, connection: asyncpg.Connection, watchdog: Watchdog) -> None:
        self.raw, self._watchdog = connection, watchdog

    async def rows(self, sql: str, params: Mapping[str, Any]) -> list[Row]:
        sql, names = with_names_numbered(sql)
        found: list[Row] = await self._ask("fetch", sql, *(params[name] for name in names))
        return found

    async def execute(self, *statements: str) -> None:
        await self._ask("execute", "; ".join(statements))

    async def write_rows(self, groups: Groups) -> None:
        for shape in groups.keys() - _types.keys():
            numbered = shape.sql.replace("?", "${}").format(*range(1, shape.width + 1))
            _types[shape] = [kind.name for kind in (await self._ask("prepare", numbered)).get_parameters()]
        arrays = [column for rows in groups.values() for column in zip(*rows, strict=True)]
        await self._ask("fetch", _writing(*groups), *arrays)

    async def next_serials(self, table: str, column: str, count: int) -> Sequence[int]:
        sql = f"SELECT nextval(pg_get_serial_sequence('{table}', '{column}')) FROM generate_series(1, :count)"
        return sorted(row[0] for row in await self.rows(sql, {"count": count}))

    async def _ask(self, method: str, *arguments: Any) -> Any:
        with explained():
            request: Awaitable[Any] = getattr(self.raw, method)(*arguments)
            return await self._watchdog.answer(self.raw, request)


@lru_cache(maxsize=1024)
def with_names_numbered(sql: str) -> tuple[str, list[str]]:
    parameter = r"(?<![\w:']):([a-z_]\w*)"
    names = list(dict.fromkeys(re.findall(parameter, sql)))
    sql = re.sub(r"\bIN (:\w+)", r"= ANY(\1)", sql)
    return re.sub(parameter, lambda found: f"${names.index(found[1]) + 1}", sql), names


@lru_cache(maxsize=256)
def _writing(*shapes: Shape) -> str:
    """Write every shape in one statement, from an array for each column. Other nodes wait out each round trip."""
    steps: list[str] = []
    numbers = count(1)
    for shape in shapes:
        arrays = [f"${next(numbers)}::{name}[]" for name in _types[shape]]
        names = ", ".join(f"column{number}" for number in range(1, shape.width + 1))
        step = shape.sql_from(f"SELECT * FROM unnest({', '.join(arrays)}) AS sent ({names})")
        if shape.key:  # This says nothing new, but no plan can then read the whole of the key's index.
            step += f" AND {shape.key} = ANY({arrays[-1]})"
        steps.append(f"step{len(steps)} AS ({step} RETURNING 1)")
    # A step runs when it is first read, so this keeps them in order.
    reads = [f"SELECT FROM step{number}" for number in range(len(steps))]
    return f"WITH {', '.join(steps)} SELECT count(*) FROM ({' UNION ALL '.join(reads)}) AS written"
