"""Add a ping's body to its run's log. A short log stays in the task's own row, which costs no more writes."""

import hashlib
from contextlib import suppress

from ledger.errors import TooLarge
from ledger.tasks import files
from ledger.tasks import records as tasks
from ledger.tasks.records import Task
from ledger.transaction import Tx

MAX_LOG_BYTES = files.CHUNK_BYTES
_IN_THE_ROW = 8000


async def append(tx: Tx, task: Task, text: str) -> Task:
    """Add scrubbed text. Past the log's limit its end is kept, and past the storage quota only what fits the row."""
    if not text.strip():
        return task
    text = text.removesuffix("\n") + "\n"
    tail = (task.output_tail or "") + text
    if len(tail) > _IN_THE_ROW:
        stored = await files.named(tx, task.task_id, files.LOG)
        whole = await files.contents(tx, stored) + text.encode() if stored else tail.encode()
        with suppress(TooLarge):
            await _store(tx, task, whole[-MAX_LOG_BYTES:])
    return await tasks.update(tx, task, output_tail=tail[-_IN_THE_ROW:])


async def _store(tx: Tx, task: Task, log: bytes) -> None:
    staged = await files.stage(tx, task.task_id, files.LOG, len(log), hashlib.sha256(log).hexdigest())
    await files.write_chunks(tx, staged, 0, [log])
    _, replaced = await files.publish(tx, staged, files.LOG)
    if replaced:
        await files.discard(tx, replaced)
