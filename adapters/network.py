"""The aiohttp connections of Slack and Discord, set up so that a failure tells whether the request left."""

import asyncio
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from aiohttp.connector import Connection

from adapters.calls import CONNECT_SECONDS
from adapters.contract import Failure, SendError, Upload
from adapters.tls import tls_context, why_unreachable

_PIECE_BYTES = 256 * 1024
_NEVER_LEFT = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.InvalidURL,
)


class FreshConnector(aiohttp.TCPConnector):
    """Opens a new connection for each request: a kept one that died unnoticed would look like a lost answer."""

    def __init__(self) -> None:
        super().__init__(force_close=True, limit=0, ssl=tls_context())

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        # Set here because discord.py takes a connector, but no timeout.
        async with asyncio.timeout(CONNECT_SECONDS):
            return await super().connect(*args, **kwargs)


class UploadBody(aiohttp.Payload):
    """Streams an upload's file, and leaves it open. aiohttp's own class for files would close it."""

    def __init__(self, upload: Upload) -> None:
        super().__init__(upload, content_type="application/octet-stream")
        self._upload = upload
        self._size = upload.size

    async def write(self, writer: AbstractStreamWriter) -> None:
        file = self._upload.rewound()
        while piece := await asyncio.to_thread(file.read, _PIECE_BYTES):
            await writer.write(piece)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise TypeError("An upload is not text.")


def proxy_for(url: str) -> str | None:
    """Find the environment's proxy. Slack's SDK disregards NO_PROXY, and discord.py reads none of the variables."""
    parts = urlsplit(url)
    return None if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme.replace("ws", "http"))


def network_error(platform: str, error: Exception) -> SendError:
    """Classify a network error. Only its type is shown, because its text may quote a URL that is a secret."""
    if isinstance(error, _NEVER_LEFT):
        return SendError(Failure.TRANSIENT, f"cannot reach {platform} ({why_unreachable(error)})")
    return SendError(Failure.UNKNOWN, f"no answer from {platform} ({type(error).__name__})")


def seconds_to_wait(retry_after: object) -> float:
    try:
        return float(str(retry_after))
    except ValueError:
        return 1
