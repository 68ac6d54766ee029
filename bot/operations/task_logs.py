"""A task's log or attachment as it may be shown, in a temporary file that the caller closes."""

import asyncio
import io
from typing import IO

from bot.operations import views
from ledger import file_transfers
from ledger.database import Ledger
from ledger.tasks import files
from ledger.tasks.records import Task
from taskbell_client.scrubbing import Scrubber


async def shown_copy(ledger: Ledger, task: Task, name: str) -> IO[bytes]:
    """Copy an attachment as it is, or the log or the patch with its secrets masked.

    While a task runs, only the log's end is kept.
    """
    if name not in files.MASKED:
        return await file_transfers.temporary_copy(ledger, task.task_id, name)
    if name == files.LOG and not await ledger.read(files.find, task.task_id, name):
        return await scrubbed(io.BytesIO((task.output_tail or "").encode()), ledger.rules().scrub)
    with await file_transfers.temporary_copy(ledger, task.task_id, name) as stored:
        return await scrubbed(stored, ledger.rules().scrub)


async def scrubbed(log: IO[bytes], scrub: Scrubber) -> IO[bytes]:
    """Return a copy of a log with its secrets masked, and close the original."""
    log.seek(0)
    blocks = views.readable(log, scrub)
    with file_transfers.filled() as copy:
        # A block at a time, so that a long log keeps no thread to itself.
        while (block := await asyncio.to_thread(next, blocks, None)) is not None:
            await file_transfers.write(copy, block.encode())
        return copy


def size_of(file: IO[bytes]) -> int:
    """Return a file's size, and rewind it."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    return size


async def keep_end(file: IO[bytes], limit: int) -> None:
    """Cut a file down to its last `limit` bytes."""

    def move_back(by: int) -> None:
        for start in range(0, limit, files.CHUNK_BYTES):
            file.seek(start + by)
            data = file.read(files.CHUNK_BYTES)
            file.seek(start)
            file.write(data)
        file.truncate(limit)

    if (excess := size_of(file) - limit) > 0:
        await asyncio.to_thread(move_back, excess)
