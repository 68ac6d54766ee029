"""The MCP server that an agent starts for one session. It works on the ledger itself, as the command line does."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from bot.agents import tools
from bot.agents.tools import Json
from bot.chat.starting import describe_job
from bot.errors import SettingsError
from bot.settings.agents import MediaKind
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger.database import Ledger
from ledger.errors import LedgerError
from ledger.transaction import Tx

_ABOUT = "Taskbell runs background work for the chat that you are in. Its tools reach no other chat."


def build(settings: SettingsProvider, ledger: Ledger, session_key: str) -> MCPServer:
    server = MCPServer("taskbell", instructions=_ABOUT, log_level="CRITICAL")

    async def call(tool: Callable[..., Awaitable[Json]], *arguments: object) -> Json:
        async def for_the_running_turn(tx: Tx) -> Json:
            return await tool(tx, await tools.caller_in(tx, settings, session_key), *arguments)

        # Looked at twice, since a change counts only once the file has been seen to settle.
        settings.reload_if_changed()
        settings.reload_if_changed()
        try:
            return await ledger.write(for_the_running_turn)
        except LedgerError as error:
            raise ToolError(str(error)) from None
        finally:
            await ledger.store.rest()

    @server.tool(
        description="Start background work, and return at once. "
        "A subagent is a fresh copy of yourself, so give it the whole task. "
        f'With runtime "acp", name one of these agents: {", ".join(settings.current.agents)}. '
        'With mode "session", later messages in this thread go to it.'
    )
    async def sessions_spawn(
        task: str,
        label: str | None = None,
        runtime: Literal["subagent", "acp"] = "subagent",
        agent: str | None = None,
        mode: Literal["run", "session"] = "run",
    ) -> Json:
        return await call(tools.spawn, task, label, runtime, agent, mode == "session")

    @server.tool()
    async def session_status() -> Json:
        """What is going on in this chat right now."""
        return await call(tools.status)

    @server.tool()
    async def tasks_list() -> Json:
        """This chat's latest tasks, with their results."""
        return await call(tools.list_tasks)

    @server.tool()
    async def tasks_cancel(id: str) -> Json:
        """Cancel a task or flow of this chat."""
        return await call(tools.cancel, id)

    @server.tool()
    async def message(text: str = "", files: list[str] | None = None) -> Json:
        """Post in this chat now. A file is named TASK_ID/NAME.

        In a conversation, if that says it all, end your turn with NO_REPLY. A task still needs its final answer.
        """
        return await call(tools.message, text, files or [])

    known_jobs = "; ".join(f"{name} {describe_job(job)}".strip() for name, job in settings.current.jobs.items())

    @server.tool(
        description=f"Start a named job or flow, with values for its parameters. The jobs: {known_jobs or 'none'}."
    )
    async def job_run(name: str, params: dict[str, str] | None = None) -> Json:
        return await call(tools.run_job, name, params or {})

    def add_generator(kind: MediaKind) -> None:
        @server.tool(
            f"{kind}_generate",
            description=f"Generate {kind} in the background. You are woken with its files when it ends.",
        )
        async def generate(prompt: str = "", action: Literal["generate", "status"] = "generate") -> Json:
            return await call(tools.generate, kind, prompt, action == "status")

    for kind in settings.current.media:
        add_generator(kind)
    return server


async def _main() -> None:
    folder = StateFolder.from_environment()
    settings = SettingsProvider(folder, folder.settings_in_force.read_text(encoding="utf-8"))
    with suppress(SettingsError):
        settings.reload()
    async with settings.open_ledger() as ledger:
        await build(settings, ledger, os.environ["TASKBELL_AGENT_SESSION"]).run_stdio_async()


if __name__ == "__main__":
    asyncio.run(_main())
