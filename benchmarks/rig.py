"""The installed service as a real process, on the three fake platforms."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from tests.support.home import FAKES, PEOPLE, Home

MIB = 1024 * 1024
_INHERITED = ("HOME", "LANG", "PATH", "PYTHONPATH", "TASKBELL_STATE_DIR")


@dataclass(frozen=True)
class Rig:
    home: Home
    fakes: dict[str, Any]

    @property
    def process(self) -> psutil.Process:
        return psutil.Process(self.home.service.pid)

    async def serve(self) -> None:
        await self.home.serve()
        for fake in self.fakes.values():
            await fake.connected()


@asynccontextmanager
async def new_rig(**settings: Any) -> AsyncIterator[Rig]:
    """Set up, but not yet serving."""
    async with AsyncExitStack() as stack:
        home = Home(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="taskbell-benchmark-"))))
        # A developer's own tokens and database must not reach the service.
        home.env = {name: home.env[name] for name in _INHERITED if name in home.env}
        fakes = {name: await stack.enter_async_context(fake()) for name, fake in FAKES.items()}
        stack.push_async_callback(home.close)
        home.configure(*fakes.values(), **PEOPLE, **settings)
        yield Rig(home, fakes)


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system
