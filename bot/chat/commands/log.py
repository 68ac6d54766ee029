"""Send a task's log to the one who asked for it, and to nobody else."""

import asyncio
import secrets
from typing import IO

from adapters.contract import Adapter, Card, Inbound, Reply, SendError, Upload
from bot.chat.commands.request import say
from bot.operations import task_logs
from ledger.database import Ledger
from ledger.tasks import files
from ledger.tasks.records import Task
from taskbell_client.text import clip_start, last_lines

_LINES = 30
_WIDTH = 2000
_END_BYTES = 8 * _WIDTH
_SEND_SECONDS = 120


async def answer(ledger: Ledger, adapter: Adapter, inbound: Inbound, task: Task) -> Reply:
    with await task_logs.shown_copy(ledger, task, files.LOG) as log:
        return await _send(adapter, inbound, task, log)


async def _send(adapter: Adapter, inbound: Inbound, task: Task, log: IO[bytes]) -> Reply:
    start = log.seek(max(0, task_logs.size_of(log) - _END_BYTES))
    end = log.read().decode(errors="ignore").strip("\n")
    if not (start or end):
        return say(f"{task.title} ({task.task_id}) has no log{' yet' if task.status.is_active else ''}.")
    is_long = start > 0 or len(end) > _WIDTH or end.count("\n") >= _LINES
    shown = clip_start(last_lines(end[-2 * _WIDTH :], _LINES) if is_long else end, _WIDTH)
    footer = "The latest output. The task is still running." if task.status.is_active else ""
    card = Card(f"Log of {task.title}", task.task_id, "last lines" if is_long else "", output=shown, footer=footer)
    dm = inbound.place if inbound.place.is_direct else inbound.sender
    try:
        async with asyncio.timeout(_SEND_SECONDS):
            if not inbound.place.is_direct:
                await adapter.send(dm, card, secrets.token_hex(10))
            if is_long:
                upload = await _log_file(task, log, adapter.limits.upload_bytes)
                await adapter.upload(dm, upload, secrets.token_hex(10))
    except (SendError, TimeoutError) as error:
        return say(
            f"The log could not be sent to you in private ({str(error) or 'timed out'}). "
            f"Open a DM with the bot and ask there, or run: taskbell tasks log {task.task_id}"
        )
    return Reply(card) if inbound.place.is_direct else say(f"The log of {task.task_id} is in your DMs.")


async def _log_file(task: Task, log: IO[bytes], limit: int) -> Upload:
    what = "The log" if task_logs.size_of(log) <= limit else "The end of the log"
    await task_logs.keep_end(log, limit)
    return Upload(f"{task.task_id}.log", log, f"{what} of {task.title} ({task.task_id})")
