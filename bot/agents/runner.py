"""Start the agents' turns and tasks that are ready."""

import asyncio
import shutil
import socket
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from bot.agents.pool import Conversations
from bot.agents.turn_run import TaskRun, TurnRun
from bot.loops import log_failure, run_logged, wait_for
from bot.settings.provider import SettingsProvider
from ledger.addresses import Address
from ledger.agents import sessions, turns
from ledger.agents.turns import Turn, TurnKind
from ledger.database import Ledger
from ledger.errors import Unavailable
from ledger.tasks import attempts, transitions
from ledger.tasks import records as tasks
from ledger.tasks.attempts import Attempt
from ledger.transaction import Tx

T = TypeVar("T")

_LOOK_ANYWAY_SECONDS = 0.5


class AgentRunner:
    def __init__(self, settings: SettingsProvider, ledger: Ledger) -> None:
        self._ledger = ledger
        self.conversations = Conversations(settings, ledger)
        self._runs: dict[str, asyncio.Task[None]] = {}
        self._changed = asyncio.Event()
        shutil.rmtree(settings.folder.baselines, ignore_errors=True)  # A killed service leaves these behind.

    async def begin_what_is_ready(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()
        for turn in await self._ledger.read(turns.next_up):
            key = turn.session_key
            is_ours = key not in self._runs and await self._ledger.read(sessions.may_run_here, key)
            if is_ours and await self._until_answered(partial(_begin, turn=turn)):
                self._start(turn, TurnRun(self._ledger, self.conversations, turn, self._next_change))
        for offered in await self._ledger.read(attempts.ready):
            is_free = offered.prompt is not None and await self._ledger.read(self._is_free, offered)
            if is_free and (begun := await self._until_answered(partial(self._claim, offered=offered))):
                self._start(begun[0], TaskRun(self._ledger, self.conversations, begun[0], self._next_change, begun[1]))

    async def stop(self) -> None:
        runs = list(self._runs.values())
        for run in runs:
            run.cancel()
        await asyncio.gather(*runs, return_exceptions=True)
        await self.conversations.close_all()

    async def _until_answered(self, claim: Callable[[Tx], Awaitable[T]]) -> T:
        """Repeat a claim until the ledger answers. If an answer was lost, the repeat finds what was saved."""
        while True:
            try:
                return await self._ledger.write(claim)
            except Unavailable as error:
                log_failure("Beginning an agent's turn", error)
                await asyncio.sleep(_LOOK_ANYWAY_SECONDS)

    async def _is_free(self, tx: Tx, offered: Attempt) -> bool:
        key = (await tasks.get(tx, offered.task_id)).child_session_key
        is_busy = key in self._runs or await turns.open_in(tx, key)
        return not is_busy and await sessions.may_run_here(tx, key)

    async def _claim(self, tx: Tx, offered: Attempt) -> tuple[Turn, Attempt] | None:
        for turn in await turns.running_here(tx):
            is_unattended = turn.task_id == offered.task_id and turn.session_key not in self._runs
            if is_unattended and (saved := await attempts.of(tx, offered.task_id)):
                return turn, saved
        claimed = await self._is_free(tx, offered) and await attempts.claim(
            tx, offered.task_id, offered.number + 1, socket.gethostname()
        )
        if not (claimed and (prompt := claimed.prompt)):
            return None
        task = await transitions.start(tx, await tasks.get(tx, claimed.task_id))
        if task.child_session_key is None:
            child = await sessions.new_child(tx, prompt.agent, "step")
            task = await tasks.update(tx, task, child_session_key=child.session_key)
        key = task.child_session_key or ""
        await sessions.ensure(tx, key, prompt.agent, sessions.SessionKind.CHILD)
        turn = await turns.add(
            tx,
            TurnKind.TASK,
            key,
            prompt.text,
            chat_key=task.requester_session_key,
            requester=task.requested_by,
            origin=task.origin,
            also_in=tuple(map(Address.parse, prompt.also_in)),
            task_id=task.task_id,
        )
        await turns.begin(tx, turn)
        return turn, claimed

    def _start(self, turn: Turn, run: TurnRun) -> None:
        async def run_turn() -> None:
            try:
                await run_logged("An agent's turn", run.run)
            finally:
                del self._runs[turn.session_key]

        self._runs[turn.session_key] = asyncio.create_task(run_turn())

    async def _next_change(self) -> None:
        await wait_for(self._changed, _LOOK_ANYWAY_SECONDS)


async def _begin(tx: Tx, turn: Turn) -> bool:
    return await turns.begin(tx, turn) or turn.id in [each.id for each in await turns.running_here(tx)]
