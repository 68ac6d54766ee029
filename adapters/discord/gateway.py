"""Keep the gateway connected.

`Client.connect` will not do: it dies if its first try fails, backs off for minutes, and identifies without limit.
"""

import asyncio
import time
from contextlib import suppress
from typing import Any

import discord
from discord.gateway import DiscordWebSocket, ReconnectWebSocket
from discord.http import Route
from yarl import URL

from adapters.calls import CALL_SECONDS, CallGuard, TokenRefused
from adapters.connection import Connection
from adapters.contract import ConnectError, Failure, SendError
from adapters.discord.errors import TOKEN_FIX, classify

_AUTHENTICATION_FAILED = 4004
_INTENT_NOT_GRANTED = 4014
_BAD_SESSION = (4007, 4009)
_TRIES_AT_RESUME_URL = 3
_IDENTIFY_BURST = 10
_IDENTIFY_SECONDS = 100


class IdentifyBudget:
    """Limits new sessions to a burst and then 864 a day, since Discord resets the token after 1000."""

    def __init__(self) -> None:
        self._repaid_at = 0.0

    def spend(self) -> None:
        self._repaid_at = max(self._repaid_at, time.monotonic()) + _IDENTIFY_SECONDS

    def seconds_until_next(self) -> float:
        return max(0, self._repaid_at - time.monotonic() - (_IDENTIFY_BURST - 1) * _IDENTIFY_SECONDS)


class Gateway:
    """One account's gateway connection. It is kept between runs, so that its budget is too."""

    def __init__(self, url: str | None, guard: CallGuard) -> None:
        self._url = url
        self._guard = guard
        self._budget = IdentifyBudget()

    async def stay_connected(self, client: discord.Client, connection: Connection) -> None:
        session: DiscordWebSocket | None = None
        failed_tries = 0
        while True:
            socket = None
            try:
                client.ws = socket = await self._open(
                    client, session, at_resume_url=failed_tries < _TRIES_AT_RESUME_URL
                )
                while True:
                    await socket.poll_event()
            except Exception as cause:
                error = _reason(cause)
            finally:
                if socket:
                    await _close(socket)
            failed_tries = 0 if socket else failed_tries + 1
            if socket:
                session = socket if socket.session_id and socket.socket.close_code not in _BAD_SESSION else None
            if session is None:
                error.retry_after = max(error.retry_after or 0, self._budget.seconds_until_next())
            # Discord asks for a reconnection every few hours. That is trouble only if the next try fails.
            is_routine = connection.is_receiving and not error.retry_after and not isinstance(error, TokenRefused)
            await (connection.pause() if is_routine else connection.lost(error))

    async def _open(
        self, client: discord.Client, session: DiscordWebSocket | None, *, at_resume_url: bool
    ) -> DiscordWebSocket:
        url = session.gateway if session and at_resume_url else URL(self._url or await self._ask_for_url(client))
        resume: dict[str, Any] = {}
        if session:
            resume = {"resume": True, "session": session.session_id, "sequence": session.sequence}
        async with asyncio.timeout(CALL_SECONDS):
            socket = await DiscordWebSocket.from_client(client, initial=True, gateway=url, **resume)
        if not session:
            self._budget.spend()
        return socket

    async def _ask_for_url(self, client: discord.Client) -> str:
        async with self._guard.not_posting():
            return str((await client.http.request(Route("GET", "/gateway")))["url"])


def _reason(cause: Exception) -> SendError:
    if isinstance(cause, discord.ConnectionClosed) and cause.code == _AUTHENTICATION_FAILED:
        return TokenRefused(TOKEN_FIX)
    if isinstance(cause, discord.ConnectionClosed) and cause.code > _AUTHENTICATION_FAILED:
        fix = "see Gateway Close Event Codes in Discord's documentation"
        if cause.code == _INTENT_NOT_GRANTED:
            fix = "switch on Message Content on the application's Bot page, or remove `message_content`"
        raise ConnectError(f"Discord's gateway refused the bot with code {cause.code}: {fix}.", needs_fix=True)
    if isinstance(cause, ReconnectWebSocket | discord.ConnectionClosed):
        return SendError(Failure.TRANSIENT, "the connection to Discord's gateway was lost")
    return cause if isinstance(cause, SendError) else classify(cause)


async def _close(socket: DiscordWebSocket) -> None:
    """Stop the heartbeat's thread. Only a stop of the service ends the session, which takes the bot offline at once."""
    task = asyncio.current_task()
    with suppress(TimeoutError):
        async with asyncio.timeout(0.5):  # The SDK would wait 30 s for a dead peer.
            await socket.close(1000 if task and task.cancelling() else 4000)
