"""The default store: a SQLite file in WAL mode, synced at each commit."""

import asyncio
import sqlite3
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path

from ledger.errors import Unavailable
from ledger.store.base import Store, needs_migration
from ledger.store.sqlite_connection import SqliteConnection, explained
from ledger.store.turnstile import Turnstile

# On macOS only fullfsync reaches the disk. `checkpoint` says why checkpoints are not automatic.
DURABLE = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA wal_autocheckpoint = 0"
# Rewrites the file in the form that can give space back in small steps.
REBUILD = "PRAGMA auto_vacuum = INCREMENTAL; VACUUM"

_OLDEST_SQLITE = (3, 35)  # The first with RETURNING.
_LOG_BYTES = 4 * 1024 * 1024  # The size of the write-ahead log at which it is checkpointed.
_PAGES_RELEASED_AT_ONCE = 2048
_POLL_SECONDS = 0.1
_READERS = 8
_STORED_REVISION = "SELECT version_num FROM alembic_version"


class SqliteStore(Store):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._log = Path(f"{path.resolve()}-wal")
        self._writing = asyncio.Lock()
        self._turnstile = Turnstile(self._log.parent)
        self._connections: dict[str, SqliteConnection] = {}
        self._connecting = asyncio.Lock()
        # The last to be used is the next to be lent, so the others are opened only when reads overlap.
        self._free_readers: asyncio.LifoQueue[str] = asyncio.LifoQueue()
        for number in range(_READERS):
            self._free_readers.put_nowait(f"reader {number}")

    @asynccontextmanager
    async def reading(self, *, snapshot: bool) -> AsyncIterator[SqliteConnection]:
        if self._turns.is_over():
            await self._turns.wait_for_next()
        role = await self._free_readers.get()
        try:
            connection = await self._connection(role)
            with connection.snapshot() if snapshot else nullcontext():
                yield connection
        finally:
            self._free_readers.put_nowait(role)

    @asynccontextmanager
    async def _transaction(self) -> AsyncIterator[SqliteConnection]:
        if self._is_log_full():
            await self.checkpoint(truncate=False)
        async with self._write_lock() as connection:
            needs_migration((await connection.rows(_STORED_REVISION, {}))[0][0])
            yield connection
            await connection.in_thread("COMMIT")

    @asynccontextmanager
    async def _write_lock(self) -> AsyncIterator[SqliteConnection]:
        """Begin a transaction, and roll it back unless it was committed."""
        connection = await self._connection("writer")
        async with self._writing:
            try:
                async with self._turnstile:
                    await connection.in_thread("BEGIN IMMEDIATE")
                yield connection
            except asyncio.CancelledError:
                await connection.thread.rollback()  # Its thread may still be about to begin.
                raise
            finally:
                if connection.thread.in_transaction:
                    await connection.in_thread("ROLLBACK")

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
            watcher = await self._connection("watching reader")
            with suppress(Unavailable):  # Counts as a change: whoever then reads is told what is wrong.
                ((version,),) = await watcher.rows("PRAGMA data_version", {})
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
            await checkpointer.in_thread("PRAGMA wal_checkpoint(PASSIVE)")
        if truncate:  # A TRUNCATE checkpoint takes the write lock itself.
            await checkpointer.in_thread("PRAGMA wal_checkpoint(TRUNCATE)")

    async def release_space(self) -> None:
        async def pragma(name: str) -> int:
            async with self.reading(snapshot=False) as connection:
                return int((await connection.rows(f"SELECT * FROM pragma_{name}", {}))[0][0])

        if await pragma("auto_vacuum"):
            for _ in range(0, await pragma("freelist_count"), _PAGES_RELEASED_AT_ONCE):
                await self._maintain(f"PRAGMA incremental_vacuum({_PAGES_RELEASED_AT_ONCE})")
        elif await pragma("freelist_count") > await pragma("page_count") // 2:
            await self._maintain(REBUILD)  # There was no room for this at the upgrade.

    async def _maintain(self, script: str) -> None:
        """Run statements that take the write lock by themselves, between this process's commits."""
        connection = await self._connection("checkpointer")
        async with self._writing, self._turnstile:
            with explained(self._path):
                await connection.thread.executescript(script)
        await self.checkpoint(truncate=False)

    async def damage(self) -> str | None:
        (row,) = await (await self._connection("checking reader")).in_thread("PRAGMA quick_check(1)")
        return None if row[0] == "ok" else str(row[0])

    async def rest(self) -> None:
        """Do nothing, since an open file costs nothing."""

    async def _disconnect(self) -> None:
        async with self._connecting:
            self._turnstile.close()
            while self._connections:
                await self._connections.popitem()[1].thread.close()

    async def _connection(self, role: str) -> SqliteConnection:
        if role not in self._connections:
            # Shielded, because a connection that is dropped half open keeps the process from exiting.
            await asyncio.shield(self._connect(role))
        return self._connections[role]

    async def _connect(self, role: str) -> None:
        async with self._connecting:
            if role in self._connections:
                return
            _require_recent_sqlite()
            with explained(self._path):
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    self._path.touch(mode=0o600, exist_ok=False)
                connection = SqliteConnection(self._path, self._turns)
                await connection.thread
                try:
                    await connection.thread.executescript(
                        f"{DURABLE}; PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = {_LOG_BYTES}"
                    )
                    if not self._connections and needs_migration(await _stored_revision(connection)):
                        from ledger.store.migrate import migrate_sqlite

                        await asyncio.to_thread(migrate_sqlite, self._path)
                    if role == "writer":
                        # A savepoint keeps a copy of each page that changes, and would soon write those to a file.
                        await connection.thread.executescript("PRAGMA temp_store = MEMORY")
                    if "reader" in role:
                        await connection.thread.executescript("PRAGMA query_only = ON")
                except BaseException:
                    await connection.thread.close()
                    raise
            self._connections[role] = connection


def _require_recent_sqlite() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise Unavailable(
            f"The ledger needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}. Install Taskbell "
            "with a Python from uv or conda-forge, which bring their own, or set `database` to a PostgreSQL URL."
        )


async def _stored_revision(connection: SqliteConnection) -> str | None:
    if not await connection.in_thread("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'"):
        return None
    return next((row[0] for row in await connection.in_thread(_STORED_REVISION)), None)
