"""The main agent's tools, as MCP describes them to a model."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from bot.agents import tools
from bot.agents.tools import Json
from bot.errors import SettingsError
from bot.loops import log_failure
from bot.operations import schedules
from bot.operations.access import require_job
from bot.presentation import job_cards
from bot.runtimes import jobs
from bot.settings.agents import MediaKind
from bot.settings.provider import SettingsProvider
from ledger.database import Ledger
from ledger.errors import LedgerError, Unavailable
from ledger.transaction import Tx

_ABOUT = "Taskbell runs background work for the chat that you are in. Its tools reach no other chat."
_ONLY_READS = ToolAnnotations(read_only_hint=True)


def build(settings: SettingsProvider, ledger: Ledger, session_key: str) -> MCPServer:
    server = MCPServer("taskbell", instructions=_ABOUT)

    async def call(tool: Callable[..., Awaitable[Json]], *arguments: object) -> Json:
        async def for_the_running_turn(tx: Tx) -> Json:
            return await tool(tx, await tools.caller_in(tx, settings, session_key), *arguments)

        with _explained():
            return await ledger.write(for_the_running_turn)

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

    @server.tool(annotations=_ONLY_READS)
    async def session_status() -> Json:
        """What is going on in this chat right now."""
        return await call(tools.status)

    @server.tool(annotations=_ONLY_READS)
    async def tasks_list() -> Json:
        """This chat's latest tasks, with the results of those that you started."""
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

    known_jobs = "; ".join(
        f"{name} {job_cards.parameters(job)} {job.description}".strip() for name, job in settings.current.jobs.items()
    )

    @server.tool(
        description=f"Start a named job or flow, with values for its parameters. The jobs: {known_jobs or 'none'}."
    )
    async def job_run(name: str, params: dict[str, str] | None = None) -> Json:
        with _explained():
            require_job((await ledger.read(tools.caller_in, settings, session_key)).actor, settings, name)
            job = await jobs.prepare(settings, name, params or {})
        return await call(tools.run_job, job)

    @server.tool()
    async def remind(when: str, text: str) -> Json:
        """Post `text` in this chat later, as a reminder for the person you are answering.

        `when` is in their time zone, and like 20m, 17:00, tomorrow 9am, friday 14:30 or 2027-03-01 09:00.
        """
        with _explained():
            actor = (await ledger.read(tools.caller_in, settings, session_key)).actor
            prepared = await schedules.prepare_reminder(ledger, actor, when, text)
        return await call(tools.remind, prepared)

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


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        raise ToolError(f"{error} It may have been done all the same, so look before you try again.") from None
    except (LedgerError, SettingsError) as error:
        raise ToolError(str(error)) from None
    except Exception as error:
        log_failure("An agent's tool", error)
        raise ToolError("It failed inside Taskbell. The service's log says why.") from None
