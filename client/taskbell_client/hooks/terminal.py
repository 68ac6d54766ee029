"""Signs that the user has dealt with a permission request at the terminal, for which agents call no hook."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from taskbell_client.runner import processes

_COARSEST_TIME_NS = 8 * 10**9
_QUOTING = re.compile(r"""['"\\\s]""")


class Keyboard:
    """Notices input to any of the user's terminals in which a program runs, by the terminal's access time.

    Codex runs its hooks from a daemon, so they cannot tell which of its terminals is theirs.
    """

    def __init__(self, program: str) -> None:
        self._read_at: dict[Path, int] = {}
        for path in set(_terminals_of(program)):
            with suppress(OSError):
                times = path.stat()
                with suppress(OSError):  # Linux leaves the time alone if it is less than eight seconds old.
                    os.utime(path, ns=(times.st_atime_ns - _COARSEST_TIME_NS, times.st_mtime_ns))
                self._read_at[path] = path.stat().st_atime_ns

    def was_used(self) -> bool:
        with suppress(OSError):
            return any(path.stat().st_atime_ns > read_at for path, read_at in self._read_at.items())
        return False


class CommandStart:
    """Notices Claude Code starting a command. Its next hook comes only when the command has ended."""

    def __init__(self, command: str, agent_pid: int) -> None:
        self._wanted = _QUOTING.sub("", f"eval {command}")
        self._agent_pid = agent_pid
        self._earlier = set(self._matches())

    def has_happened(self) -> bool:
        return not self._earlier.issuperset(self._matches())

    def _matches(self) -> Iterator[int]:
        for process in processes.descendants([self._agent_pid], processes.table()):
            if self._wanted in _QUOTING.sub("", "".join(processes.arguments_of(process.pid))):
                yield process.pid


def _terminals_of(program: str) -> Iterator[Path]:
    if not processes.HAS_PROC:
        command = ["/bin/ps", "-U", str(os.getuid()), "-o", "tty=", "-o", "comm="]
        for line in subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines():
            terminal, _, name = line.strip().partition(" ")
            if Path(name.strip()).name == program and terminal.startswith("tty"):
                yield Path("/dev", terminal)
        return
    for pid in processes.table():
        with suppress(OSError, IndexError):
            if Path(processes.arguments_of(pid)[0]).name == program:
                path = Path(f"/proc/{pid}/fd/0").readlink()
                if str(path).startswith(("/dev/pts/", "/dev/tty")) and path.stat().st_uid == os.getuid():
                    yield path
