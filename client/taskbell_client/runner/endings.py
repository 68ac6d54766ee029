"""Say how a command ended, in a sentence."""

from __future__ import annotations

import shlex
import signal
from collections.abc import Sequence
from typing import Literal, NamedTuple

from taskbell_client.runner import kill_causes, orphans
from taskbell_client.runner.kill_causes import MemoryKills
from taskbell_client.runner.process_tree import TreeStop

Status = Literal["succeeded", "failed", "timed_out", "cancelled"]

_SHELL_SYNTAX = frozenset(" \t\n;&|<>$`*(")


class Ending(NamedTuple):
    status: Status
    exit_code: int
    cause: str = ""
    is_our_doing: bool = False  # The command's own output does not explain it, so the user must be told.


def not_started(command: Sequence[str], error: OSError) -> Ending:
    is_missing = isinstance(error, FileNotFoundError)
    cause = f"Could not start {' '.join(command[0].split())}: {error.strerror}."
    if is_missing and len(command) == 1 and _SHELL_SYNTAX.intersection(command[0]):
        line = "'...'" if "\n" in command[0] else shlex.quote(command[0])
        cause += f" For a line of shell, use: sh -c {line}"
    return Ending("failed", 127 if is_missing else 126, cause, True)


def exited(code: int, memory_kills: MemoryKills, got_term: bool) -> Ending:
    """Describe the exit of a command that we did not stop. A negative `code` is the signal that killed it."""
    if not code:
        return Ending("succeeded", 0)
    exit_code = shell_code(code)
    how = f"Killed by signal {_signal_name(-code)}." if code < 0 else f"Exit code {code}."
    was_killed = exit_code == 128 + signal.SIGKILL
    if memory_kills.happened():
        if was_killed and not memory_kills.is_whole_machine:
            return Ending("failed", exit_code, f"Out of memory: the kernel killed it. {how}")
        if was_killed or not memory_kills.is_whole_machine:
            how += " While it ran, the kernel killed a process for being out of memory."
    was_signalled = got_term or was_killed or exit_code == 128 + signal.SIGTERM
    if was_signalled and (job := kill_causes.slurm_job_at_its_limit()):
        return Ending("timed_out", exit_code, f"Slurm job {job} reached its time limit. {how}")
    return Ending("failed", exit_code, how)


def shell_code(code: int) -> int:
    return 128 - code if code < 0 else code


def how_it_stopped(stop: TreeStop, *, found_all: bool) -> str:
    if stop.survivors:
        return f"Could not stop pid {', '.join(map(str, stop.survivors))}."
    killed = "It ignored TERM, and was killed." if stop.had_to_kill else ""
    if found_all:
        return killed or "All its processes are gone."
    return f"{killed or 'It was stopped.'} {orphans.MAY_REMAIN}"


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in list(signal.Signals) else str(number)
