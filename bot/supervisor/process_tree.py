"""Stop everything that a command started, wherever it has moved to."""

import ctypes
import signal
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress

import psutil

from bot.processes import is_alive

Find = Callable[[], Iterable[psutil.Process]]

_SET_CHILD_SUBREAPER = 36
_SECONDS_FOR_KILL_TO_WORK = 5
_SECONDS_TO_FREEZE = 2


def adopt_orphans() -> bool:
    """Make a process whose parent exits our child, so that none can leave the tree. False where that cannot be done."""
    return sys.platform == "linux" and not ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


class TreeStop:
    """Send TERM at once, and KILL to what is left after the grace. Call `is_over` until it says so, or `wait`.

    All processes are suspended while a signal goes round. Otherwise a shell could see its child die before its own
    signal came, and start its next line. The `spared` pids are suspended with the rest, and get neither signal.
    """

    def __init__(self, grace_seconds: float, spared: Collection[int], find: Find = descendants) -> None:
        self._spared = spared
        self._find = find
        self._seen: set[psutil.Process] = set()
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
        frozen: list[psutil.Process] = []
        try:
            self._freeze(frozen)
            for process in frozen:
                if process.pid not in self._spared:
                    _send(process, number)
        finally:
            # Children first: a shell with job control takes a suspended child as the cue for its next line.
            for process in reversed(frozen):
                _send(process, signal.SIGCONT)

    def _freeze(self, frozen: list[psutil.Process]) -> None:
        """Suspend parents before their children, and look again until no new process has appeared."""
        give_up_at = time.monotonic() + _SECONDS_TO_FREEZE
        while new := self._alive().difference(frozen):
            stopping = []
            for process in _parents_first(new):
                frozen.append(process)
                if _send(process, signal.SIGSTOP):
                    stopping.append(process)
            while (stopping := list(filter(_is_executing, stopping))) and time.monotonic() < give_up_at:
                time.sleep(0.001)
            if time.monotonic() >= give_up_at + _SECONDS_TO_FREEZE:
                return  # Something that we may not signal keeps starting processes.

    def _alive(self) -> set[psutil.Process]:
        self._seen = set(filter(is_alive, self._seen.union(self._find())))
        return self._seen


def _parents_first(processes: Collection[psutil.Process]) -> Iterator[psutil.Process]:
    """Each is followed by all of its descendants. Of two siblings, the older comes first."""
    pids = {process.pid for process in processes}
    children: dict[int | None, list[tuple[float, int, psutil.Process]]] = {}
    for process in processes:
        parent, started = None, 0.0
        with suppress(psutil.Error):
            parent, started = process.ppid(), process.create_time()
        children.setdefault(parent if parent in pids else None, []).append((started, process.pid, process))
    pending = sorted(children.pop(None, []), reverse=True)
    while pending:
        _, pid, process = pending.pop()
        yield process
        pending += sorted(children.pop(pid, []), reverse=True)


def _is_executing(process: psutil.Process) -> bool:
    """One that sleeps in the kernel acts on its STOP before it runs any more of its own code."""
    with suppress(psutil.Error):
        return process.status() == psutil.STATUS_RUNNING
    return False


def _send(process: psutil.Process, number: int) -> bool:
    with suppress(psutil.Error):
        process.send_signal(number)
        return True
    return False
