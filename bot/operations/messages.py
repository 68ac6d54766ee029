"""Send a program's message to a chat, through the same outbox as a result."""

import asyncio
from itertools import count
from typing import IO, Any

from pydantic import Field

from bot.operations import speakers
from bot.operations.calls import Caller, Dated, Name
from bot.operations.speakers import Spoken
from ledger.database import Ledger
from ledger.delivery import notices, uploads
from ledger.delivery.notices import NoticeKind, NoticePayload
from ledger.errors import Invalid, TooLarge
from ledger.tasks.files import CHUNK_BYTES, MAX_FILES
from ledger.timing import MINUTE, spell_duration
from ledger.transaction import Tx
from taskbell_client.run import new_key

MAX_WAITING = 2000  # A script can send far faster than any chat takes them.


class Send(Spoken, Dated):
    text: str = Field("", description="Plain text, up to 256 KiB. What does not fit in a message comes as a file.")
    attachments: list[Name] = Field([], max_length=MAX_FILES, description="The `uploadId` of each file to send.")


async def send(tx: Tx, caller: Caller, body: Send, key: str | None) -> tuple[dict[str, Any], bool]:
    """Return the answer to the call, and whether the message is new."""
    key = key or new_key()
    if earlier := await notices.id_with_key(tx, caller.creator, key):
        return {"messageId": str(earlier)}, False
    size = speakers.stored_bytes("A message's text", body.text)
    text = tx.scrub(body.text).strip("\n").rstrip()
    if not (text or body.attachments):
        raise Invalid("A message needs some text or a file.")
    speaker = await speakers.speaker_of(tx, caller, body)
    if await notices.count_owed(tx, caller.creator, speaker.requester_session_key) >= MAX_WAITING:
        raise TooLarge(f"{MAX_WAITING:,} messages from {caller.description} already wait for that chat.")
    task, age = speaker.task_to_name, body.age_ms // MINUTE * MINUTE
    remark = f"Written {spell_duration(age)} ago" if age else ""
    payload = NoticePayload(task.title if task else "", task.task_id if task else "", remark=remark, text=text)
    await notices.enqueue(
        tx,
        NoticeKind.MESSAGE,
        payload,
        session_key=speaker.requester_session_key,
        requester=speaker.requested_by,
        origin=speaker.origin,
        task_id=task.task_id if task else None,
        sender=notices.Sender(caller.creator, key, size),
    )
    notice_id = await notices.id_with_key(tx, caller.creator, key)
    assert notice_id is not None
    await uploads.claim(tx, caller.creator, body.attachments, notice_id)
    obstacle = await speakers.obstacle(tx, caller, speaker, "the message")
    return {"messageId": str(notice_id), **({"obstacle": obstacle} if obstacle else {})}, True


async def store_upload(ledger: Ledger, caller: Caller, name: str, source: IO[bytes]) -> dict[str, Any]:
    """Store a file for a message, over many short commits."""
    size = source.seek(0, 2)
    source.seek(0)
    upload_id = await ledger.write(uploads.begin, caller.creator, name, size)
    for position in count():
        if not (data := await asyncio.to_thread(source.read, min(CHUNK_BYTES, size - source.tell()))):
            break
        await ledger.write(uploads.write_chunk, upload_id, position, data)
    await ledger.write(uploads.complete, upload_id)
    return {"uploadId": upload_id, "name": name, "size": size}
