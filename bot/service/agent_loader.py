"""Load the agent runner, with its heavy libraries, only once an agent has something to do."""

import asyncio
import importlib
from typing import TYPE_CHECKING

from bot.loops import wait_for
from bot.settings.provider import SettingsProvider
from ledger.agents import recovery, turns
from ledger.database import Ledger
from ledger.tasks import attempts
from ledger.transaction import Tx

if TYPE_CHECKING:
    from bot.agents.runner import AgentRunner


class AgentLoader:
    def __init__(self, settings: SettingsProvider, ledger: Ledger) -> None:
        self._settings = settings
        self._ledger = ledger
        self._runner: AgentRunner | None = None
        self._woken = asyncio.Event()

    async def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        while True:
            self._woken.clear()
            # With no agent in the settings, the runner must still fail the work that was waiting for one.
            if self._runner is None and (self._settings.current.agents or await self._ledger.read(_has_work)):
                module = await asyncio.to_thread(importlib.import_module, "bot.agents.runner")
                self._runner = module.AgentRunner(self._settings, self._ledger)
            if self._runner:
                await self._runner.begin_what_is_ready()
                await wait_for(self._woken, 1)
            else:
                await self._woken.wait()

    async def tidy(self) -> None:
        if self._runner:
            await self._runner.conversations.tidy()

    async def stop(self) -> None:
        if self._runner:
            await self._runner.stop()
            await self._ledger.write(recovery.end_cut_off, self._settings.rules.node)


async def _has_work(tx: Tx) -> bool:
    return bool(await turns.next_up(tx)) or any(attempt.prompt for attempt in await attempts.ready(tx))
