"""Logs and attachments, kept in the database in chunks so that every door reads them the same way."""

import re
from dataclasses import dataclass
from typing import IO

from ledger.errors import Invalid, NotFound, TooLarge
from ledger.transaction import Tx

LOG = "log"
# What a flow step printed for later steps. No name from outside can have a slash, so it is never shown.
PIPED = "/stdout"
MAX_FILE_BYTES = 50 * 1024 * 1024
MAX_FILES = 50
CHUNK_BYTES = 1024 * 1024


@dataclass(frozen=True)
class StoredFile:
    id: int
    task_id: str
    name: str
    size: int

    @property
    def chunks(self) -> int:
        return -(-self.size // CHUNK_BYTES)


def check_name(name: str) -> None:
    if not re.fullmatch(r"[^/\\]{1,200}", name) or not name.isprintable() or not name.strip(". "):
        raise Invalid("A file name is 1 to 200 printable characters, with no slash.")


async def put(tx: Tx, task_id: str, name: str, source: IO[bytes]) -> StoredFile:
    """Store a file, in place of any of that name."""
    check_name(name)
    if name != LOG and len([file for file in await attachments(tx, task_id) if file.name != name]) >= MAX_FILES:
        raise TooLarge(f"A task takes {MAX_FILES} attachments at most.")
    size = source.seek(0, 2)
    if size > MAX_FILE_BYTES:
        raise TooLarge("A file is limited to 50 MiB.")
    source.seek(0)
    stored = await make_room(tx, task_id, name, size)
    await add_chunks(tx, stored, range(stored.chunks), source)
    return stored


async def make_room(tx: Tx, task_id: str, name: str, size: int) -> StoredFile:
    await tx.run("DELETE FROM task_files WHERE task_id = :id AND name = :name", id=task_id, name=name)
    row = await tx.insert("task_files", task_id=task_id, name=name, size=size)
    return StoredFile(row["id"], task_id, name, size)


async def add_chunks(tx: Tx, stored: StoredFile, positions: range, source: IO[bytes]) -> None:
    for position in positions:
        await tx.run(
            "INSERT INTO task_file_chunks (file_id, position, data) VALUES (:id, :position, :data)",
            id=stored.id,
            position=position,
            data=source.read(min(CHUNK_BYTES, stored.size - position * CHUNK_BYTES)),
        )


async def of(tx: Tx, task_id: str) -> list[StoredFile]:
    """The files that may be shown."""
    return [file for file in await _all_of(tx, task_id) if file.name != PIPED]


async def piped(tx: Tx, task_id: str) -> StoredFile | None:
    return next((file for file in await _all_of(tx, task_id) if file.name == PIPED), None)


async def chunk(tx: Tx, file: StoredFile, position: int) -> bytes:
    data: bytes | None = await tx.value(
        "SELECT data FROM task_file_chunks WHERE file_id = :id AND position = :position", id=file.id, position=position
    )
    return data or b""


async def _all_of(tx: Tx, task_id: str) -> list[StoredFile]:
    rows = await tx.rows("SELECT * FROM task_files WHERE task_id = :id ORDER BY id", id=task_id)
    return [StoredFile(row["id"], task_id, row["name"], row["size"]) for row in rows]


async def attachments(tx: Tx, task_id: str) -> list[StoredFile]:
    return [file for file in await of(tx, task_id) if file.name != LOG]


async def find(tx: Tx, task_id: str, name: str) -> StoredFile | None:
    return next((file for file in await of(tx, task_id) if file.name == name), None)


async def require(tx: Tx, task_id: str, name: str) -> StoredFile:
    if file := await find(tx, task_id, name):
        return file
    raise NotFound(f"Task {task_id} has no file {name!r}.")


async def contents(tx: Tx, file: StoredFile) -> bytes:
    return b"".join(
        await tx.column("SELECT data FROM task_file_chunks WHERE file_id = :id ORDER BY position", id=file.id)
    )
