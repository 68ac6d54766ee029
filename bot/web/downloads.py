"""Hand out a task's files so that no browser renders them."""

import asyncio
from urllib.parse import quote

from fastapi import Response

from bot import views
from ledger import files
from ledger.database import Ledger
from ledger.tasks import Task


async def download(ledger: Ledger, task: Task, name: str) -> Response:
    if name == files.LOG:
        data = await scrubbed_log(ledger, await ledger.read(views.stored_log, task))
    else:
        data = await ledger.read(files.contents, await ledger.read(files.require, task.task_id, name))
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}",
        "X-Content-Type-Options": "nosniff",
    }
    return Response(data, media_type="application/octet-stream", headers=headers)


async def scrubbed_log(ledger: Ledger, log: bytes) -> bytes:
    return await asyncio.to_thread(lambda: b"".join(map(str.encode, views.readable(log, ledger.rules().scrub))))
