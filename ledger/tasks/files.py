"""Logs and attachments, kept in the database in chunks. `file_transfers` moves them in and out."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ledger.errors import Invalid, NotFound, TooLarge, Unavailable
from ledger.people import quotas
from ledger.store.base import Row
from ledger.tasks import records as tasks
from ledger.timing import MINUTE
from ledger.transaction import Tx
from taskbell_client.file_names import LOG as LOG
from taskbell_client.file_names import MAX_FILE_BYTES as MAX_FILE_BYTES
from taskbell_client.file_names import MAX_FILES as MAX_FILES
from taskbell_client.file_names import PATCH as PATCH
from taskbell_client.file_names import PIPED as PIPED

MASKED = (LOG, PATCH)  # Texts that are fetched on request. Any other file is an attachment.
CHUNK_BYTES = 1024 * 1024
CHUNKS_PER_COMMIT = 4
ABANDONED_AFTER = 5 * MINUTE


@dataclass(frozen=True)
class StoredFile:
    id: int
    task_id: str
    name: str
    size: int
    digest: str | None = None  # SHA-256. Files from before it was recorded have none.

    @property
    def chunks(self) -> int:
        return -(-self.size // CHUNK_BYTES)


class Changed(Unavailable):
    """The file was replaced or removed between two of its chunks."""


def _from_row(row: Row) -> StoredFile:
    return StoredFile(row["id"], row["task_id"], row["name"], row["size"], row["digest"])


def check_name(name: str) -> None:
    if not re.fullmatch(r"[^/\\]{1,200}", name) or not name.isprintable() or not name.strip(". "):
        raise Invalid("A file name is 1 to 200 printable characters, with no slash.")


async def check_limits(tx: Tx, task_id: str, name: str, size: int) -> None:
    """Refuse a file that the task cannot take. Piped output has no limits."""
    if name == PIPED:
        return
    check_name(name)
    if size > MAX_FILE_BYTES:
        raise TooLarge("A file is limited to 50 MiB.")
    if name not in MASKED and len([file for file in await attachments(tx, task_id) if file.name != name]) >= MAX_FILES:
        raise TooLarge(f"A task takes {MAX_FILES} attachments at most.")


async def stage(tx: Tx, task_id: str, name: str, size: int, digest: str) -> StoredFile:
    """Begin a file. It stays hidden, under a name of its own, until `publish`."""
    task, earlier = await tasks.get(tx, task_id), await named(tx, task_id, name)
    await check_limits(tx, task_id, name, size)
    await quotas.require_room_for_file(tx, task.created_by, size - earlier.size if earlier else size)
    hidden = {"name": _hidden_name(), "hidden_at": tx.now}
    return _from_row(await tx.insert("task_files", task_id=task_id, size=size, digest=digest, **hidden))


async def write_chunks(tx: Tx, staged: StoredFile, first: int, chunks: Sequence[bytes]) -> None:
    await _update_staged(tx, staged, hidden_at=tx.now)
    for position, data in enumerate(chunks, first):
        await tx.add("task_file_chunks", file_id=staged.id, position=position, data=data)


async def publish(tx: Tx, staged: StoredFile, name: str) -> tuple[StoredFile, StoredFile | None]:
    """Give a staged file its name. Also return the file that had the name, now hidden and ready for `discard`."""
    await check_limits(tx, staged.task_id, name, staged.size)
    if earlier := await named(tx, staged.task_id, name):
        earlier = replace(earlier, name=_hidden_name())
        await tx.update("task_files", {"id": earlier.id}, name=earlier.name, hidden_at=tx.now)
    return await _update_staged(tx, staged, name=name, hidden_at=None), earlier


async def put_piped(tx: Tx, task_id: str, data: bytes) -> None:
    """Store a step's output that is short enough to be in memory, as part of the caller's write."""
    staged = await stage(tx, task_id, PIPED, len(data), hashlib.sha256(data).hexdigest())
    await write_chunks(tx, staged, 0, [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)])
    await publish(tx, staged, PIPED)


async def discard(tx: Tx, hidden: StoredFile) -> bool:
    """Remove a few chunks of a hidden file, or with its last ones the file. Returns whether more is left."""
    if not await tx.value("SELECT 1 FROM task_files WHERE id = :id AND name = :name", id=hidden.id, name=hidden.name):
        return False
    some = f"SELECT position FROM task_file_chunks WHERE file_id = :id LIMIT {CHUNKS_PER_COMMIT}"
    gone = await tx.rows(
        f"DELETE FROM task_file_chunks WHERE file_id = :id AND position IN ({some}) RETURNING 1", id=hidden.id
    )
    if len(gone) < CHUNKS_PER_COMMIT:
        await tx.run("DELETE FROM task_files WHERE id = :id", id=hidden.id)
    return len(gone) == CHUNKS_PER_COMMIT


async def shrink(tx: Tx, task_ids: list[str]) -> bool:
    """Remove a few chunks of these tasks' largest file. Return False instead if one write can free them all."""
    rows = await tx.rows("SELECT * FROM task_files WHERE task_id IN :ids ORDER BY size DESC, id", ids=task_ids)
    if sum(row["size"] for row in rows) <= CHUNKS_PER_COMMIT * CHUNK_BYTES:
        return False
    largest = replace(_from_row(rows[0]), name=_hidden_name())
    await tx.update("task_files", {"id": largest.id}, name=largest.name, hidden_at=tx.now)
    await discard(tx, largest)
    return True


async def abandon_all_but_log(tx: Tx, task_id: str) -> None:
    """Hide a task's attachments and piped output. The next sweep removes them, a few chunks at a time."""
    await tx.run(
        "UPDATE task_files SET name = :prefix || id, hidden_at = 0 WHERE task_id = :id AND name <> :log",
        prefix=_hidden_name(),
        id=task_id,
        log=LOG,
    )


async def take_abandoned(tx: Tx) -> list[StoredFile]:
    """Claim the hidden files that a crash left. Each is renamed, so that a writer that only froze cannot publish it."""
    rows = await tx.rows(
        "UPDATE task_files SET name = :prefix || id WHERE hidden_at < :before RETURNING *",
        prefix=_hidden_name(),
        before=tx.now - ABANDONED_AFTER,
    )
    return [_from_row(row) for row in rows]


def _hidden_name() -> str:
    return f"/{secrets.token_hex(8)}"


async def _update_staged(tx: Tx, staged: StoredFile, **values: object) -> StoredFile:
    # By name too, because SQLite gives the id of a deleted row to a later one.
    if row := await tx.update("task_files", {"id": staged.id, "name": staged.name}, **values):
        return _from_row(row)
    raise Changed("The file was cleared away before all of it was stored. Send it again.")


async def chunk(tx: Tx, file: StoredFile, position: int) -> bytes:
    if position >= file.chunks:
        return b""
    data: bytes | None = await tx.value(
        """SELECT data FROM task_files JOIN task_file_chunks ON file_id = id
           WHERE id = :id AND task_id = :task_id AND coalesce(digest, '') = :digest AND position = :position""",
        id=file.id,
        task_id=file.task_id,
        digest=file.digest or "",
        position=position,
    )
    if data is None:
        raise Changed(f"The file {file.name!r} of task {file.task_id} changed while it was being read. Ask again.")
    return data


async def contents(tx: Tx, file: StoredFile) -> bytes:
    """Read the whole of a file that is known to be small."""
    return b"".join([await chunk(tx, file, position) for position in range(file.chunks)])


async def named(tx: Tx, task_id: str, name: str) -> StoredFile | None:
    """Find a file by name. Unlike `find`, this also finds piped output."""
    row = await tx.row("SELECT * FROM task_files WHERE task_id = :id AND name = :name", id=task_id, name=name)
    return _from_row(row) if row else None


async def piped(tx: Tx, task_id: str) -> StoredFile | None:
    return await named(tx, task_id, PIPED)


async def of(tx: Tx, task_id: str) -> list[StoredFile]:
    """Return the task's files that may be shown."""
    rows = await tx.rows("SELECT * FROM task_files WHERE task_id = :id ORDER BY id", id=task_id)
    return [_from_row(row) for row in rows if not row["name"].startswith("/")]


async def attachments(tx: Tx, task_id: str) -> list[StoredFile]:
    return [file for file in await of(tx, task_id) if file.name not in MASKED]


async def find(tx: Tx, task_id: str, name: str) -> StoredFile | None:
    return next((file for file in await of(tx, task_id) if file.name == name), None)


async def require(tx: Tx, task_id: str, name: str) -> StoredFile:
    if file := await find(tx, task_id, name):
        return file
    raise NotFound(f"Task {task_id} has no file {name!r}.")
