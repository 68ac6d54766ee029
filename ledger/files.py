"""Logs and attachments, kept in the database in chunks so that every door reads them the same way."""

import re
from dataclasses import dataclass
from typing import IO

from ledger.errors import Invalid, NotFound, TooLarge
from ledger.transaction import Tx

LOG = "log"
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
    await tx.run("DELETE FROM task_files WHERE task_id = :id AND name = :name", id=task_id, name=name)
    row = await tx.insert("task_files", task_id=task_id, name=name, size=size)
    stored = StoredFile(row["id"], task_id, name, size)
    for position in range(stored.chunks):
        await tx.run(
            "INSERT INTO task_file_chunks (file_id, position, data) VALUES (:id, :position, :data)",
            id=stored.id,
            position=position,
            data=source.read(CHUNK_BYTES),
        )
    return stored


async def of(tx: Tx, task_id: str) -> list[StoredFile]:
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
