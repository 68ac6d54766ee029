"""Report the end of a process that somebody else started."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

from taskbell_client.durations import SECOND
from taskbell_client.outcome_unknown import EXIT_UNKNOWN
from taskbell_client.reporter import MUST_STOP
from taskbell_client.run import now
from taskbell_client.runner import endings, processes
from taskbell_client.runner.process_tree import TreeStop
from taskbell_client.runner.processes import Process
from taskbell_client.runner.spooled_run import SpooledRun
from taskbell_client.transport import Json, ReportError

_LOOK_EVERY_SECONDS = 0.25


class Follower:
    def __init__(self, process: Process, spooled: SpooledRun, kill_after: int) -> None:
        self._process = process
        self._spooled = spooled
        self._kill_after = kill_after
        self._interrupted_by: list[int] = []
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # The process may well outlive this terminal.
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda number, _: self._interrupted_by.append(number))

    def follow(self) -> int:
        """Wait for the end, report it, and give our own exit code."""
        run = self._spooled.run
        (exit_code, run.result), run.ended_at = self._wait(), now()
        self._spooled.save()
        self._spooled.hand_over()
        return exit_code

    def _wait(self) -> tuple[int, Json]:
        report_at = 0.0
        while self._is_running(processes.find(self._process.pid)):
            if self._interrupted_by:
                error = f"It is no longer followed. It was left running, as pid {self._process.pid}."
                return 128 + self._interrupted_by[0], {"status": "cancelled", "error": error}
            if time.monotonic() >= report_at:
                with suppress(ReportError):
                    if self._spooled.reporter.progress({})["status"] in MUST_STOP:
                        return 128 + signal.SIGTERM, self._stop()
                report_at = time.monotonic() + self._spooled.report_every
            time.sleep(_LOOK_EVERY_SECONDS)
        return 0, {"status": "lost", "error": EXIT_UNKNOWN}

    def _stop(self) -> Json:
        stop = TreeStop(self._kill_after / SECOND, (), self._tree)
        stop.wait()
        error = f"It was cancelled. {endings.how_it_stopped(stop, found_all=False)}"
        self._spooled.warn(error)
        return {"status": "cancelled", "error": error}

    def _tree(self, table: dict[int, Process]) -> list[Process]:
        pid = self._process.pid
        found = [table[pid], *processes.descendants([pid], table)] if self._is_running(table.get(pid)) else []
        return [process for process in found if process.pid != os.getpid()]

    def _is_running(self, found: Process | None) -> bool:
        return found is not None and found.identity == self._process.identity
