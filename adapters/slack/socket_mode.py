"""The Socket Mode connection. The SDK's own client hides its failures, and retries a wrong token for ever."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import aiohttp

from adapters.calls import CallGuard
from adapters.connection import Connection
from adapters.contract import Failure, SendError
from adapters.network import FreshConnector, proxy_for
from adapters.slack.errors import classify_for_app_token
from adapters.slack.render import Json
from adapters.slack.web import web_client

_PING_SECONDS = 10

Dispatch = Callable[[Json], Awaitable[None]]


class SocketMode:
    def __init__(self, app_token: str, api_url: str) -> None:
        self._token = app_token
        self._api_url = api_url
        self._guard = CallGuard(classify_for_app_token, app_token)

    async def new_url(self) -> str:
        """Ask for a socket URL. That is harmless: Slack shares out payloads only among the sockets that connect."""
        async with self._guard.not_posting(), web_client(self._token, self._api_url) as client:
            return str((await client.apps_connections_open(app_token=self._token))["url"])

    async def listen(self, connection: Connection, bot_name: str, dispatch: Dispatch) -> None:
        async with aiohttp.ClientSession(connector=FreshConnector()) as session:
            while True:
                try:
                    url = await self.new_url()
                    async with self._guard.not_posting():
                        socket = await session.ws_connect(
                            url,
                            proxy=proxy_for(url),
                            heartbeat=_PING_SECONDS,
                            timeout=aiohttp.ClientWSTimeout(ws_close=0.5),
                        )
                    async with socket:
                        connection.receiving(bot_name)
                        await _read_until_refresh(socket, connection, dispatch)
                except SendError as error:
                    await connection.lost(error)
                else:
                    await connection.pause()


async def _read_until_refresh(
    socket: aiohttp.ClientWebSocketResponse, connection: Connection, dispatch: Dispatch
) -> None:
    async def acknowledge_after_dispatch(envelope: Json) -> None:
        await dispatch(envelope)
        # Also what nobody listens for, or Slack would send it three more times. It does so if this fails.
        with suppress(aiohttp.ClientError, ConnectionError):
            await socket.send_json({"envelope_id": envelope["envelope_id"]})

    async for message in socket:
        frame = _as_json(message)
        if frame.get("reason") == "link_disabled":
            raise SendError(Failure.TRANSIENT, "Socket Mode is switched off in the Slack app's settings")
        if frame.get("type") == "disconnect":
            return
        if "envelope_id" in frame:
            connection.start(acknowledge_after_dispatch(frame), "read what Slack sent")
    raise SendError(Failure.TRANSIENT, "the connection to Slack was lost")


def _as_json(message: aiohttp.WSMessage) -> Json:
    with suppress(ValueError):
        if message.type is aiohttp.WSMsgType.TEXT and isinstance(frame := message.json(), dict):
            return frame
    return {}
