"""Send the patch of an agent's task to the one who asked for it, and to nobody else."""

import asyncio
import secrets

from adapters.contract import Adapter, Inbound, Reply, SendError, Upload
from bot.chat.commands.request import say
from bot.operations import task_logs
from ledger.database import Ledger
from ledger.tasks import files
from ledger.tasks.records import Task

_SEND_SECONDS = 120


async def answer(ledger: Ledger, adapter: Adapter, inbound: Inbound, task: Task) -> Reply:
    if not await ledger.read(files.find, task.task_id, files.PATCH):
        return say(
            f"{task.title} has no patch. An agent's task gets one when it ends with changes in a git repository."
        )
    dm = inbound.place if inbound.place.is_direct else inbound.sender
    instead = f"taskbell tasks log {task.task_id} --file {files.PATCH}"
    with await task_logs.shown_copy(ledger, task, files.PATCH) as patch:
        if task_logs.size_of(patch) > adapter.limits.upload_bytes:
            return say(f"The patch is too large for this chat. Get it with: {instead}")
        upload = Upload(f"{task.task_id}.patch", patch, f"The patch of {task.title} ({task.task_id})")
        try:
            async with asyncio.timeout(_SEND_SECONDS):
                await adapter.upload(dm, upload, secrets.token_hex(10))
        except (SendError, TimeoutError) as error:
            return say(
                f"The patch could not be sent to you in private ({str(error) or 'timed out'}). "
                f"Open a DM with the bot and ask there, or run: {instead}"
            )
    return say(
        "The patch is sent, with its secrets masked." if inbound.place.is_direct else "The patch is in your DMs."
    )
