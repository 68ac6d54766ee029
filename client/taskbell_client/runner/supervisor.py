"""See one command through: pass signals on, stop it when told to, and say how it ended."""

from __future__ import annotations

import os
import queue
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress

from taskbell_client.durations import SECOND, spell_duration
from taskbell_client.reporter import MUST_STOP, Reporter
from taskbell_client.runner import endings, orphans, process_tree
from taskbell_client.runner.alerts import Alerts
from taskbell_client.runner.child import Child
from taskbell_client.runner.endings import Ending
from taskbell_client.runner.kill_causes import MemoryKills
from taskbell_client.runner.output import CapturedOutput
from taskbell_client.runner.processes import Process
from taskbell_client.runner.progress_reporter import ProgressReporter

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_SUSPENDING_SIGNALS = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_PASSED_ON = (*_ENDING_SIGNALS, signal.SIGTSTP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH)
_WINDING_UP_SECONDS = 60
_TIMED_OUT_EXIT = 124  # As timeout(1) has it.


class Supervisor:
    def __init__(
        self,
        output: CapturedOutput,
        alerts: Alerts,
        timeout: int | None,
        kill_after: int,
        while_suspended: Callable[[float], AbstractContextManager[None]],
        tells_only_failures: bool = False,
    ) -> None:
        """`while_suspended` gets the seconds until the timeout. It must wake this process then, or for a cancel."""
        self._output = output
        self._alerts = alerts
        self._memory_kills = MemoryKills()
        self._got_term = False
        self._tells_only_failures = tells_only_failures
        self._while_suspended = while_suspended
        self._deadline = float("inf")
        self._adopts_orphans = False
        self._mark: dict[str, str] = {}
        self.task_id: str | None = None  # As the ledger last gave it, once the command has ended.
        self._timeout = timeout
        self._kill_after = kill_after / SECOND
        # Signal numbers. This queue is safe to use in a signal handler.
        self._events: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._return_code: int | None = None
        self._interrupted_at = float("-inf")
        self._stop: process_tree.TreeStop | None = None
        self._stop_status = "cancelled"
        self._told_to_stop: str | None = None
        alerts.wake = self._wake
        self._catch(*_PASSED_ON)
        signal.signal(signal.SIGCHLD, lambda number, _: self._events.put(number))

    def launch(
        self, command: Sequence[str], environment: Mapping[str, str], keeps_stdout: bool, prints_to_a_terminal: bool
    ) -> Child | Ending:
        while not self._events.empty():
            if (event := self._events.get()) in _ENDING_SIGNALS:
                return Ending("cancelled", 128 + event, "Interrupted before it started.")
        self._adopts_orphans = process_tree.adopt_orphans()
        self._mark = {"TASKBELL_TASK_ID": environment["TASKBELL_TASK_ID"]}
        self._alerts.note_activity()
        keep_stdout = self._on_output if keeps_stdout else lambda _: self._alerts.note_activity()
        try:
            return Child(command, environment, keep_stdout, self._on_output, prints_to_a_terminal)
        except OSError as error:
            return endings.not_started(command, error)

    @contextmanager
    def supervising(self, child: Child, reporter: Reporter, report_every: float) -> Iterator[Ending]:
        """Supervise the command to its end.

        Reporting goes on inside the block, so a report in flight cannot delay the result.
        """
        if child.shares_our_job:
            self._catch(signal.SIGTTIN, signal.SIGTTOU)
        watch = ProgressReporter(reporter, self._output, self._alerts, report_every, self._on_status)
        watch.start()
        try:
            yield self._wait_for_ending(child, watch)
        finally:
            watch.finish()

    def _wait_for_ending(self, child: Child, watch: ProgressReporter) -> Ending:
        if self._timeout:
            self._deadline = time.monotonic() + self._timeout / SECOND
        try:
            while not self._is_over(child, watch):
                self._stop_if_due(child)
                self._alerts.check()
                with suppress(queue.Empty):
                    self._handle(self._events.get(timeout=0.05 if self._stop else 0.25), child, watch)
            # A Ctrl-C may have ended the command before its own signal was looked at.
            while not self._events.empty():
                event = self._events.get()
                self._got_term |= event == signal.SIGTERM
                if event == signal.SIGINT:
                    self._interrupted_at = time.monotonic()
            self._alerts.catch_up()  # First, so that no relay is left waiting for the search.
        finally:
            child.finish()
        self._alerts.finish()
        self.task_id = watch.task_id
        return self._ending(child)

    def _catch(self, *numbers: int) -> None:
        for number in numbers:
            # What was ignored, as under nohup, stays ignored, for the command too.
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda number, _: self._events.put(number))

    def _on_status(self, status: str) -> None:
        """Take the status of a task that has ended in the ledger. Any thread may call it."""
        if status in MUST_STOP:
            self._told_to_stop = status
            self._wake()

    def _wake(self) -> None:
        self._events.put(signal.SIGCHLD)

    def _on_output(self, data: bytes) -> None:
        self._output.write(data)
        self._alerts.feed(data)

    def _handle(self, event: int, child: Child, watch: ProgressReporter) -> None:
        self._got_term |= event == signal.SIGTERM
        if event != signal.SIGCHLD:
            if child.pass_on(event) and event == signal.SIGINT:
                self._interrupted_at = time.monotonic()
            if event in _SUSPENDING_SIGNALS and not child.keyboard:
                self._suspend(child, watch)

    def _stop_if_due(self, child: Child) -> None:
        status = self._told_to_stop or ("timed_out" if time.monotonic() >= self._deadline else None)
        if status and self._stop is None:
            self._stop, self._stop_status = (
                process_tree.TreeStop(self._kill_after, child.helper_pids, self._find),
                status,
            )

    def _find(self, table: dict[int, Process]) -> list[Process]:
        return process_tree.own_descendants(table) + ([] if self._adopts_orphans else orphans.find(table, self._mark))

    def _is_over(self, child: Child, watch: ProgressReporter) -> bool:
        with suppress(ChildProcessError):
            # Any child, since orphans come to us too.
            while (reaped := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = reaped
                if pid == child.pid and not os.WIFSTOPPED(status):
                    self._return_code = os.waitstatus_to_exitcode(status)
                elif pid == child.pid and child.keyboard:
                    self._suspend(child, watch)
        if self._stop:
            return self._stop.is_over() and (self._return_code is not None or bool(self._stop.survivors))
        return self._return_code is not None

    def _suspend(self, child: Child, watch: ProgressReporter) -> None:
        """Stop until the shell continues this job, or it must end. One that is being ended is not suspended."""
        if self._stop:
            child.pass_on(signal.SIGCONT)
            return
        if child.keyboard:
            child.keyboard.pause()
        with watch.reporting:
            with self._while_suspended(self._deadline - time.monotonic()):
                handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
                signal.raise_signal(signal.SIGTSTP)
                signal.signal(signal.SIGTSTP, handler)
            # Before the command goes on, so that after a cancel it runs nothing more.
            watch.report({"text": "Resumed."})
        self._alerts.note_activity()
        self._stop_if_due(child)
        if child.keyboard:
            child.keyboard.resume()
        child.pass_on(signal.SIGWINCH)
        child.pass_on(signal.SIGCONT)

    def _ending(self, child: Child) -> Ending:
        code = self._return_code or 0
        exit_code = endings.shell_code(code)
        if self._stop:
            how = endings.how_it_stopped(self._stop, found_all=self._adopts_orphans)
            if self._stop_status == "timed_out":
                limit = f" of {spell_duration(self._timeout)}" if self._timeout else ""
                return Ending("timed_out", _TIMED_OUT_EXIT, f"It reached its timeout{limit}. {how}", True)
            return Ending("cancelled", exit_code or 128 + signal.SIGTERM, f"It was cancelled. {how}", True)
        # A command that shrugged off a Ctrl-C, and ended by itself later on, was not cancelled.
        winding_up = _WINDING_UP_SECONDS if code else self._kill_after
        if code == -signal.SIGINT or time.monotonic() - self._interrupted_at < winding_up:
            how = f" Exit code {code}." if 0 < code != 128 + signal.SIGINT else ""
            return Ending("cancelled", exit_code, f"Interrupted with Ctrl-C.{how}")
        if error := next((relay.write_error for relay in child.relays if relay.write_error), None):
            return Ending("failed", exit_code or 1, f"Its output could not be written: {error.strerror}.", True)
        if exit_code == 128 + signal.SIGPIPE and any(relay.reader_left for relay in child.relays):
            # `head` leaves on purpose and a broken `gzip` does not, and only the shell can tell them apart.
            status: endings.Status = "failed" if self._tells_only_failures else "cancelled"
            return Ending(status, exit_code, "It was stopped early, because the program that read its output had left.")
        return endings.exited(code, self._memory_kills, self._got_term)
