"""Serve one session's tools from the service, on a socket that only the service's user can reach."""

import asyncio
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from acp import schema
from mcp import types
from mcp.server import MCPServer
from mcp.server.lowlevel import Server
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.stdio import stdio_server

from bot.agents import tool_pipe
from bot.loops import run_logged

_MAX_MESSAGE_BYTES = 4 * 1024 * 1024
# Without this, Claude Code shows its model only the names, and has it search for a tool before it can call one.
_ALWAYS_LOAD = {"anthropic/alwaysLoad": True}


def remove_folder(mark: str) -> None:
    shutil.rmtree(_folder(mark), ignore_errors=True)


def _folder(mark: str) -> Path:
    # Not in the state folder, whose path may be too long for a socket's.
    return Path(tempfile.gettempdir(), f"taskbell-{mark[:16]}")


class ToolSocket:
    def __init__(self, tools: MCPServer, mark: str) -> None:
        self.were_taken = False
        self._tools = tools
        self._mark = mark
        self._listener: asyncio.Server | None = None
        self._connections: set[asyncio.Task[None]] = set()

    async def open(self) -> schema.McpServerStdio:
        """Listen, and return the command by which an agent connects."""
        _folder(self._mark).mkdir(mode=0o700)
        path = str(_folder(self._mark) / "tools")
        self._listener = await asyncio.start_unix_server(self._accept, path, limit=_MAX_MESSAGE_BYTES)
        return schema.McpServerStdio(
            name=self._tools.name, command=sys.executable, args=["-I", "-S", tool_pipe.__file__, path], env=[]
        )

    async def close(self) -> None:
        if self._listener:
            self._listener.close()
        remove_folder(self._mark)
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = asyncio.create_task(run_logged("An agent's tools", lambda: self._serve(_Lines(reader, writer))))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: writer.close())

    async def _serve(self, lines: "_Lines") -> None:
        server: Server[Any] = Server(
            self._tools.name, instructions=self._tools.instructions, on_list_tools=self._list, on_call_tool=self._call
        )
        async with stdio_server(cast(Any, lines), cast(Any, lines)) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    async def _list(self, *_: object) -> types.ListToolsResult:
        self.were_taken = True
        listed = await self._tools.list_tools()
        return types.ListToolsResult(tools=[tool.model_copy(update={"meta": _ALWAYS_LOAD}) for tool in listed])

    async def _call(self, _: object, call: types.CallToolRequestParams) -> Any:
        self.were_taken = True
        try:
            return await self._tools.call_tool(call.name, call.arguments or {})
        except ToolError as error:
            return types.CallToolResult(content=[types.TextContent(type="text", text=str(error))], is_error=True)


class _Lines:
    """A connection, as the text file that the MCP library reads and writes. A broken one is at its end."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def __aiter__(self) -> AsyncIterator[str]:
        with suppress(ConnectionError, ValueError):  # `ValueError` is for a line that is too long.
            async for line in self._reader:
                yield line.decode(errors="replace")

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())

    async def flush(self) -> None:
        with suppress(ConnectionError):
            await self._writer.drain()
