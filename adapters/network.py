"""The aiohttp connections of Slack and Discord, set up so that a failure tells whether the request left."""

import asyncio
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.connector import Connection

from adapters.attempts import CONNECT_SECONDS
from adapters.contract import Failure, SendError

_NEVER_LEFT = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.InvalidURL,
)


class FreshConnector(aiohttp.TCPConnector):
    """Connects anew for each request: a kept connection that died unnoticed would look like a lost answer."""

    def __init__(self) -> None:
        super().__init__(force_close=True, limit=0)

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        # Set here because discord.py takes a connector, but no timeout.
        async with asyncio.timeout(CONNECT_SECONDS):
            return await super().connect(*args, **kwargs)


def proxy_for(url: str) -> str | None:
    """The environment's proxy. Slack's SDK disregards NO_PROXY, and discord.py reads none of the variables."""
    parts = urlsplit(url)
    return None if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme.replace("ws", "http"))


def network_error(platform: str, error: Exception) -> SendError:
    """Only the error's type is told, because its text may quote a URL that is a secret."""
    if isinstance(error, _NEVER_LEFT):
        return SendError(Failure.TRANSIENT, f"cannot reach {platform} ({type(error).__name__})")
    return SendError(Failure.UNKNOWN, f"no answer from {platform} ({type(error).__name__})")


def seconds_to_wait(retry_after: object) -> float:
    try:
        return float(str(retry_after))
    except ValueError:
        return 1
