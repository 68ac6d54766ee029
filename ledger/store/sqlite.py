"""The default store: a SQLite file in WAL mode, synced at each commit."""

import asyncio
import json
import re
import sqlite3
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import aiosqlite

from ledger.errors import Unavailable
from ledger.store.base import LOCK_WAIT_SECONDS, Query, Row, Store, needs_migration

_POLL_SECONDS = 0.1
_READERS = 2  # So that one long read holds up no board.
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


class SqliteStore(Store):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._connections: dict[str, aiosqlite.Connection] = {}
        self._connecting = asyncio.Lock()
        self._reads_under_way = [0] * _READERS

    async def read(self, sql: str, params: Mapping[str, Any]) -> list[Row]:
        reader = self._reads_under_way.index(min(self._reads_under_way))
        self._reads_under_way[reader] += 1
        try:
            return await self._query(await self._connection(f"reader {reader}"), sql, params)
        finally:
            self._reads_under_way[reader] -= 1

    @asynccontextmanager
    async def _transaction(self) -> AsyncIterator[Query]:
        connection = await self._connection("writer")
        query = partial(self._query, connection)
        await query("BEGIN IMMEDIATE", {})
        try:
            yield query
            await query("COMMIT", {})
        finally:
            if connection.in_transaction:
                await query("ROLLBACK", {})

    async def changes(self) -> AsyncGenerator[None]:
        seen = None
        while True:
            await self._wait_for_commit(_POLL_SECONDS)
            (row,) = await self._query(await self._connection("watcher"), "PRAGMA data_version", {})
            if row[0] != seen:
                seen = row[0]
                yield

    async def checkpoint(self, *, truncate: bool) -> None:
        mode = "TRUNCATE" if truncate else "PASSIVE"
        await self._query(await self._connection("checkpointer"), f"PRAGMA wal_checkpoint({mode})", {})

    async def damage(self) -> str | None:
        (row,) = await self.read("PRAGMA quick_check(1)", {})
        return None if row[0] == "ok" else str(row[0])

    async def rest(self) -> None:
        """An open file costs nothing."""

    async def _disconnect(self) -> None:
        async with self._connecting:
            while self._connections:
                await self._connections.popitem()[1].close()

    async def _query(self, connection: aiosqlite.Connection, sql: str, params: Mapping[str, Any]) -> list[Row]:
        sql, lists = _translate(sql)
        values = {**params, **{name: json.dumps(list(params[name])) for name in lists}} if lists else params
        with self._explained():
            return list(await connection.execute_fetchall(sql, values))

    async def _connection(self, role: str) -> aiosqlite.Connection:
        if role not in self._connections:
            # Shielded, because a connection that is dropped half open keeps the process from exiting.
            await asyncio.shield(self._connect(role))
        return self._connections[role]

    async def _connect(self, role: str) -> None:
        async with self._connecting:
            if role in self._connections:
                return
            with self._explained():
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    self._path.touch(mode=0o600, exist_ok=False)
                connection = await aiosqlite.connect(self._path, timeout=LOCK_WAIT_SECONDS, isolation_level=None)
                try:
                    connection.row_factory = sqlite3.Row
                    await connection.executescript("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
                    if not self._connections and needs_migration(await _stored_revision(connection)):
                        from ledger.store.migrate import migrate_sqlite

                        await asyncio.to_thread(migrate_sqlite, self._path)
                except BaseException:
                    await connection.close()
                    raise
            self._connections[role] = connection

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


async def _stored_revision(connection: aiosqlite.Connection) -> str | None:
    if not await connection.execute_fetchall("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'"):
        return None
    return next((row[0] for row in await connection.execute_fetchall("SELECT version_num FROM alembic_version")), None)


@lru_cache(maxsize=1024)
def _translate(sql: str) -> tuple[str, list[str]]:
    in_list = r"\bIN :(\w+)"
    return re.sub(in_list, r"IN (SELECT value FROM json_each(:\1))", sql), re.findall(in_list, sql)
