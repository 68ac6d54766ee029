"""Tell whether the kernel killed a command for lack of memory, or Slurm ended it at its time limit."""

from __future__ import annotations

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

_SLURM_EARLY_SECONDS = 5  # The controller's clock may be ahead of ours.
_SLURM_LATE_SECONDS = 180  # It looks at limits twice a minute, and gives a job time to exit.


class MemoryKills:
    """Counts the kernel's out-of-memory kills from now on: in our control group, or else on the whole machine."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._file, self._before = None, 0
        self.is_whole_machine = False
        for file in _counters(root):
            if (count := _kills_in(file)) is not None:
                self._file, self._before, self.is_whole_machine = file, count, file.name == "vmstat"
                break

    def happened(self) -> bool:
        return self._file is not None and (_kills_in(self._file) or 0) > self._before


def _counters(root: Path) -> list[Path]:
    found, groups = [], root / "sys/fs/cgroup"
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers:
                found.append(groups / path.lstrip("/") / "memory.events")
            elif "memory" in controllers.split(","):
                # A container may see only its own group, as the root.
                found += [groups / "memory" / inner / "memory.oom_control" for inner in (path.lstrip("/"), "")]
    return [*found, root / "proc/vmstat"]


def _kills_in(file: Path) -> int | None:
    with suppress(OSError, ValueError):
        return int(f"\n{file.read_text()}".partition("\noom_kill ")[2].partition("\n")[0])
    return None


def slurm_job_at_its_limit() -> str | None:
    """The id of the Slurm job that we are in, if its time is up."""
    if not (job := os.environ.get("SLURM_JOB_ID", "")).isdigit():
        return None
    if (end := os.environ.get("SLURM_JOB_END_TIME", "")).isdigit():
        if time.time() < int(end) - _SLURM_EARLY_SECONDS:
            return None
        if time.time() < int(end) + _SLURM_LATE_SECONDS:
            return job
    # Before Slurm 23.02 there is no such variable, and it does not follow a limit that was extended.
    with suppress(OSError, subprocess.SubprocessError):
        command = ["squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T %r %L"]
        words = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=3).stdout.split()
        if {b"TIMEOUT", b"TimeLimit", b"INVALID"}.intersection(words):
            return job
    return None
