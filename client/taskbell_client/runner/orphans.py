"""Find and stop the processes that carry a mark in their environment, and so need not be our descendants."""

from __future__ import annotations

import os
from collections.abc import Mapping

from taskbell_client.durations import SECOND
from taskbell_client.run import now
from taskbell_client.runner import processes
from taskbell_client.runner.process_tree import TreeStop
from taskbell_client.runner.processes import Process

MAY_REMAIN = "A process that detached itself from it may still be running."
_STARTED_WITHIN_SECONDS = 30


def marks(task_id: str, attempt: int) -> dict[str, str]:
    """Variables that every process of the attempt inherits."""
    return {"TASKBELL_TASK_ID": task_id, "TASKBELL_ATTEMPT": str(attempt)}


def stop(wanted: dict[str, str], kill_after: int, command: tuple[int, int] | None = None) -> bool:
    """Block until they are gone, and say if they are. `command` is the pid and start time of the first of them."""
    return TreeStop(kill_after / SECOND, (), lambda table: find(table, wanted, command)).wait()


def find(table: dict[int, Process], wanted: Mapping[str, str], command: tuple[int, int] | None = None) -> list[Process]:
    """The marked processes with their descendants, apart from this one."""
    marked = [process for process in table.values() if wanted.items() <= processes.environment_of(process.pid).items()]
    first = table.get(command[0]) if command else None
    # The start time tells the command from a stranger that has got its pid since.
    if command and first and abs(first.age - (now() - command[1]) / SECOND) < _STARTED_WITHIN_SECONDS:
        marked.append(first)
    found = marked + processes.descendants([process.pid for process in marked], table)
    return [process for process in found if process.pid != os.getpid()]
