"""Notify any number of open pages that the ledger has changed, through one listener."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from bot.loops import keep_running
from ledger.database import Ledger

_MERGE_SECONDS = 0.25


class Changes:
    """The listener. A ledger's changes go to one consumer, so it has its own, which connects with the first page."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._followers: set[asyncio.Event] = set()
        self._is_followed = asyncio.Event()
        self._listener: asyncio.Task[None] | None = None
        self._is_closed = False

    async def follow(self) -> AsyncGenerator[None]:
        """Yield at once, and then after each burst of commits, until the service stops."""
        changed = asyncio.Event()
        self._followers.add(changed)
        self._is_followed.set()
        try:
            while not self._is_closed:
                self._listener = self._listener or asyncio.create_task(
                    keep_running("Updating pages", self._listen, 0.5)
                )
                yield
                await changed.wait()
                changed.clear()
        finally:
            self._followers.remove(changed)
            if not self._followers:
                self._is_followed.clear()

    async def close(self) -> None:
        self._is_closed = True
        self._wake_followers()
        if self._listener:
            self._listener.cancel()
            await asyncio.wait([self._listener])
        await self._ledger.close()

    async def _listen(self) -> None:
        await self._is_followed.wait()
        async with aclosing(self._ledger.changes()) as commits:
            async for _ in commits:
                if not self._followers:
                    return
                self._wake_followers()
                await asyncio.sleep(_MERGE_SECONDS)

    def _wake_followers(self) -> None:
        for changed in self._followers:
            changed.set()
