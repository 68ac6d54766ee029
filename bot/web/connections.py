"""Accept HTTP connections up to a cap, and close those that stall, so that none can use up the open files."""

import asyncio
import resource
import socket
from functools import partial
from typing import Any

import uvicorn
from starlette.types import Receive, Scope, Send

from bot.loops import log_failure
from bot.web.parsing import BoundedProtocol
from ledger.errors import Unavailable

HEADER_SECONDS = 10
# Longer than clients and proxies keep an idle connection, so that none sends a call just as it is closed.
KEEP_ALIVE_SECONDS = 120
UNREAD_SECONDS = 60
_MOST_CONNECTIONS = 2048
_SLOWEST_BYTES_PER_SECOND = 1024
_GRACE_SECONDS = 0.5  # For a new connection to show a token, before it may be closed to make room.
_FULL_PAUSE_SECONDS = 0.02


def most_connections() -> int:
    """Half of the files that this process may open. The rest are for jobs, chats and the ledger."""
    open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _MOST_CONNECTIONS if open_files == resource.RLIM_INFINITY else min(open_files // 2, _MOST_CONNECTIONS)


def _now() -> float:
    return asyncio.get_running_loop().time()


class Deadline:
    """A deadline that arriving bytes put off, never by more than it began with, so that a trickle still runs out."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.at = _now() + seconds

    def extend(self, received: int) -> None:
        self.at = min(self.at + received / _SLOWEST_BYTES_PER_SECOND, _now() + self._seconds)


class _Connection(BoundedProtocol):
    def __init__(self, server: uvicorn.Server) -> None:
        super().__init__(server.config, server.server_state, {})
        self.app = self._answer
        self.closed: asyncio.Future[None] = self.loop.create_future()
        self.waiting_since = _now()
        self.was_authenticated = False
        self._call: dict[str, Any] | None = None  # The `request.state` of the call that is being answered.
        self._next_call = Deadline(HEADER_SECONDS)
        self._unread, self._unread_since = 0, 0.0

    @property
    def is_in_use(self) -> bool:
        """Whether someone with a token or a sign-in is using it."""
        if self._call is not None:
            return "caller" in self._call
        return self.was_authenticated and self.transport.get_write_buffer_size() > 0

    def is_overdue(self) -> bool:
        """Whether the client is late with its next headers, or in reading its answer.

        Whoever reads a body times that.
        """
        if (unread := self.transport.get_write_buffer_size()) != self._unread:
            self._unread, self._unread_since = unread, _now()
        if unread:
            return _now() - self._unread_since > UNREAD_SECONDS
        return self._call is None and _now() > self._next_call.at

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = self._call = scope["state"]
        try:
            await self.config.loaded_app(scope, receive, send)
        finally:
            self.was_authenticated = "caller" in call
            if self._call is call:  # Otherwise the next call has begun already.
                self._call = None
                self._next_call = Deadline(KEEP_ALIVE_SECONDS if self.was_authenticated else HEADER_SECONDS)
            if self.was_authenticated:
                self.waiting_since = _now()

    def data_received(self, data: bytes) -> None:
        if self.was_authenticated:
            self._next_call.extend(len(data))  # A client may send all of a refused upload before it reads why.
        super().data_received(data)

    def resume_writing(self) -> None:
        self._unread_since = _now()
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.closed.done():
            self.closed.set_result(None)
        super().connection_lost(exc)


class Connections:
    def __init__(self, server: uvicorn.Server) -> None:
        self._server = server
        self._most = most_connections()
        self._open: set[asyncio.Task[None]] = set()
        self._connected: set[_Connection] = set()

    async def accept(self, listener: socket.socket) -> None:
        """Accept connections until cancelled. At the cap, new ones wait in the system's queue."""
        listener.setblocking(False)
        while True:
            while len(self._open) >= self._most:
                self._make_room()
                await asyncio.sleep(_FULL_PAUSE_SECONDS)
            try:
                accepted, _ = await asyncio.get_running_loop().sock_accept(listener)
            except ConnectionError:
                continue
            except OSError as error:
                log_failure("Accepting", Unavailable(f"No HTTP connection can be accepted: {error.strerror}."))
                await asyncio.sleep(_GRACE_SECONDS)
                continue
            serving = asyncio.create_task(self._serve(accepted))
            self._open.add(serving)
            serving.add_done_callback(self._open.discard)

    def close_overdue(self) -> None:
        for connection in self._connected:
            if connection.is_overdue():
                connection.transport.abort()

    async def _serve(self, accepted: socket.socket) -> None:
        try:
            _, connection = await asyncio.get_running_loop().connect_accepted_socket(
                partial(_Connection, self._server), accepted
            )
        except OSError:
            accepted.close()
            return
        self._connected.add(connection)
        try:
            await connection.closed
        finally:
            self._connected.remove(connection)

    def _make_room(self) -> None:
        """Close a few that nobody is using, the oldest first. One that has shown a token is the last to go."""
        unused = [each for each in self._connected if not each.is_in_use]
        if len(strangers := [each for each in unused if not each.was_authenticated]) > self._most // 4:
            unused = strangers  # Some of these will soon be old enough.
        old = [each for each in unused if _now() - each.waiting_since > _GRACE_SECONDS]
        old.sort(key=lambda each: (each.was_authenticated, each.waiting_since))
        for connection in old[: 1 + self._most // 16]:
            connection.transport.abort()
