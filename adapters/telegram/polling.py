"""Long polling that confirms an update only after it was handled, so that a crash loses no command."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from telegram import Bot, Update

from adapters.calls import CONNECT_SECONDS, CallGuard
from adapters.connection import Connection
from adapters.contract import SendError

_POLL_SECONDS = 10
_BATCH = 100
_BUSY_POLL_SECONDS = 0.3
_REPEAT_SECONDS = 0.55  # Telegram gives only one update to a poll that repeats an offset within half a second.
_BLOCKING_SECONDS = 5


@dataclass(frozen=True)
class _Handling:
    task: asyncio.Task[None]
    started: float = field(default_factory=time.monotonic)


async def poll(
    bot: Bot, connection: Connection, guard: CallGuard, handle: Callable[[Update], Coroutine[Any, Any, None]]
) -> None:
    unconfirmed: dict[int, _Handling] = {}
    offset: int | None = None
    while True:
        # The first poll returns at once, so that the account is soon known to be connected.
        asked, hold = time.monotonic(), _POLL_SECONDS if connection.is_receiving else 0
        try:
            async with guard.not_posting():
                updates = await bot.get_updates(
                    offset,
                    limit=_BATCH,
                    timeout=hold,
                    read_timeout=CONNECT_SECONDS,  # On top of `timeout`.
                    allowed_updates=[Update.MESSAGE, Update.CALLBACK_QUERY],  # Telegram keeps any earlier list.
                )
        except SendError as error:
            await connection.lost(error)
            continue
        connection.receiving(f"@{bot.username}")
        for update in updates:
            if update.update_id not in unconfirmed:
                unconfirmed[update.update_id] = _Handling(connection.start(handle(update)))
        if unconfirmed:
            # Telegram answers at once while anything is unconfirmed, so these waits also pace the loop.
            await asyncio.wait([handling.task for handling in unconfirmed.values()], timeout=_BUSY_POLL_SECONDS)
            if offset is not None and offset in unconfirmed:
                await asyncio.wait([unconfirmed[offset].task], timeout=_REPEAT_SECONDS - _BUSY_POLL_SECONDS)
            offset = _first_to_keep(unconfirmed, batch_is_full=len(updates) >= _BATCH)
            unconfirmed = {number: handling for number, handling in unconfirmed.items() if number >= offset}
        elif hold:
            await asyncio.sleep(asked + _BUSY_POLL_SECONDS - time.monotonic())  # In case the server holds no poll open.


def _first_to_keep(unconfirmed: dict[int, _Handling], *, batch_is_full: bool) -> int:
    """Choose the next offset. A full batch hides later updates, so then a stuck command is skipped."""
    stuck_before = time.monotonic() - _BLOCKING_SECONDS
    unfinished = (
        number
        for number, handling in unconfirmed.items()
        if not handling.task.done() and not (batch_is_full and handling.started < stuck_before)
    )
    return min(unfinished, default=max(unconfirmed) + 1)
