"""The installed service as a real process, on the three fake platforms."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from tests.fakes.platform import Post
from tests.support.home import FAKES, PEOPLE, PLACES, Home

MIB = 1024 * 1024
_INHERITED = ("HOME", "LANG", "PATH", "PYTHONPATH", "TASKBELL_STATE_DIR")

_CHAT_PACE_SECONDS = 1


class _Posts(list[Post]):
    """Tells of a post as it arrives. Polling for it would take longer than what is measured."""

    def __init__(self) -> None:
        self.on_arrival: Callable[[Post], None] = lambda _: None

    def append(self, post: Post) -> None:
        super().append(post)
        self.on_arrival(post)


@dataclass(frozen=True)
class Rig:
    home: Home
    fakes: dict[str, Any]

    @property
    def process(self) -> psutil.Process:
        return psutil.Process(self.home.service.pid)

    def settings(self) -> SettingsProvider:
        return SettingsProvider(StateFolder(self.home.state))

    async def serve(self) -> None:
        await self.home.serve()
        await self.connected()

    async def connected(self) -> None:
        for fake in self.fakes.values():
            await fake.connected()

    async def taskbell(self, *arguments: str) -> None:
        result = await self.home.cli(*arguments)
        assert result.code == 0, result.err

    async def seconds_to_post(self, cause: Awaitable[object], is_awaited: Callable[[Post], bool]) -> float:
        """From the start of `cause` until Telegram has the post."""
        arrivals: asyncio.Queue[float] = asyncio.Queue()

        def note(post: Post) -> None:
            if is_awaited(post):
                arrivals.put_nowait(time.perf_counter())

        self.fakes["telegram"].posts.on_arrival = note
        began = time.perf_counter()
        async with asyncio.timeout(60):
            await cause
            return await arrivals.get() - began

    async def seconds_to_board(self) -> float:
        telegram, me = self.fakes["telegram"], PLACES["telegram"].me
        await telegram.connected()
        await asyncio.sleep(_CHAT_PACE_SECONDS)  # Or else this would time the chat's rate limit.
        return await self.seconds_to_post(telegram.command(me, me, wait=False), lambda post: post.is_reply)


@asynccontextmanager
async def new_rig(platforms: Iterable[str] = FAKES, **settings: Any) -> AsyncIterator[Rig]:
    """Set up, but not yet serving."""
    async with AsyncExitStack() as stack:
        home = Home(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="taskbell-benchmark-"))))
        # A developer's own tokens and database must not reach the service.
        home.env = {name: home.env[name] for name in _INHERITED if name in home.env}
        fakes = {name: await stack.enter_async_context(FAKES[name]()) for name in platforms}
        for fake in fakes.values():
            fake.posts = _Posts()
        stack.push_async_callback(home.close)
        home.configure(*fakes.values(), **PEOPLE, **settings)
        yield Rig(home, fakes)


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system
