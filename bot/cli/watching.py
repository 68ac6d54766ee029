"""Keep something on the screen up to date with the ledger."""

import asyncio
import shutil
import sys
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import TypeVar

from ledger.database import Ledger
from ledger.transaction import Tx

T = TypeVar("T")

_CLEAR_SCREEN = "\x1b[H\x1b[J"
_LINES_AROUND_THE_ROWS = 3
_BETWEEN_DRAWS_SECONDS = 0.25


def rows_that_fit(in_a_pipe: int) -> int:
    return max(1, shutil.get_terminal_size().lines - _LINES_AROUND_THE_ROWS) if sys.stdout.isatty() else in_a_pipe


async def redraw_on_change(ledger: Ledger, read: Callable[[Tx], Awaitable[T]], draw: Callable[[T], None]) -> None:
    """At a terminal each drawing replaces the last. In a pipe they follow each other."""
    drawn = None
    async with aclosing(ledger.store.changes()) as changes:
        while True:
            if (latest := await ledger.read(read)) != drawn:
                print(_CLEAR_SCREEN if sys.stdout.isatty() else "" if drawn is None else "\n", end="")
                draw(drawn := latest)
                sys.stdout.flush()
            await asyncio.sleep(_BETWEEN_DRAWS_SECONDS)
            await anext(changes)
