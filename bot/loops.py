"""Keep background loops running, and log their failures without flooding."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Concatenate, ParamSpec

from ledger.database import Ledger
from ledger.errors import Unavailable
from ledger.transaction import Tx

logger = logging.getLogger(__name__)

P = ParamSpec("P")

_REPEAT_COMPLAINT_SECONDS = 60
_complained_at: dict[str, float] = {}


def log_failure(what: str, error: Exception) -> None:
    """Log a failure, but the same one only once a minute."""
    text = str(error) if isinstance(error, Unavailable) else f"{what} failed: {error!r}"
    now = time.monotonic()
    for earlier in [earlier for earlier, at in _complained_at.items() if now - at > _REPEAT_COMPLAINT_SECONDS]:
        del _complained_at[earlier]
    if text not in _complained_at:
        _complained_at[text] = now
        logger.error("%s", text, exc_info=None if isinstance(error, Unavailable) else error)


async def run_logged(what: str, chore: Callable[[], Awaitable[object]]) -> None:
    try:
        await chore()
    except Exception as error:
        log_failure(what, error)


async def keep_running(what: str, loop: Callable[[], Awaitable[object]], pause: float = 1) -> None:
    while True:
        await run_logged(what, loop)
        await asyncio.sleep(pause)


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def persist(
    ledger: Ledger, operation: Callable[Concatenate[Tx, P], Awaitable[object]], /, *args: P.args, **kw: P.kwargs
) -> None:
    """Repeat a write until the ledger takes it, so that a known outcome is not lost in an outage."""
    while True:
        try:
            await ledger.write(operation, *args, **kw)
            return
        except Unavailable as error:
            log_failure("Recording an outcome", error)
            await asyncio.sleep(1)


async def stop(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
