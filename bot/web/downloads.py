"""Hand out a task's files so that no browser renders them."""

import asyncio
from collections.abc import AsyncIterator
from typing import IO
from urllib.parse import quote

from fastapi import Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from bot.operations import task_logs
from ledger.database import Ledger
from ledger.tasks.records import Task

_PIECE_BYTES = 256 * 1024


async def download(ledger: Ledger, task: Task, name: str) -> Response:
    """Send a file from a copy, so that a slow download stays whole even if the file is replaced or pruned."""
    return Download(await task_logs.shown_copy(ledger, task, name), name)


class Download(StreamingResponse):
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file = file
        headers = {
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}",
            "Content-Length": str(task_logs.size_of(file)),
            "X-Content-Type-Options": "nosniff",
        }
        super().__init__(self._pieces(), media_type="application/octet-stream", headers=headers)

    async def _pieces(self) -> AsyncIterator[bytes]:
        while piece := await asyncio.to_thread(self._file.read, _PIECE_BYTES):
            yield piece

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._file:
            await super().__call__(scope, receive, send)
