"""Tell a connection to PostgreSQL that has gone silent from a statement that is only slow."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar
from weakref import WeakSet

import asyncpg

from ledger.errors import Unavailable
from ledger.store.base import LOCK_WAIT_SECONDS

T = TypeVar("T")

_TIMEOUT_SECONDS = LOCK_WAIT_SECONDS + 1  # So that waiting for the write lock costs no second connection.
_ASKING_SECONDS = 5
_IS_AT_WORK = "SELECT wait_event_type IS DISTINCT FROM 'Client' FROM pg_stat_activity WHERE pid = $1"


class Watchdog:
    def __init__(self, connect: Callable[[], Awaitable[asyncpg.Connection]]) -> None:
        self._connect = connect
        self._watched: WeakSet[asyncpg.Connection] = WeakSet()

    async def add(self, connection: asyncpg.Connection) -> None:
        self._watched.add(connection)

    async def answer(self, connection: asyncpg.Connection, request: Awaitable[T]) -> T:
        """Wait for as long as the server says that it is working on the request, and then raise `TimeoutError`."""
        inquiry: asyncio.Task[None] | None = None

        def inquire() -> None:
            nonlocal inquiry
            inquiry = asyncio.create_task(self._end_if_silent(connection))

        alarm = asyncio.get_running_loop().call_later(_TIMEOUT_SECONDS, inquire)
        try:
            return await request
        except asyncio.CancelledError:
            with suppress(asyncpg.InterfaceError):  # It has ended already.
                connection.terminate()  # Else the pool waits for the server to confirm the cancel.
            raise
        except asyncpg.ConnectionDoesNotExistError:
            if inquiry:
                raise TimeoutError from None
            raise
        finally:
            alarm.cancel()
            if inquiry:
                inquiry.cancel()

    async def _end_if_silent(self, connection: asyncpg.Connection) -> None:
        while await self._is_at_work(connection):  # noqa: ASYNC110 - only the server knows, and it must be asked
            await asyncio.sleep(_TIMEOUT_SECONDS)
        # The others took the same way, and each would cost its next user as long a wait.
        for each in list(self._watched):
            each.terminate()

    async def _is_at_work(self, connection: asyncpg.Connection) -> bool:
        try:
            async with asyncio.timeout(_ASKING_SECONDS):
                second = await self._connect()
                try:
                    return bool(await second.fetchval(_IS_AT_WORK, connection.get_server_pid()))
                finally:
                    second.terminate()
        except (Unavailable, OSError, asyncpg.InterfaceError, asyncpg.PostgresError):
            return False
