"""The HTTP connections of python-telegram-bot."""

import asyncio
from collections.abc import AsyncIterator, Iterable

import httpx
from telegram.request import HTTPXRequest

from adapters.calls import CALL_SECONDS, CONNECT_SECONDS
from adapters.tls import tls_context


def new_request() -> HTTPXRequest:
    return HTTPXRequest(
        connect_timeout=CONNECT_SECONDS,
        read_timeout=CALL_SECONDS,
        write_timeout=CALL_SECONDS,
        httpx_kwargs={
            # A kept connection that died unnoticed would look like a lost answer, which Telegram cannot settle.
            "limits": httpx.Limits(max_connections=None, max_keepalive_connections=0),
            "verify": tls_context(),
            "event_hooks": {"request": [_read_files_in_a_thread]},
        },
    )


async def _read_files_in_a_thread(request: httpx.Request) -> None:
    """Read an upload's file in a thread. httpx would read it on the event loop."""
    is_upload = request.headers.get("Content-Type", "").startswith("multipart/")
    if is_upload and isinstance(request.stream, httpx.SyncByteStream):
        request.stream = _ThreadedStream(request.stream)


class _ThreadedStream(httpx.AsyncByteStream):
    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces = pieces

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pieces = iter(self._pieces)
        while (piece := await asyncio.to_thread(next, pieces, None)) is not None:
            yield piece
