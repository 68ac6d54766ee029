"""Find and stop the processes that carry a mark in their environment, and so need not be our descendants."""

import os
from collections.abc import Mapping
from contextlib import suppress

import psutil

from bot.supervisor.process_tree import TreeStop
from ledger.timing import SECOND

MAY_REMAIN = "A process that detached itself from it may still be running."
_STARTED_WITHIN_SECONDS = 30


def marks(task_id: str, attempt: int) -> dict[str, str]:
    """Variables that every process of the attempt inherits."""
    return {"TASKBELL_TASK_ID": task_id, "TASKBELL_ATTEMPT": str(attempt)}


def stop(wanted: dict[str, str], kill_after: int, command: tuple[int, int] | None = None) -> bool:
    """Block until they are gone, and say if they are. `command` is the pid and start time of the first of them."""
    return TreeStop(kill_after / SECOND, (), lambda: find(wanted, command)).wait()


def find(wanted: Mapping[str, str], command: tuple[int, int] | None = None) -> set[psutil.Process]:
    """The marked processes with their descendants, apart from this one."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            # The start time tells the command from a stranger that has got its pid since.
            is_command = (
                command
                and process.pid == command[0]
                and abs(process.create_time() - command[1] / SECOND) < _STARTED_WITHIN_SECONDS
            )
            if process not in found and (is_command or wanted.items() <= process.environ().items()):
                found |= {process, *process.children(recursive=True)}
    return {process for process in found if process.pid != os.getpid()}
