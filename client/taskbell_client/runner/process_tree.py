"""Stop everything that a command started, wherever it has moved to."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress

from taskbell_client.runner import processes
from taskbell_client.runner.processes import Process

Find = Callable[[dict[int, Process]], Iterable[Process]]  # Picks from the table of all processes.

_SET_CHILD_SUBREAPER = 36
_SECONDS_FOR_KILL_TO_WORK = 5
_SECONDS_TO_FREEZE = 2


def adopt_orphans() -> bool:
    """Make a process whose parent exits our child, so that none can leave the tree. False where that cannot be done."""
    try:
        import ctypes

        return sys.platform == "linux" and not ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    except (ImportError, OSError):  # Python can be built without ctypes, or linked statically.
        return False


def own_descendants(table: dict[int, Process]) -> list[Process]:
    return processes.descendants([os.getpid()], table)


class TreeStop:
    """Send TERM at once, and KILL to what is left after the grace. Call `is_over` until it says so, or `wait`.

    All processes are suspended while a signal goes round. Otherwise a shell could see its child die before its own
    signal came, and start its next line. The `spared` pids are suspended with the rest, and get neither signal.
    """

    def __init__(self, grace_seconds: float, spared: Collection[int], find: Find = own_descendants) -> None:
        self._spared = spared
        self._find = find
        self._seen: set[tuple[int, float]] = set()
        self.had_to_kill = False
        self.survivors: list[int] = []
        self._signal_all(signal.SIGTERM)
        self._kill_at = time.monotonic() + grace_seconds

    def is_over(self) -> bool:
        alive = [process.pid for process in self._alive() if process.pid not in self._spared]
        if alive and self.had_to_kill and time.monotonic() > self._kill_at + _SECONDS_FOR_KILL_TO_WORK:
            self.survivors = sorted(alive)
            return True
        if alive and time.monotonic() >= self._kill_at:
            self.had_to_kill = True
            self._signal_all(signal.SIGKILL)
        return not alive

    def wait(self) -> bool:
        """Block until it is over. True if all that were found are gone."""
        while not self.is_over():
            time.sleep(0.05)
        return not self.survivors

    def _signal_all(self, number: int) -> None:
        frozen: list[int] = []
        try:
            self._freeze(frozen)
            for pid in frozen:
                if pid not in self._spared:
                    _send(pid, number)
        finally:
            # Children first: a shell with job control takes a suspended child as the cue for its next line.
            for pid in reversed(frozen):
                _send(pid, signal.SIGCONT)

    def _freeze(self, frozen: list[int]) -> None:
        """Suspend parents before their children, and look again until no new process has appeared."""
        give_up_at = time.monotonic() + _SECONDS_TO_FREEZE
        while new := [process for process in self._alive() if process.pid not in frozen]:
            stopping = []
            for process in _parents_first(new):
                frozen.append(process.pid)
                if _send(process.pid, signal.SIGSTOP):
                    stopping.append(process.pid)
            while (stopping := list(filter(_is_executing, stopping))) and time.monotonic() < give_up_at:
                time.sleep(0.001)
            if time.monotonic() >= give_up_at + _SECONDS_TO_FREEZE:
                return  # Something that we may not signal keeps starting processes.

    def _alive(self) -> list[Process]:
        table = processes.table()
        self._seen.update(process.identity for process in self._find(table))
        alive = [process for process in table.values() if process.identity in self._seen]
        self._seen = {process.identity for process in alive}
        return alive


def _parents_first(found: Collection[Process]) -> Iterator[Process]:
    """Yield each process, followed by all of its descendants. Of two siblings, the older comes first."""
    pids = {process.pid for process in found}
    children: dict[int | None, list[Process]] = {}
    for process in sorted(found, key=lambda process: (process.started, process.pid), reverse=True):
        children.setdefault(process.parent if process.parent in pids else None, []).append(process)
    pending = children.pop(None, [])
    while pending:
        process = pending.pop()
        yield process
        pending += children.pop(process.pid, [])


def _is_executing(pid: int) -> bool:
    """Whether a process is running. One that sleeps in the kernel acts on its STOP before it runs any more code."""
    process = processes.find(pid)
    return process is not None and process.state == "R"


def _send(pid: int, number: int) -> bool:
    with suppress(OSError):
        os.kill(pid, number)
        return True
    return False
