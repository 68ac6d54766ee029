"""Move files into and out of the ledger a few chunks at a time, holding up neither the event loop nor other writers."""

import asyncio
import hashlib
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import count
from typing import IO
from weakref import WeakKeyDictionary

from ledger.database import Ledger
from ledger.delivery import results, uploads
from ledger.errors import LedgerError, Unavailable
from ledger.tasks import files
from ledger.tasks.files import CHUNK_BYTES, CHUNKS_PER_COMMIT, StoredFile

# Uploads take turns, or their writes would share one long commit.
_turns: WeakKeyDictionary[Ledger, asyncio.Lock] = WeakKeyDictionary()


async def store(ledger: Ledger, task_id: str, name: str, source: IO[bytes]) -> StoredFile:
    """Store a file in place of any of that name. It appears whole or not at all. A repeat writes nothing."""
    size = source.seek(0, 2)
    await ledger.read(files.check_limits, task_id, name, size)
    digest = await asyncio.to_thread(_digest, source, size)
    earlier = await ledger.read(files.named, task_id, name)
    if earlier and earlier.size == size and await _stored_digest(ledger, earlier) == digest:
        return earlier
    staged = await ledger.write(files.stage, task_id, name, size, digest)
    try:
        for first in range(0, staged.chunks, CHUNKS_PER_COMMIT):
            async with _turns.setdefault(ledger, asyncio.Lock()):
                chunks = await asyncio.to_thread(_read, source, first, size)
                await ledger.write(files.write_chunks, staged, first, chunks)
                chunks.clear()  # Or each upload that waits for its turn would keep these.
                if first:
                    await ledger.checkpoint(truncate=False)  # Also lets another process take the write lock.
        stored, replaced = await ledger.write(results.publish_file, staged, name)
    except Exception:
        await _discard(ledger, staged)
        raise
    if replaced:
        await _discard(ledger, replaced)
    return stored


async def clear_abandoned(ledger: Ledger) -> None:
    """Remove what a crash left of files that were being stored or replaced."""
    for hidden in await ledger.write(files.take_abandoned):
        await _discard(ledger, hidden)


@asynccontextmanager
async def opened(ledger: Ledger, task_id: str, name: str) -> AsyncIterator[IO[bytes]]:
    """Open a `temporary_copy`, and close it afterwards."""
    with await temporary_copy(ledger, task_id, name) as copy:
        yield copy


@asynccontextmanager
async def opened_upload(ledger: Ledger, upload_id: str) -> AsyncIterator[IO[bytes]]:
    """As `opened`, for a message's file."""
    with temporary_file() as copy:
        for position in count():
            if not (data := await ledger.read(uploads.chunk, upload_id, position)):
                break
            await write(copy, data)
        yield copy


async def temporary_copy(ledger: Ledger, task_id: str, name: str) -> IO[bytes]:
    """Copy a log or an attachment to a file that the caller closes. Raise `NotFound` if there is none."""
    while True:
        file = await ledger.read(files.require, task_id, name)
        try:
            with filled() as copy:
                for position in range(file.chunks):
                    await write(copy, await ledger.read(files.chunk, file, position))
                return copy
        except files.Changed:
            if await ledger.read(files.find, task_id, name) == file:
                raise  # It was not replaced, so a part of it is missing.


def temporary_file() -> IO[bytes]:
    """Open a file with no name, so that a crash leaves nothing behind."""
    with temporary_space():
        return tempfile.TemporaryFile()


@contextmanager
def filled() -> Iterator[IO[bytes]]:
    """Open a temporary file to write. It is then left open at its start, or closed if the writing fails."""
    file = temporary_file()
    try:
        yield file
        file.seek(0)
    except BaseException:
        with suppress(OSError):
            file.close()
        raise


async def write(target: IO[bytes], data: bytes) -> None:
    with temporary_space():
        await asyncio.to_thread(target.write, data)
        target.flush()


@contextmanager
def temporary_space() -> Iterator[None]:
    """Report a full disk, or too many open files, as trouble that may pass."""
    try:
        yield
    except OSError as error:
        raise Unavailable(f"A temporary file cannot be written: {error.strerror}.") from error


async def _discard(ledger: Ledger, hidden: StoredFile) -> None:
    with suppress(LedgerError):  # The sweep removes what is left.
        while await ledger.write(files.discard, hidden):
            pass


async def _stored_digest(ledger: Ledger, file: StoredFile) -> str:
    if file.digest:
        return file.digest
    digest = hashlib.sha256()
    for position in range(file.chunks):
        await asyncio.to_thread(digest.update, await ledger.read(files.chunk, file, position))
    return digest.hexdigest()


def _digest(source: IO[bytes], size: int) -> str:
    digest = hashlib.sha256()
    source.seek(0)
    for start in range(0, size, CHUNK_BYTES):
        digest.update(source.read(min(CHUNK_BYTES, size - start)))
    return digest.hexdigest()


def _read(source: IO[bytes], first: int, size: int) -> list[bytes]:
    """Read the chunks of one commit. What a file has gained since it was measured is left out."""
    starts = range(source.seek(first * CHUNK_BYTES), size, CHUNK_BYTES)[:CHUNKS_PER_COMMIT]
    chunks = [source.read(min(CHUNK_BYTES, size - start)) for start in starts]
    if starts[0] + sum(map(len, chunks)) < min(starts[-1] + CHUNK_BYTES, size):
        raise files.Changed("The file got shorter while it was being stored. Send it again.")
    return chunks
