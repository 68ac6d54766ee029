"""An agent's process, as a stream of protocol messages."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from acp.transports import default_environment

from bot.agents import crashes
from bot.settings.agents import AgentSettings
from bot.settings.loading import TOKEN_VARIABLES
from bot.settings.provider import SettingsProvider
from ledger.paths import typed_path
from ledger.timing import SECOND
from taskbell_client.runner import orphans
from taskbell_client.runner.processes import caller_environment

_MAX_MESSAGE_BYTES = 32 * 1024 * 1024
_ERROR_BYTES = 64 * 1024
_MAX_STRAY_LINES = 200
_NEVER_PASSED = (*TOKEN_VARIABLES, "TASKBELL_TOKEN")


class AgentFailure(Exception):
    """An agent failed. The message names the cause, for the person who asked."""

    def __init__(self, cause: str, *, is_timeout: bool = False) -> None:
        super().__init__(cause)
        self.is_timeout = is_timeout


def marks(process_mark: str) -> dict[str, str]:
    return {"TASKBELL_AGENT_PROCESS": process_mark}


def folder_of(settings: SettingsProvider, name: str, agent: AgentSettings) -> Path:
    if agent.cwd:
        return settings.folder.path / typed_path(agent.cwd)
    # Outside the state folder, so that an agent looking around its own does not come upon the tokens.
    folder = Path.home() / "taskbell-agents" / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


class AgentProcess:
    """An agent's process, as the SDK's `Transport`. Unlike the SDK's own, it can report output that is no message."""

    def __init__(
        self, name: str, process: asyncio.subprocess.Process, lifeline: int, mark: str, kill_after: int
    ) -> None:
        self.name = name
        self.heard_at = time.monotonic()
        self.stray_line: str | None = None  # The latest output, if that was no message.
        self._process = process
        self._lifeline: int | None = lifeline
        self._mark = mark
        self._kill_after = kill_after
        self._errors = b""
        self._reading_errors = asyncio.create_task(self._keep_errors())

    @classmethod
    async def start(cls, settings: SettingsProvider, name: str, agent: AgentSettings, mark: str) -> "AgentProcess":
        folder, kill_after = folder_of(settings, name, agent), settings.rules.timing.kill_after
        inherited = caller_environment()
        passed = {
            variable: inherited[variable]
            for variable in ("LANG", *agent.env)
            if variable in inherited and variable not in _NEVER_PASSED
        }
        if not folder.is_dir():
            raise AgentFailure(f"The folder of the agent {name}, {folder}, does not exist.")
        program = str(folder / typed_path(agent.command[0])) if "/" in agent.command[0] else agent.command[0]
        if not shutil.which(program):
            raise AgentFailure(f"The agent {name} is not installed: {agent.command[0]} was not found.")
        theirs, ours = os.pipe()
        try:
            process = await asyncio.create_subprocess_exec(
                *(
                    sys.executable,
                    "-P",
                    "-m",
                    "bot.agents.guard",
                    str(theirs),
                    str(kill_after / SECOND),
                    program,
                    *agent.command[1:],
                ),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=folder,
                env=default_environment() | passed | marks(mark),
                pass_fds=[theirs],
                start_new_session=True,
                limit=_MAX_MESSAGE_BYTES,
            )
        except BaseException:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        return cls(name, process, ours, mark, kill_after)

    @property
    def is_alive(self) -> bool:
        return self._lifeline is not None and self._process.returncode is None

    async def send(self, message: dict[str, Any]) -> None:
        assert self._process.stdin is not None
        self._process.stdin.write(json.dumps(message).encode() + b"\n")
        await self._process.stdin.drain()

    async def receive(self) -> dict[str, Any] | None:
        """Return the next message. A few other lines are skipped, since some agents print a banner."""
        assert self._process.stdout is not None
        for _ in range(_MAX_STRAY_LINES):
            try:
                line = await self._process.stdout.readline()
            except ValueError:
                self.stray_line = "a line of over 32 MiB"
                return None
            if not line:
                return None
            with suppress(ValueError, RecursionError):
                if isinstance(message := json.loads(line), dict) and "jsonrpc" in message:
                    self.heard_at, self.stray_line = time.monotonic(), None
                    return message
            if line.strip():
                self.heard_at = self.heard_at if self.stray_line else time.monotonic()
                self.stray_line = line[:4000].decode(errors="replace")
        return None

    async def close(self) -> None:
        """Stop the agent, and return once all its processes are gone."""
        if self._lifeline is not None:
            os.close(self._lifeline)
            self._lifeline = None
        assert self._process.stdin is not None
        self._process.stdin.close()
        # Not `wait`, which also waits for pipes that a stray process may be holding.
        while self._process.returncode is None:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        if self._process.returncode < 0:  # The guard itself was killed.
            await asyncio.to_thread(orphans.stop, marks(self._mark), self._kill_after)
        await asyncio.wait([self._reading_errors], timeout=1)
        self._reading_errors.cancel()

    def garbage_failure(self) -> AgentFailure:
        return AgentFailure(
            f"The agent {self.name} wrote something that is not ACP. Check its `command`.\n{self.stray_line}"
        )

    async def why_it_ended(self) -> AgentFailure:
        with suppress(TimeoutError):
            async with asyncio.timeout(0.5):
                await self._process.wait()
        await self.close()
        code, said = self._process.returncode or 0, crashes.cause_in(self._errors.decode(errors="replace"))
        if self.stray_line and not (code and said):  # A banner must not hide a crash.
            return self.garbage_failure()
        number = -code if code < 0 else code - 128
        how = (
            f"was killed by {signal.Signals(number).name}"
            if number in list(signal.Signals)
            else f"exited with code {code}"
        )
        return AgentFailure(f"The agent {self.name} {how} before it had answered.\n{said}".strip())

    async def _keep_errors(self) -> None:
        assert self._process.stderr is not None
        while data := await self._process.stderr.read(65536):
            self._errors = (self._errors + data)[-_ERROR_BYTES:]
