"""Receive a request's body as a file."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import IO

from fastapi import Request

from bot.web.guard import body_of
from ledger import file_transfers
from ledger.tasks import files

_UPLOAD_SECONDS = 60


@asynccontextmanager
async def received(request: Request, limit: int = files.MAX_FILE_BYTES) -> AsyncIterator[IO[bytes]]:
    """Write the body to a temporary file, which is closed on leaving."""
    with file_transfers.temporary_file() as data:
        async for piece in body_of(request, limit, "A file is limited to 50 MiB.", _UPLOAD_SECONDS):
            await file_transfers.write(data, piece)
        yield data
