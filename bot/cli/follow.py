"""Follow the ledger as it changes."""

import asyncio
import os
import shutil
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import TypeVar

from bot.cli.common import warn
from ledger.database import Ledger
from ledger.errors import Unavailable
from ledger.tasks import attempts
from ledger.transaction import Tx

T = TypeVar("T")

_CLEAR_SCREEN = "\x1b[H\x1b[J"
_LINES_AROUND_THE_ROWS = 3
_BETWEEN_DRAWS_SECONDS = 0.25


def rows_that_fit(in_a_pipe: int) -> int:
    return max(1, shutil.get_terminal_size().lines - _LINES_AROUND_THE_ROWS) if sys.stdout.isatty() else in_a_pipe


async def give_up_own_place(ledger: Ledger) -> None:
    """Free this command's place under the node's cap, which the work that it queues or waits for may need."""
    if "TASKBELL_ATTEMPT" in os.environ and (own_task := os.environ.get("TASKBELL_TASK_ID")):
        await ledger.write(attempts.give_up_place, own_task)


async def readings(ledger: Ledger, read: Callable[[Tx], Awaitable[T]]) -> AsyncGenerator[T]:
    """Yield a reading now and after each change. An outage is waited out, so that it does not look like a failure."""
    yield await ledger.read(read)
    is_out = False
    while True:
        try:
            await give_up_own_place(ledger)
            async with aclosing(ledger.changes()) as changes:
                async for _ in changes:
                    latest, is_out = await ledger.read(read), False
                    yield latest
        except Unavailable as error:
            if not is_out:
                warn(f"{error} Still waiting.")
            is_out = True
            await asyncio.sleep(1)


async def redraw_on_change(
    ledger: Ledger, read: Callable[[Tx], Awaitable[T]], draw: Callable[[T], None], content: Callable[[T], object]
) -> None:
    """Draw now and when `content` changes. At a terminal each drawing replaces the last; in a pipe it follows it."""
    drawn = None
    async with aclosing(readings(ledger, read)) as states:
        async for latest in states:
            if content(latest) != drawn:
                print(_CLEAR_SCREEN if sys.stdout.isatty() else "" if drawn is None else "\n", end="")
                draw(latest)
                drawn = content(latest)
                sys.stdout.flush()
            await asyncio.sleep(_BETWEEN_DRAWS_SECONDS)
