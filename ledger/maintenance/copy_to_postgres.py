"""Copy a SQLite ledger into an empty PostgreSQL database. The tables and columns come from the two catalogues."""

import hashlib
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import asyncpg
from sqlalchemy import NullPool
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import create_async_engine

from ledger.errors import Conflict, Invalid, Unavailable
from ledger.store.base import LOCK_WAIT_SECONDS
from ledger.store.migrate import upgrade
from ledger.store.postgres import WRITE_LOCK
from ledger.store.postgres_connection import connect, refuse_shared_sessions
from ledger.store.postgres_url import BadUrl

_ROWS_AT_ONCE = 1000
_FILE_CHUNKS_AT_ONCE = 8
_OUR_TABLES = (
    "SELECT oid FROM pg_class WHERE relkind = 'r' AND relnamespace = to_regnamespace(quote_ident(current_schema()))"
)


@dataclass(frozen=True)
class _Table:
    name: str
    types: dict[str, str]  # PostgreSQL's, by column.

    @property
    def select(self) -> str:
        return f"SELECT {', '.join(map(_quoted, self.types))} FROM {_quoted(self.name)}"


@dataclass
class _Tally:
    """A sum of hashes, so that the two stores need not give their rows in the same order."""

    rows: int = 0
    digest: int = 0

    def add(self, row: Iterable[Any]) -> None:
        values = [int(value) if isinstance(value, bool) else value for value in row]
        self.rows += 1
        self.digest += int.from_bytes(hashlib.sha256(repr(values).encode()).digest())


async def copy_to_postgres(path: Path, url: str, last_check: Callable[[], None]) -> dict[str, int]:
    """Copy the ledger, and return each table's number of rows.

    Any error, `last_check`'s too, leaves no table behind.
    """
    with _alone_with(path) as source:
        async with _new_ledger(url) as target:
            tables = await _tables(source, target)
            async with _without_triggers_or_references(target, tables):
                tallies = {table.name: await _fill(source, target, table) for table in tables}
            for table in tables:
                await _continue_sequences(source, target, table)
                if await _read_back(target, table) != tallies[table.name]:
                    raise Unavailable(f"Nothing was copied: {table.name} reads back differently from PostgreSQL.")
                await target.execute(f"ANALYZE {_quoted(table.name)}")
            last_check()
    return {name: tally.rows for name, tally in tallies.items()}


@contextmanager
def _alone_with(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the SQLite file exclusively. In WAL mode that fails while any other connection is open, even an idle one."""
    try:
        with closing(sqlite3.connect(path, timeout=1, isolation_level=None)) as source:
            source.execute("PRAGMA locking_mode = EXCLUSIVE")
            source.execute("BEGIN EXCLUSIVE")
            yield source
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY:
            raise Conflict(
                f"Another process has {path} open, and could still write to it. "
                "Stop `taskbell serve` and let running commands end, then copy."
            ) from None
        raise Unavailable(f"Nothing was copied: {path} cannot be read: {error}.") from error


@asynccontextmanager
async def _new_ledger(url: str) -> AsyncIterator[asyncpg.Connection]:
    """Make the tables, in the one transaction that also fills them."""
    try:
        target = await connect(url, for_long_work=True)
        await refuse_shared_sessions(target, url)

        async def connected() -> asyncpg.Connection:
            return target

        engine = create_async_engine("postgresql+asyncpg://", async_creator=connected, poolclass=NullPool)
        async with engine.begin() as connection:
            await connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s'")
            await target.execute(f"SET LOCAL statement_timeout = 0; SELECT pg_advisory_xact_lock({WRITE_LOCK})")
            await _require_empty(target)
            await connection.run_sync(upgrade)
            yield target
    except BadUrl as error:
        raise Invalid(str(error)) from None
    except (OSError, DBAPIError, asyncpg.InterfaceError, asyncpg.PostgresError) as error:
        cause = _one_line(error.orig if isinstance(error, DBAPIError) else error) or "it does not answer"
        raise Unavailable(f"Nothing was copied: PostgreSQL cannot be used: {cause}.") from error


async def _require_empty(target: asyncpg.Connection) -> None:
    database, encoding = await target.fetchrow("SELECT current_database(), current_setting('server_encoding')")
    fix = "Make a new one with: createdb --encoding UTF8 --template template0 NAME"
    if table := await target.fetchval(f"SELECT min(relname::text) FROM pg_class WHERE oid IN ({_OUR_TABLES})"):
        raise Conflict(f"The database {database} is not empty: it has tables, such as {table}. {fix}")
    if encoding != "UTF8":
        raise Conflict(f"The database {database} is in {encoding}, and a ledger needs UTF8. {fix}")


async def _tables(source: sqlite3.Connection, target: asyncpg.Connection) -> list[_Table]:
    theirs: dict[str, dict[str, str]] = {}
    for table, column, kind in await target.fetch(
        f"""SELECT relname, attname, atttypid::regtype::text FROM pg_attribute JOIN pg_class ON oid = attrelid
            WHERE oid IN ({_OUR_TABLES}) AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
            ORDER BY relname, attnum"""
    ):
        theirs.setdefault(table, {})[column] = kind
    ours = source.execute(
        """SELECT tables.name, columns.name FROM sqlite_master tables, pragma_table_info(tables.name) columns
           WHERE tables.type = 'table' AND tables.name NOT GLOB 'sqlite_*'"""
    ).fetchall()
    if homeless := [f"{table}.{column}" for table, column in ours if column not in theirs.get(table, ())]:
        raise Conflict(f"Nothing was copied: Taskbell's tables have no place for {', '.join(homeless)}.")
    # What only PostgreSQL has stays as its migration made it.
    shared = {
        table: {column: kind for column, kind in types.items() if (table, column) in ours}
        for table, types in theirs.items()
    }
    return [_Table(name, types) for name, types in shared.items() if types]


@asynccontextmanager
async def _without_triggers_or_references(target: asyncpg.Connection, tables: list[_Table]) -> AsyncIterator[None]:
    """Switch off triggers and foreign keys meanwhile, so that tables can be copied as they are, in any order."""
    references = await target.fetch(
        f"""SELECT conrelid::regclass::text, quote_ident(conname), pg_get_constraintdef(oid)
            FROM pg_constraint WHERE contype = 'f' AND conrelid IN ({_OUR_TABLES})"""
    )
    for owner, name, _ in references:
        await target.execute(f"ALTER TABLE {owner} DROP CONSTRAINT {name}")
    for table in tables:
        await target.execute(f"ALTER TABLE {_quoted(table.name)} DISABLE TRIGGER USER")
    yield
    for table in tables:
        await target.execute(f"ALTER TABLE {_quoted(table.name)} ENABLE TRIGGER USER")
    for owner, name, definition in references:
        await target.execute(f"ALTER TABLE {owner} ADD CONSTRAINT {name} {definition}")


async def _fill(source: sqlite3.Connection, target: asyncpg.Connection, table: _Table) -> _Tally:
    tally = _Tally()
    flags = [position for position, kind in enumerate(table.types.values()) if kind == "boolean"]

    def records() -> Iterator[list[Any]]:
        for row in source.execute(table.select):
            tally.add(row)
            record = list(row)
            for position in flags:
                record[position] = None if row[position] is None else bool(row[position])
            yield record

    await target.execute(f"DELETE FROM {_quoted(table.name)}")  # The rows that a migration starts it with.
    try:
        await target.copy_records_to_table(table.name, records=records(), columns=list(table.types))
    except (
        TypeError,
        ValueError,
        OverflowError,
        asyncpg.DataError,
        asyncpg.IntegrityConstraintViolationError,
    ) as error:
        cause = _one_line(error)
        raise Conflict(f"Nothing was copied: {table.name} has a row that PostgreSQL cannot hold: {cause}.") from error
    return tally


async def _continue_sequences(source: sqlite3.Connection, target: asyncpg.Connection, table: _Table) -> None:
    for column in table.types:
        if sequence := await target.fetchval("SELECT pg_get_serial_sequence($1, $2)", _quoted(table.name), column):
            # SQLite also remembers the ids of deleted rows, where they must never be given again.
            (last,) = source.execute(
                f"""SELECT max(id) FROM (SELECT max({_quoted(column)}) AS id FROM {_quoted(table.name)}
                    UNION ALL SELECT seq FROM sqlite_sequence WHERE name = ?)""",
                (table.name,),
            ).fetchone()
            await target.execute("SELECT setval($1::text::regclass, $2, false)", sequence, max(last or 0, 0) + 1)


async def _read_back(target: asyncpg.Connection, table: _Table) -> _Tally:
    tally = _Tally()
    at_once = _FILE_CHUNKS_AT_ONCE if "bytea" in table.types.values() else _ROWS_AT_ONCE
    async for row in target.cursor(table.select, prefetch=at_once):
        tally.add(row)
    return tally


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _one_line(error: object) -> str:
    return " ".join(str(error).split()).rstrip(".")
