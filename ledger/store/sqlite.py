"""The default store: a SQLite file in WAL mode, synced at each commit.

A trip to a connection's thread costs several times what a typical statement does. So statements run on the event
loop's own thread, and only those that may wait or take long make the trip.
"""

import asyncio
import json
import re
import sqlite3
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import aiosqlite

from ledger.errors import Unavailable
from ledger.store.base import LOCK_WAIT_SECONDS, Query, Row, Store, needs_migration

# On macOS only fullfsync reaches the disk. `checkpoint` says why checkpoints are not automatic.
DURABLE = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA wal_autocheckpoint = 0"
# Rewrites the file in the form that can give space back in small steps.
REBUILD = "PRAGMA auto_vacuum = INCREMENTAL; VACUUM"

_OLDEST_SQLITE = (3, 35)  # The first with RETURNING.
_LOG_BYTES = 4 * 1024 * 1024  # The size of the write-ahead log at which it is checkpointed.
_PAGES_RELEASED_AT_ONCE = 2048
_POLL_SECONDS = 0.1
_READERS = 2  # So that one long read holds up no board.
_QUICK_READER = "quick reader"
_QUICK_READ_SECONDS = 0.002
_TURN_SECONDS = 0.0004
# These wait for a lock or the disk, or may have any amount to free.
_SLOW_STATEMENTS = ("BEGIN", "COMMIT", "ROLLBACK", "DELETE")
_CAUSES = {
    sqlite3.SQLITE_BUSY: "another process holds its write lock",
    sqlite3.SQLITE_FULL: "the disk is full",
    sqlite3.SQLITE_IOERR: "the disk is full or failing",
    sqlite3.SQLITE_CANTOPEN: "the file cannot be opened",
    sqlite3.SQLITE_READONLY: "the file is read-only",
    sqlite3.SQLITE_CORRUPT: "the file is damaged",
    sqlite3.SQLITE_NOTADB: "the file is not a SQLite database",
    sqlite3.SQLITE_PROTOCOL: "another process keeps taking its lock",
}


class _Connection(aiosqlite.Connection):
    def __init__(self, path: Path) -> None:
        self.direct = sqlite3.connect(path, timeout=LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False)
        self.direct.row_factory = sqlite3.Row
        super().__init__(lambda: self.direct, iter_chunk_size=64)


class SqliteStore(Store):
    _releases_savepoints = True  # Open ones keep copies of the pages that change.

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._log = Path(f"{path.resolve()}-wal")
        self._writing = asyncio.Lock()
        self._connections: dict[str, _Connection] = {}
        self._connecting = asyncio.Lock()
        self._reads_under_way = [0] * _READERS
        self._turn_ends_at = 0.0

    async def read(self, sql: str, params: Mapping[str, Any]) -> list[Row]:
        # A read that finds a lock, or proves slow, is given up and run again in a thread.
        with suppress(sqlite3.Error):
            return await self._query_here(await self._connection(_QUICK_READER), sql, params)
        return await self._read_in_thread(sql, params)

    async def _read_in_thread(self, sql: str, params: Mapping[str, Any]) -> list[Row]:
        reader = self._reads_under_way.index(min(self._reads_under_way))
        self._reads_under_way[reader] += 1
        try:
            return await self._query(await self._connection(f"reader {reader}"), sql, params)
        finally:
            self._reads_under_way[reader] -= 1

    @asynccontextmanager
    async def _transaction(self) -> AsyncIterator[Query]:
        if self._is_log_full():
            await self.checkpoint(truncate=False)
        async with self._write_lock() as query:
            needs_migration((await query("SELECT version_num FROM alembic_version", {}))[0][0])
            yield query
            await query("COMMIT", {})

    @asynccontextmanager
    async def _write_lock(self) -> AsyncIterator[Query]:
        """Begin a transaction, and roll it back unless it was committed."""
        connection = await self._connection("writer")
        query = partial(self._query_in_transaction, connection)
        async with self._writing:
            try:
                await query("BEGIN IMMEDIATE", {})
                yield query
            except asyncio.CancelledError:
                await connection.rollback()  # Its thread may still be about to begin.
                raise
            finally:
                if connection.in_transaction:
                    await query("ROLLBACK", {})

    def _is_log_full(self) -> bool:
        try:
            return self._log.stat().st_size > _LOG_BYTES
        except OSError:
            return False

    async def changes(self) -> AsyncGenerator[None]:
        seen = None
        while True:
            await self._wait_for_commit(_POLL_SECONDS)
            version = None
            with suppress(sqlite3.Error):  # Counts as a change: whoever then reads waits, or is told what is wrong.
                ((version,),) = await self._query_here(await self._connection(_QUICK_READER), "PRAGMA data_version", {})
            if version is None or version != seen:
                seen = version
                yield

    async def checkpoint(self, *, truncate: bool) -> None:
        """Copy the log into the database, always under the write lock.

        Up to SQLite 3.51.2, a commit that restarts the log while a checkpoint begins can corrupt the database.
        SQLite's automatic checkpoints run outside the lock, so they are switched off.
        """
        checkpointer = await self._connection("checkpointer")
        async with self._write_lock():
            await self._query(checkpointer, "PRAGMA wal_checkpoint(PASSIVE)", {})
        if truncate:  # This kind takes the lock itself.
            await self._query(checkpointer, "PRAGMA wal_checkpoint(TRUNCATE)", {})

    async def release_space(self) -> None:
        async def pragma(name: str) -> int:
            return int((await self.read(f"SELECT * FROM pragma_{name}", {}))[0][0])

        if await pragma("auto_vacuum"):
            for _ in range(0, await pragma("freelist_count"), _PAGES_RELEASED_AT_ONCE):
                await self._maintain(f"PRAGMA incremental_vacuum({_PAGES_RELEASED_AT_ONCE})")
        elif await pragma("freelist_count") > await pragma("page_count") // 2:
            await self._maintain(REBUILD)  # There was no room for this at the upgrade.

    async def _maintain(self, script: str) -> None:
        """Run statements that take the write lock by themselves, between this process's commits."""
        connection = await self._connection("checkpointer")
        async with self._writing:
            with self._explained():
                await connection.executescript(script)
        await self.checkpoint(truncate=False)

    async def damage(self) -> str | None:
        (row,) = await self._read_in_thread("PRAGMA quick_check(1)", {})
        return None if row[0] == "ok" else str(row[0])

    async def rest(self) -> None:
        """An open file costs nothing."""

    async def _disconnect(self) -> None:
        async with self._connecting:
            while self._connections:
                await self._connections.popitem()[1].close()

    async def _query(self, connection: aiosqlite.Connection, sql: str, params: Mapping[str, Any]) -> list[Row]:
        with self._explained():
            return list(await connection.execute_fetchall(*_bound(sql, params)))

    async def _query_in_transaction(self, connection: _Connection, sql: str, params: Mapping[str, Any]) -> list[Row]:
        if sql.startswith(_SLOW_STATEMENTS):
            return await self._query(connection, sql, params)
        try:
            return await self._query_here(connection, sql, params)
        except sqlite3.Error:
            with self._explained():
                raise

    async def _query_here(self, connection: _Connection, sql: str, params: Mapping[str, Any]) -> list[Row]:
        if time.monotonic() > self._turn_ends_at:
            await asyncio.sleep(0)  # A run of statements must not keep the loop to itself.
            self._turn_ends_at = time.monotonic() + _TURN_SECONDS
        return connection.direct.execute(*_bound(sql, params)).fetchall()

    async def _connection(self, role: str) -> _Connection:
        if role not in self._connections:
            # Shielded, because a connection that is dropped half open keeps the process from exiting.
            await asyncio.shield(self._connect(role))
        return self._connections[role]

    async def _connect(self, role: str) -> None:
        async with self._connecting:
            if role in self._connections:
                return
            _require_recent_sqlite()
            with self._explained():
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    self._path.touch(mode=0o600, exist_ok=False)
                connection = _Connection(self._path)
                await connection
                try:
                    await connection.executescript(
                        f"{DURABLE}; PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = {_LOG_BYTES}"
                    )
                    if not self._connections and needs_migration(await _stored_revision(connection)):
                        from ledger.store.migrate import migrate_sqlite

                        await asyncio.to_thread(migrate_sqlite, self._path)
                    if role == "writer":
                        # A savepoint keeps a copy of each page that changes, and would soon write those to a file.
                        await connection.executescript("PRAGMA temp_store = MEMORY")
                    if "reader" in role:
                        await connection.executescript("PRAGMA query_only = ON")
                    if role == _QUICK_READER:
                        await connection.executescript("PRAGMA busy_timeout = 0")
                        await connection.set_progress_handler(self._has_overrun, 1000)
                except BaseException:
                    await connection.close()
                    raise
            self._connections[role] = connection

    def _has_overrun(self) -> bool:
        return time.monotonic() > self._turn_ends_at + _QUICK_READ_SECONDS

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(f"The ledger {self._path} cannot be used: {error.strerror}.") from error
        except sqlite3.Error as error:
            if cause := _CAUSES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF):
                raise Unavailable(f"The ledger {self._path} cannot be used: {cause}.") from error
            raise


def _require_recent_sqlite() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise Unavailable(
            f"The ledger needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}. Install Taskbell "
            "with a Python from uv or conda-forge, which bring their own, or set `database` to a PostgreSQL URL."
        )


async def _stored_revision(connection: aiosqlite.Connection) -> str | None:
    if not await connection.execute_fetchall("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'"):
        return None
    return next((row[0] for row in await connection.execute_fetchall("SELECT version_num FROM alembic_version")), None)


def _bound(sql: str, params: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    sql, lists = _translate(sql)
    return sql, {**params, **{name: json.dumps(list(params[name])) for name in lists}} if lists else params


@lru_cache(maxsize=1024)
def _translate(sql: str) -> tuple[str, list[str]]:
    in_list = r"\bIN :(\w+)"
    return re.sub(in_list, r"IN (SELECT value FROM json_each(:\1))", sql), re.findall(in_list, sql)
