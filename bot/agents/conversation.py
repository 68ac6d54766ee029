"""One agent process with one session in it."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import acp
from acp import schema
from acp.client.connection import ClientSideConnection
from pydantic import ValidationError

from bot.agents import crashes, modes, tool_server, tool_socket
from bot.agents.process import AgentFailure, AgentProcess, folder_of, marks
from bot.agents.transcript import Transcript
from bot.runtimes.prompts import agent_named
from bot.settings.provider import SettingsProvider
from ledger.agents import sessions
from ledger.agents.sessions import AgentSession
from ledger.database import Ledger
from ledger.tasks.records import MAIN
from ledger.timing import SECOND, spell_duration
from taskbell_client.runner import orphans

T = TypeVar("T")
Permit = Callable[[dict[str, Any], list[schema.PermissionOption]], Awaitable[str | None]]

_NEEDS_LOGIN = -32000
_GARBAGE_SECONDS = 15
_CANCEL_SECONDS = 2
_STOPPED_SHORT = {
    "max_tokens": "stopped at its token limit",
    "max_turn_requests": "stopped at its limit of requests",
    "refusal": "refused",
    "cancelled": "cancelled the turn itself",
}


class Conversation:
    """An agent process and its session. As the SDK's `Client`, it offers the agent neither files nor terminals."""

    def __init__(self, settings: SettingsProvider, ledger: Ledger, session: AgentSession) -> None:
        self._settings = settings
        self._ledger = ledger
        self._session = session
        self.agent = agent_named(settings, session.agent)
        self.mark = uuid.uuid4().hex
        self.used_at = time.monotonic()
        self.has_lost_history = False
        self._process: AgentProcess | None = None
        self._tools: tool_socket.ToolSocket | None = None
        self._acp_id = ""
        # Set only during a prompt, so the history that an agent replays when it loads a session goes nowhere.
        self._turn: tuple[Transcript, Permit] | None = None
        self._questions = 0

    @property
    def is_usable(self) -> bool:
        return (
            self._process is not None
            and self._process.is_alive
            and self._settings.current.agents.get(self._session.agent) == self.agent
        )

    @property
    def lacks_our_tools(self) -> bool:
        return self._tools is not None and not self._tools.were_taken

    async def open(self) -> None:
        name, key, time_limit = self._session.agent, self._session.session_key, self._settings.rules.timing.agent_start
        if left_over := self._session.process_mark:
            await asyncio.to_thread(orphans.stop, marks(left_over), self._settings.rules.timing.kill_after)
            tool_socket.remove_folder(left_over)
        await self._ledger.write(sessions.update, key, process_mark=self.mark, closed_at=None)
        self._process = await AgentProcess.start(self._settings, name, self.agent, self.mark)
        self._connection = ClientSideConnection(cast(acp.Client, self), self._process)
        greeting = await self._call(self._connection.initialize(protocol_version=acp.PROTOCOL_VERSION), time_limit)
        if greeting.protocol_version != acp.PROTOCOL_VERSION:
            raise AgentFailure(
                f"The agent {name} speaks version {greeting.protocol_version} of ACP, not {acp.PROTOCOL_VERSION}."
            )
        if choice := modes.choose(name, self.agent.mode, await self._load_or_begin(greeting, time_limit)):
            await self._call(self._change_mode(choice), time_limit)

    async def prompt(self, text: str, transcript: Transcript, permit: Permit) -> None:
        """Send a prompt.

        If this is cancelled, it cancels the turn by the protocol and gives the agent a moment to stop.
        """
        self._turn = transcript, permit
        answering = asyncio.ensure_future(
            self._connection.prompt(session_id=self._acp_id, prompt=[schema.TextContentBlock(type="text", text=text)])
        )
        try:
            answer = await self._call(asyncio.shield(answering), self._settings.rules.timing.agent_quiet)
        except asyncio.CancelledError:
            with suppress(Exception):
                async with asyncio.timeout(_CANCEL_SECONDS):
                    await self._connection.cancel(session_id=self._acp_id)
                    await answering
            raise
        finally:
            answering.cancel()
            self._turn, self.used_at = None, time.monotonic()
        if answer.stop_reason != "end_turn":
            raise AgentFailure(f"The agent {self._session.agent} {_STOPPED_SHORT[answer.stop_reason]}.")

    async def close(self) -> None:
        if self._process:
            await self._process.close()
            await self._connection.close()
        if self._tools:
            await self._tools.close()

    async def session_update(self, session_id: str, update: object, **_: Any) -> None:
        if self._turn and session_id == self._acp_id:
            self._turn[0].add(update)

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        chosen = None
        if self._turn and self._process:
            transcript, permit = self._turn
            self._questions += 1
            try:
                chosen = await permit(transcript.call(tool_call), options)
            finally:
                self._questions -= 1
                self._process.heard_at = time.monotonic()
        if chosen is None:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen))

    async def _load_or_begin(
        self, greeting: schema.InitializeResponse, time_limit: int
    ) -> schema.NewSessionResponse | schema.LoadSessionResponse:
        key, earlier = self._session.session_key, self._session.acp_session_id
        place: dict[str, Any] = {
            "cwd": str(folder_of(self._settings, self._session.agent, self.agent)),
            "mcp_servers": [],
        }
        if self._session.agent == MAIN:
            self._tools = tool_socket.ToolSocket(tool_server.build(self._settings, self._ledger, key), self.mark)
            # The second goes into `_meta`. With it Codex waits for the tools, even on a busy machine.
            place |= {"mcp_servers": [await self._tools.open()], "mcpStartupAwaitTimeoutMs": time_limit // 4}
        if earlier and greeting.agent_capabilities and greeting.agent_capabilities.load_session:
            with suppress(acp.RequestError):
                loading = self._connection.load_session(session_id=earlier, **place)
                loaded = await self._call(loading, time_limit, may_refuse=True)
                self._acp_id = earlier
                return loaded
        self.has_lost_history = earlier is not None
        begun = await self._call(self._connection.new_session(**place), time_limit)
        self._acp_id = begun.session_id
        await self._ledger.write(sessions.update, key, acp_session_id=self._acp_id)
        return begun

    async def _change_mode(self, choice: modes.Choice) -> None:
        if choice.option:
            await self._connection.set_config_option(choice.option, self._acp_id, choice.mode)
        else:
            await self._connection.set_session_mode(self._acp_id, choice.mode)

    async def _call(self, request: Awaitable[T], time_limit: int, *, may_refuse: bool = False) -> T:
        """Await a request for as long as the agent is active, or is waiting for a person's answer."""
        process, name = self._process, self._session.agent
        assert process is not None
        process.heard_at, answering = time.monotonic(), asyncio.ensure_future(request)
        try:
            while not (await asyncio.wait([answering], timeout=0.25))[0]:
                quiet = 0 if self._questions else time.monotonic() - process.heard_at
                if process.stray_line and quiet > min(_GARBAGE_SECONDS, time_limit / SECOND):
                    raise process.garbage_failure()
                if quiet > time_limit / SECOND:
                    raise AgentFailure(
                        f"The agent {name} hung: it sent nothing for {spell_duration(time_limit)}.", is_timeout=True
                    )
                if not process.is_alive:
                    raise ConnectionError
            return answering.result()
        except ConnectionError:
            raise await process.why_it_ended() from None
        except ValidationError:
            raise AgentFailure(f"The agent {name} gave an answer that is not valid ACP.") from None
        except acp.RequestError as error:
            if error.code == _NEEDS_LOGIN:
                raise AgentFailure(
                    f"The agent {name} wants a login. Sign in with its own command, as the service's user.\n{error}"
                ) from None
            if may_refuse:
                raise
            details = (
                error.data.get("details") or error.data.get("message") if isinstance(error.data, dict) else error.data
            )
            said = "\n".join(crashes.without_stack(str(part)) for part in (error, details) if part)
            raise AgentFailure(f"The agent {name} failed: {said}") from None
        finally:
            answering.cancel()
