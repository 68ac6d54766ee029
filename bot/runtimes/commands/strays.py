"""Stop the processes that carry a mark in their environment, when their supervisor no longer can."""

import os
import signal
import time
from contextlib import suppress

import psutil

from bot.processes import is_alive
from ledger.timing import SECOND

_KILL_ROUNDS = 5
_STARTED_WITHIN_SECONDS = 30


def marks(task_id: str, attempt: int) -> dict[str, str]:
    """Variables that every process of the attempt inherits."""
    return {"TASKBELL_TASK_ID": task_id, "TASKBELL_ATTEMPT": str(attempt)}


def stop(wanted: dict[str, str], kill_after: int, command: tuple[int, int] | None = None) -> bool:
    """Blocks until they are gone, and says if they are. `command` is the pid and start time of the first of them."""
    found: set[psutil.Process] = set()
    for number, seconds in ((signal.SIGTERM, kill_after / SECOND), *[(signal.SIGKILL, 1.0)] * _KILL_ROUNDS):
        found = {process for process in found | _find(wanted, command) if is_alive(process)}
        if not found:
            return True
        for process in found:
            with suppress(psutil.Error):
                process.send_signal(number)
        deadline = time.monotonic() + seconds
        while any(map(is_alive, found)) and time.monotonic() < deadline:
            time.sleep(0.05)
    return not any(map(is_alive, found))


def _find(wanted: dict[str, str], command: tuple[int, int] | None) -> set[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            # The start time tells the command from a stranger that has got its pid since.
            is_command = (
                command
                and process.pid == command[0]
                and abs(process.create_time() - command[1] / SECOND) < _STARTED_WITHIN_SECONDS
            )
            if is_command or wanted.items() <= process.environ().items():
                found |= {process, *process.children(recursive=True)}
    return {process for process in found if process.pid != os.getpid()}
