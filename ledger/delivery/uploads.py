"""The files of messages. Each is stored before its message, which then claims it."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from ledger.errors import NotFound, TooLarge
from ledger.people import quotas
from ledger.tasks import files
from ledger.timing import HOUR
from ledger.transaction import Tx

_UNCLAIMED_FOR = HOUR
_ROW_BYTES = 128


@dataclass(frozen=True)
class StoredUpload:
    upload_id: str
    name: str


async def begin(tx: Tx, creator: str, name: str, size: int) -> str:
    """Make an empty upload, and return its id."""
    files.check_name(name)
    if size > files.MAX_FILE_BYTES:
        raise TooLarge("A file is limited to 50 MiB.")
    await quotas.require_room_for_file(tx, creator, size)
    upload_id = secrets.token_hex(12)
    sizes = {"size": size, "stored_bytes": size + _ROW_BYTES}
    await tx.insert("uploads", upload_id=upload_id, name=tx.scrub(name), created_by=creator, created_at=tx.now, **sizes)
    return upload_id


async def write_chunk(tx: Tx, upload_id: str, position: int, data: bytes) -> None:
    await tx.add("upload_chunks", upload_id=upload_id, position=position, data=data)


async def complete(tx: Tx, upload_id: str) -> None:
    await tx.update("uploads", {"upload_id": upload_id}, complete=True)


async def claim(tx: Tx, creator: str, upload_ids: Sequence[str], notice_id: int) -> None:
    """Give uploads to a notice, in this order. Each serves one."""
    for place, upload_id in enumerate(upload_ids):
        if not await tx.value(
            """UPDATE uploads SET notice_id = :notice, created_at = :at
               WHERE upload_id = :id AND created_by = :creator AND complete AND notice_id IS NULL RETURNING 1""",
            id=upload_id,
            creator=creator,
            notice=notice_id,
            at=tx.now + place,
        ):
            raise NotFound(f"There is no upload {tx.scrub(upload_id)}. Each can be sent once, within an hour.")


async def of_notice(tx: Tx, notice_id: int) -> list[StoredUpload]:
    rows = await tx.rows("SELECT upload_id, name FROM uploads WHERE notice_id = :id ORDER BY created_at", id=notice_id)
    return [StoredUpload(*row) for row in rows]


async def chunk(tx: Tx, upload_id: str, position: int) -> bytes:
    """Read one chunk. Past the last, it is empty."""
    if not await tx.value("SELECT 1 FROM uploads WHERE upload_id = :id AND complete", id=upload_id):
        raise NotFound("The file is no longer in the ledger.")
    stored = "SELECT data FROM upload_chunks WHERE upload_id = :id AND position = :position"
    return await tx.value(stored, id=upload_id, position=position) or b""


async def prune_some(tx: Tx) -> bool:
    """Remove a few chunks of an upload that no notice has, or else the upload. Return whether there was one."""
    upload_id = await tx.value(
        "SELECT upload_id FROM uploads WHERE notice_id IS NULL AND created_at < :before LIMIT 1",
        before=tx.now - _UNCLAIMED_FOR,
    )
    if upload_id is None:
        return False
    await tx.update("uploads", {"upload_id": upload_id}, complete=False)
    some = f"SELECT position FROM upload_chunks WHERE upload_id = :id LIMIT {files.CHUNKS_PER_COMMIT}"
    gone = await tx.rows(
        f"DELETE FROM upload_chunks WHERE upload_id = :id AND position IN ({some}) RETURNING 1", id=upload_id
    )
    if len(gone) < files.CHUNKS_PER_COMMIT:
        await tx.run("DELETE FROM uploads WHERE upload_id = :id", id=upload_id)
    return True
