"""Send a task's log to the one who asked for it, and to nobody else."""

import asyncio
import io
import secrets

from adapters.contract import Adapter, Card, Inbound, Reply, SendError, Upload
from bot import views
from bot.chat.requests import say
from ledger.database import Ledger
from ledger.tasks import Task
from ledger.text import clip_start, last_lines

_LINES = 30
_WIDTH = 2000
_SEND_SECONDS = 120


async def answer(ledger: Ledger, adapter: Adapter, inbound: Inbound, task: Task) -> Reply:
    stored = await ledger.read(views.stored_log, task)
    log = await asyncio.to_thread(lambda: "".join(views.readable(stored, ledger.rules().scrub)).strip("\n"))
    if not log:
        return say(f"{task.title} ({task.task_id}) has no log{' yet' if task.status.is_active else ''}.")
    is_long = len(log) > _WIDTH or log.count("\n") >= _LINES
    shown = clip_start(last_lines(log[-2 * _WIDTH :], _LINES) if is_long else log, _WIDTH)
    footer = "The latest output. The task is still running." if task.status.is_active else ""
    card = Card(f"Log of {task.title}", task.task_id, "last lines" if is_long else "", output=shown, footer=footer)
    dm = inbound.place if inbound.place.is_direct else inbound.sender
    try:
        async with asyncio.timeout(_SEND_SECONDS):
            if not inbound.place.is_direct:
                await adapter.send(dm, card, secrets.token_hex(10))
            if is_long:
                await adapter.upload(dm, _log_file(task, log, adapter.limits.upload_bytes), secrets.token_hex(10))
    except (SendError, TimeoutError) as error:
        return say(
            f"The log could not be sent to you in private ({str(error) or 'timed out'}). "
            f"Open a DM with the bot and ask there, or run: taskbell tasks log {task.task_id}"
        )
    return Reply(card) if inbound.place.is_direct else say(f"The log of {task.task_id} is in your DMs.")


def _log_file(task: Task, log: str, limit: int) -> Upload:
    data = f"{log}\n".encode()
    what = "The log" if len(data) <= limit else "The end of the log"
    return Upload(f"{task.task_id}.log", io.BytesIO(data[-limit:]), f"{what} of {task.title} ({task.task_id})")
