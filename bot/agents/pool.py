"""The agent processes that are running. One that a conversation will come back to is kept for a while."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from bot.agents import process, tool_socket
from bot.agents.conversation import Conversation
from bot.settings.provider import SettingsProvider
from ledger.agents import sessions
from ledger.agents.sessions import AgentSession
from ledger.database import Ledger
from ledger.timing import SECOND
from taskbell_client.runner import orphans

_MOST_IDLE = 8


class Conversations:
    def __init__(self, settings: SettingsProvider, ledger: Ledger) -> None:
        self.settings = settings
        self._ledger = ledger
        self._idle: dict[str, Conversation] = {}
        self._marks: set[str] = set()
        self.warned_of_no_tools: set[str] = set()  # The chats that have been warned since the service started.

    @asynccontextmanager
    async def of(self, session: AgentSession) -> AsyncIterator[Conversation]:
        """Lend a session's conversation.

        Afterwards its processes are stopped, unless it stays open and nothing failed.
        """
        key = session.session_key
        conversation = self._idle.pop(key, None)
        if conversation and not (conversation.is_usable and conversation.mark == session.process_mark):
            await self._close(conversation)
            conversation = None
        is_new, is_kept = conversation is None, False
        conversation = conversation or Conversation(self.settings, self._ledger, session)
        self._marks.add(conversation.mark)
        try:
            if is_new:
                await conversation.open()
            yield conversation
            is_kept = session.stays_open
        finally:
            if is_kept:
                conversation.has_lost_history = False
                self._idle[key] = conversation
            else:
                await asyncio.shield(self._close(conversation))

    async def tidy(self) -> None:
        """Close what has been idle for long or is no longer wanted, and stop what an earlier service left running."""
        wanted = {
            session.session_key
            for session in await self._ledger.read(sessions.with_keys, list(self._idle))
            if session.stays_open
        }
        idle_since = time.monotonic() - self.settings.rules.timing.agent_idle / SECOND
        newest = sorted(self._idle, key=lambda key: -self._idle[key].used_at)[:_MOST_IDLE]
        unwanted = [
            key
            for key, each in self._idle.items()
            if key not in wanted or key not in newest or each.used_at < idle_since
        ]
        await asyncio.gather(*(self._close(self._idle.pop(key)) for key in unwanted))
        for mark in await self._ledger.read(sessions.process_marks):
            if mark not in self._marks:
                await asyncio.to_thread(orphans.stop, process.marks(mark), self.settings.rules.timing.kill_after)
                tool_socket.remove_folder(mark)
                await self._ledger.write(sessions.forget_process, mark)

    async def close_all(self) -> None:
        await asyncio.gather(*(self._close(self._idle.pop(key)) for key in list(self._idle)))

    async def _close(self, conversation: Conversation) -> None:
        await conversation.close()
        self._marks.discard(conversation.mark)
