"""The PostgreSQL store.

Writers take turns on one advisory lock, as they do on SQLite's file lock. An operation therefore means the same on
both stores, and none has to lock rows in the right order.
"""

import asyncio
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import asyncpg

from ledger.errors import Unavailable
from ledger.store.base import HELD_FOR_SECONDS, LOCK_WAIT_SECONDS, REVISION, Store, needs_migration
from ledger.store.postgres_connection import APPLICATION, connect, explained, refuse_shared_sessions
from ledger.store.postgres_statements import PostgresConnection
from ledger.store.postgres_watchdog import Watchdog
from ledger.timing import SECOND, spell_duration, system_clock

WRITE_LOCK = int.from_bytes(b"taskbell")
_CHANNEL = "taskbell_changes"
_FREE_CONNECTION_SECONDS = 10
_CLOSE_SECONDS = 1
_CLOCK_TOLERANCE = 10 * SECOND
_DUTY_LOCKS = int.from_bytes(b"duty")
_STORED_REVISION = "SELECT version_num FROM alembic_version"
# This frees the locks of a process that froze while it held them.
_IDLE_TIMEOUT = f"SET LOCAL idle_in_transaction_session_timeout = '{2 * LOCK_WAIT_SECONDS}s'"
_BEGIN_SNAPSHOT = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_IDLE_TIMEOUT}"
# A write finds its rows by index. A plan that was cached while a table was small would go on scanning it as it grew.
_BEGIN = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE;
    SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s';
    SET LOCAL enable_seqscan = off;
    SET LOCAL jit = off;
    {_IDLE_TIMEOUT};
    SELECT pg_advisory_xact_lock({WRITE_LOCK});
    SELECT FROM alembic_version WHERE version_num > '{REVISION}'
"""
# No timeout runs between the parts of one statement, so a writer that froze there is ended by one that it kept waiting.
_END_FROZEN_WRITER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = {WRITE_LOCK}
    AND datname = current_database() AND application_name = '{APPLICATION}' AND wait_event_type = 'Client'
    AND state = 'active' AND state_change < now() - interval '{LOCK_WAIT_SECONDS - 1}s'
"""


class PostgresStore(Store):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url
        self._pool: asyncpg.Pool | None = None
        self._connecting = asyncio.Lock()
        self._watchdog = Watchdog(self._connect)
        self._holder: asyncpg.Connection | None = None
        self._held: set[str] = set()
        self._clock_was_right_at = 0
        self._write_trouble: str | None = None  # While there is any, this node gives up its locks to the others.

    @asynccontextmanager
    async def reading(self, *, snapshot: bool) -> AsyncIterator[PostgresConnection]:
        async with _borrowed(await self._connected()) as connection:
            try:
                if snapshot:
                    await self._execute(connection, _BEGIN_SNAPSHOT)
                yield PostgresConnection(connection, self._watchdog)
            finally:
                if snapshot:
                    await self._roll_back(connection)

    async def _roll_back(self, connection: asyncpg.Connection) -> None:
        with suppress(Unavailable), explained():  # The connection is gone, and an earlier error says why.
            await self._execute(connection, "ROLLBACK")

    @asynccontextmanager
    async def _transaction(self) -> AsyncIterator[PostgresConnection]:
        async with _borrowed(await self._connected()) as connection:
            await self._check_clock(connection)
            is_newer = await self._begin(connection) != "SELECT 0"
            try:
                if is_newer:
                    await self._refuse_newer(connection)
                yield PostgresConnection(connection, self._watchdog)
            except Exception:
                await self._roll_back(connection)
                raise
            try:
                with explained():
                    await self._execute(connection, f"NOTIFY {_CHANNEL}; COMMIT")
            except Unavailable as error:
                raise Unavailable(f"{error} The change may have been saved, so look before you repeat it.") from error

    async def _check_clock(self, connection: asyncpg.Connection) -> None:
        """Refuse to write while this machine's clock is far from the server's.

        Machines judge each other's leases and check-ins, so one with a wrong clock would call live work lost.
        """
        before = system_clock()
        if abs(before - self._clock_was_right_at) < SECOND and not self._write_trouble:
            return
        theirs = await self._value(connection, "SELECT (extract(epoch FROM now()) * 1000)::bigint")
        ahead, behind = before - theirs, theirs - system_clock()  # A slow answer counts as neither.
        if (error := max(ahead, behind)) > _CLOCK_TOLERANCE:
            self._write_trouble = (
                f"The PostgreSQL ledger cannot be written: this machine's clock is {spell_duration(error)} "
                f"{'ahead of' if ahead > 0 else 'behind'} the database's. Set both clocks right."
            )
            raise Unavailable(self._write_trouble)
        self._clock_was_right_at, self._write_trouble = before, None

    async def _begin(self, connection: asyncpg.Connection) -> str:
        try:
            return await self._execute(connection, _BEGIN)
        except asyncpg.LockNotAvailableError:
            await self._execute(connection, "ROLLBACK")
            if await self._execute(connection, _END_FROZEN_WRITER) == "SELECT 0":
                raise
            return await self._execute(connection, _BEGIN)

    async def _refuse_newer(self, connection: asyncpg.Connection) -> None:
        try:
            needs_migration(await self._value(connection, _STORED_REVISION))
        except Unavailable as error:
            self._write_trouble = str(error)
            raise

    async def _execute(self, connection: asyncpg.Connection, sql: str) -> str:
        status: str = await self._watchdog.answer(connection, connection.execute(sql))
        return status

    async def _value(self, connection: asyncpg.Connection, sql: str) -> Any:
        rows = await PostgresConnection(connection, self._watchdog).rows(sql, {})
        return rows[0][0] if rows else None

    async def changes(self) -> AsyncGenerator[None]:
        with explained():
            listener = await self._connect()
            try:
                await self._watchdog.add(listener)
                await self._watchdog.answer(listener, listener.add_listener(_CHANNEL, lambda *_: self._committed.set()))
                while True:
                    yield
                    while not await self._wait_for_commit(1):
                        # A dead connection is as quiet as an idle ledger.
                        await self._execute(listener, "SELECT")
            finally:
                listener.terminate()

    async def hold(self, names: Collection[str]) -> frozenset[str]:
        """Hold the names as advisory locks of one connection, which the server ends when it falls silent."""
        await self._connected()  # Raises with the cause if the URL cannot be read.
        if self._write_trouble:
            raise Unavailable(self._write_trouble)
        try:
            with explained():
                async with asyncio.timeout(HELD_FOR_SECONDS):
                    return await self._renew(names)
        except BaseException:
            self._drop_locks()
            raise

    async def _renew(self, names: Collection[str]) -> frozenset[str]:
        if self._holder is None or self._holder.is_closed():
            self._drop_locks()
            self._holder = await self._connect()
        # Each statement here is one message, with no parameters, so the timeout is always running.
        await self._holder.execute(f"SET idle_session_timeout = '{HELD_FOR_SECONDS}s'")
        for name in self._held.symmetric_difference(names):
            key = f"{_DUTY_LOCKS}, {zlib.crc32(name.encode()) >> 1}"
            if name in self._held:
                await self._holder.execute(f"SELECT pg_advisory_unlock({key})")
                self._held.remove(name)
            elif await self._holder.execute(f"SELECT WHERE pg_try_advisory_lock({key})") == "SELECT 1":
                self._held.add(name)
        return frozenset(self._held)

    def _drop_locks(self) -> None:
        if self._holder is not None:
            self._holder.terminate()
        self._holder, self._held = None, set()

    async def checkpoint(self, *, truncate: bool) -> None:
        """PostgreSQL looks after its own log."""

    async def release_space(self) -> None:
        """Do nothing, since autovacuum does this."""

    async def damage(self) -> str | None:
        """PostgreSQL reports damage as it meets it."""
        return None

    async def rest(self) -> None:
        await self.close()

    async def _disconnect(self) -> None:
        self._drop_locks()
        if self._pool is not None:
            pool, self._pool = self._pool, None
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSE_SECONDS):  # The pool then drops its connections.
                    await pool.close()

    async def _connect(self, *_: object, **__: object) -> asyncpg.Connection:
        return await connect(self._url)

    async def _prepare(self, connection: asyncpg.Connection) -> None:
        await self._watchdog.add(connection)
        if self._pool is None:
            await self._watchdog.answer(connection, refuse_shared_sessions(connection, self._url))
        await self._execute(connection, "SET default_transaction_read_only = on")  # A write says READ WRITE.

    async def _connected(self) -> asyncpg.Pool:
        async with self._connecting:
            if self._pool is None:
                with explained():
                    pool = await asyncpg.create_pool(
                        min_size=0, max_size=8, connect=self._connect, init=self._prepare, reset=_keep_session
                    )
                    try:
                        if needs_migration(await self._stored_revision(pool)):
                            from ledger.store.migrate import migrate_postgres

                            await migrate_postgres(partial(connect, self._url, for_long_work=True), WRITE_LOCK)
                    except BaseException:
                        pool.terminate()
                        raise
                self._pool = pool
            return self._pool

    async def _stored_revision(self, pool: asyncpg.Pool) -> str | None:
        async with _borrowed(pool) as connection:
            try:
                revision: str | None = await self._value(connection, _STORED_REVISION)
            except asyncpg.UndefinedTableError:
                return None
        return revision


@asynccontextmanager
async def _borrowed(pool: asyncpg.Pool) -> AsyncIterator[asyncpg.Connection]:
    with explained():
        async with asyncio.timeout(_FREE_CONNECTION_SECONDS):
            connection = await pool.acquire()
        try:
            yield connection
        finally:
            await pool.release(connection)


async def _keep_session(_: asyncpg.Connection) -> None:
    """Skip the pool's reset of a connection, and its round trip, since nothing outlives a transaction."""
