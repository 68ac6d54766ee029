"""Read this machine's processes: from /proc on Linux, and from `ps` elsewhere."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# Python sets the first as it starts in the C locale. On macOS, the system and Python's launcher set the others.
SET_AT_START_UP = ("LC_CTYPE", "__CF_USER_TEXT_ENCODING", "__PYVENV_LAUNCHER__")
HAS_PROC = sys.platform == "linux"
_KERN_PROCARGS2 = (1, 49)
_LONGEST_ARGUMENTS = 1024 * 1024


class Process(NamedTuple):
    pid: int
    parent: int
    state: str  # As `ps` has it: R is running, and T is stopped.
    started: float  # Seconds since the boot on Linux, and since the epoch elsewhere.

    @property
    def identity(self) -> tuple[int, float]:
        """A value that tells it from a later process with the same pid."""
        return self.pid, self.started

    @property
    def age(self) -> float:
        """Seconds since it started."""
        now = float(Path("/proc/uptime").read_text().split()[0]) if HAS_PROC else time.time()
        return max(0, now - self.started)


def table() -> dict[int, Process]:
    """Every process that has not ended, by pid."""
    if not HAS_PROC:
        return _from_ps("-A")
    pids = map(int, filter(str.isdigit, os.listdir("/proc")))  # noqa: PTH208
    return {process.pid: process for process in map(_from_proc, pids) if process}


def find(pid: int) -> Process | None:
    """Look up a process. None if it has ended."""
    return _from_proc(pid) if HAS_PROC else _from_ps("-p", str(pid)).get(pid)


def is_alive(pid: int) -> bool:
    return find(pid) is not None


def descendants(pids: Iterable[int], among: dict[int, Process]) -> list[Process]:
    children: dict[int, list[Process]] = {}
    for process in among.values():
        children.setdefault(process.parent, []).append(process)
    found = [child for pid in pids for child in children.pop(pid, [])]
    for process in found:  # It grows as it is read.
        found += children.pop(process.pid, [])
    return found


def arguments_of(pid: int) -> list[str]:
    """Return a process's arguments. Empty if they cannot be read."""
    return _strings_of(pid, "cmdline")


def environment_of(pid: int) -> dict[str, str]:
    """Return a process's environment as it was at its start. Empty if it cannot be read."""
    pairs = (text.partition("=") for text in _strings_of(pid, "environ"))
    return {name: value for name, _, value in pairs}


def caller_environment() -> dict[str, str]:
    """This process's environment, without the changes that Python made as it started. Give commands this one."""
    environment = dict(os.environ)
    if given := environment_of(os.getpid()):
        for name in SET_AT_START_UP:
            environment.pop(name, None)
        environment |= {name: given[name] for name in SET_AT_START_UP if name in given}
    return environment


def _from_proc(pid: int) -> Process | None:
    try:
        fields = _read_proc(pid, "stat").rpartition(b")")[2].split()
        state, parent, threads, ticks = fields[0].decode(), int(fields[1]), int(fields[17]), int(fields[19])
    except (OSError, IndexError):
        return None
    if state in "ZX" and threads <= 1:  # A process whose first thread has exited looks like a zombie too.
        return None
    return Process(pid, parent, state, ticks / os.sysconf("SC_CLK_TCK"))


def _read_proc(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
        return file.read()


def _from_ps(*which: str) -> dict[int, Process]:
    from calendar import timegm

    command = ["ps", *which, "-o", "pid=", "-o", "ppid=", "-o", "state=", "-o", "lstart="]
    environment = {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, text=True, start_new_session=True) as ps:
        lines = ps.communicate()[0].splitlines()
    months = "JanFebMarAprMayJunJulAugSepOctNovDec"
    found = {}
    for pid, parent, state, _, month, day, clock, year in map(str.split, lines):
        if int(pid) != ps.pid and state[0] != "Z":
            started = timegm((int(year), months.index(month) // 3 + 1, int(day), *map(int, clock.split(":"))))
            found[int(pid)] = Process(int(pid), int(parent), state[0], started)
    return found


def _strings_of(pid: int, name: str) -> list[str]:
    strings: list[bytes] = []
    if HAS_PROC:
        with suppress(OSError):
            strings = _read_proc(pid, name).rstrip(b"\0").split(b"\0")
    elif sys.platform == "darwin":
        arguments, environment = split_procargs(_procargs(pid))
        strings = arguments if name == "cmdline" else environment
    return list(map(os.fsdecode, strings)) if any(strings) else []


def _procargs(pid: int) -> bytes:
    import ctypes

    key = (ctypes.c_int * 3)(*_KERN_PROCARGS2, pid)
    size = ctypes.c_size_t(min(_LONGEST_ARGUMENTS, os.sysconf("SC_ARG_MAX")))
    buffer = ctypes.create_string_buffer(size.value)
    failed = ctypes.CDLL(None).sysctl(key, 3, buffer, ctypes.byref(size), None, ctypes.c_size_t(0))
    return b"" if failed else buffer.raw[: size.value]


def split_procargs(data: bytes) -> tuple[list[bytes], list[bytes]]:
    """Split what macOS keeps of a process: a count, the program's path, padding, the arguments, the environment."""
    count = int.from_bytes(data[:4], sys.byteorder)
    strings = [*data[4:].partition(b"\0")[2].lstrip(b"\0").split(b"\0"), b""]
    rest = [*strings[count:], b""]
    return strings[:count], rest[: rest.index(b"")]
