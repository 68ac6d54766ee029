"""See one command through: pass signals on, stop it when told to, and say how it ended."""

import os
import queue
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from bot.runtimes.commands import tree
from bot.runtimes.commands.child import Child
from bot.runtimes.commands.output import CapturedOutput
from bot.runtimes.commands.watch import Watch
from ledger.tasks import Status
from ledger.timing import SECOND, spell_duration
from taskbell_client.reporter import Reporter

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_SUSPENDING_SIGNALS = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_PASSED_ON = (*_ENDING_SIGNALS, signal.SIGTSTP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH)
_WINDING_UP_SECONDS = 60
_TIMED_OUT_EXIT = 124  # As timeout(1) has it.


@dataclass(frozen=True)
class Ending:
    status: Status
    exit_code: int
    cause: str = ""
    is_our_doing: bool = False  # The command's own output does not explain it, so the user must be told.


class Supervisor:
    def __init__(self, output: CapturedOutput, timeout: int | None, kill_after: int) -> None:
        self._output = output
        self._timeout = timeout
        self._kill_after = kill_after / SECOND
        # Signal numbers, and statuses that the ledger answered. This queue is safe to use in a signal handler.
        self._events: queue.SimpleQueue[int | str] = queue.SimpleQueue()
        self._return_code: int | None = None
        self._interrupted_at = float("-inf")
        self._stop: tree.TreeStop | None = None
        self._stop_status = Status.CANCELLED
        self._catch(*_PASSED_ON)
        signal.signal(signal.SIGCHLD, lambda number, _: self._events.put(number))

    def launch(self, command: Sequence[str], environment: Mapping[str, str], keeps_stdout: bool) -> Child | Ending:
        while not self._events.empty():
            if (event := self._events.get()) in _ENDING_SIGNALS:
                return Ending(Status.CANCELLED, 128 + int(event), "Interrupted before it started.")
        tree.adopt_orphans()
        try:
            return Child(command, environment, self._output.write, keeps_stdout)
        except OSError as error:
            exit_code = 127 if isinstance(error, FileNotFoundError) else 126
            return Ending(Status.FAILED, exit_code, f"Could not start {command[0]}: {error.strerror}.", True)

    @contextmanager
    def seeing_through(self, child: Child, reporter: Reporter, report_every: float) -> Iterator[Ending]:
        """The watch runs on inside the block, so that a report in flight cannot delay the saving of the result."""
        if child.shares_our_job:
            self._catch(signal.SIGTTIN, signal.SIGTTOU)
        watch = Watch(reporter, self._output, report_every, self._events.put)
        watch.start()
        try:
            yield self._wait_for_ending(child, watch)
        finally:
            watch.finish()

    def _wait_for_ending(self, child: Child, watch: Watch) -> Ending:
        deadline = time.monotonic() + self._timeout / SECOND if self._timeout else float("inf")
        try:
            while not self._is_over(child, watch):
                if time.monotonic() >= deadline:
                    self._begin_stop(child, Status.TIMED_OUT)
                with suppress(queue.Empty):
                    self._handle(self._events.get(timeout=0.05 if self._stop else 0.25), child, watch)
            # A Ctrl-C may have ended the command before its own signal was looked at.
            while not self._events.empty():
                if self._events.get() == signal.SIGINT:
                    self._interrupted_at = time.monotonic()
        finally:
            child.finish()
        return self._ending(child)

    def _catch(self, *numbers: int) -> None:
        for number in numbers:
            # What was ignored, as under nohup, stays ignored, for the command too.
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda number, _: self._events.put(number))

    def _handle(self, event: int | str, child: Child, watch: Watch) -> None:
        if isinstance(event, str):
            if event in (Status.CANCELLED, Status.TIMED_OUT):
                self._begin_stop(child, Status(event))
        elif event != signal.SIGCHLD:
            if child.pass_on(event) and event == signal.SIGINT:
                self._interrupted_at = time.monotonic()
            if event in _SUSPENDING_SIGNALS and not child.keyboard:
                self._suspend(child, watch)

    def _begin_stop(self, child: Child, status: Status) -> None:
        if self._stop is None:
            self._stop, self._stop_status = tree.TreeStop(self._kill_after, child.helper_pids), status

    def _is_over(self, child: Child, watch: Watch) -> bool:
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

    def _suspend(self, child: Child, watch: Watch) -> None:
        """Stop until the shell continues this job."""
        if child.keyboard:
            child.keyboard.pause()
        with watch.reporting:
            handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTSTP)
            signal.signal(signal.SIGTSTP, handler)
        if child.keyboard:
            child.keyboard.resume()
        child.pass_on(signal.SIGWINCH)
        child.pass_on(signal.SIGCONT)

    def _ending(self, child: Child) -> Ending:
        code = self._return_code or 0
        exit_code = 128 - code if code < 0 else code
        if self._stop:
            how = "It ignored TERM, and was killed." if self._stop.had_to_kill else "All its processes are gone."
            if self._stop.survivors:
                how = f"Could not stop pid {', '.join(map(str, self._stop.survivors))}."
            if self._stop_status is Status.TIMED_OUT:
                limit = f" of {spell_duration(self._timeout)}" if self._timeout else ""
                return Ending(Status.TIMED_OUT, _TIMED_OUT_EXIT, f"It reached its timeout{limit}. {how}", True)
            return Ending(Status.CANCELLED, exit_code or 128 + signal.SIGTERM, f"It was cancelled. {how}", True)
        # A command that shrugged off a Ctrl-C, and ended by itself later on, was not cancelled.
        winding_up = _WINDING_UP_SECONDS if code else self._kill_after
        if code == -signal.SIGINT or time.monotonic() - self._interrupted_at < winding_up:
            how = f" Exit code {code}." if 0 < code != 128 + signal.SIGINT else ""
            return Ending(Status.CANCELLED, exit_code, f"Interrupted with Ctrl-C.{how}")
        if error := next((relay.write_error for relay in child.relays if relay.write_error), None):
            return Ending(Status.FAILED, exit_code or 1, f"Its output could not be written: {error.strerror}.", True)
        if code < 0:
            return Ending(Status.FAILED, exit_code, f"Killed by signal {_signal_name(-code)}.")
        return Ending(Status.FAILED, code, f"Exit code {code}.") if code else Ending(Status.SUCCEEDED, 0)


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in list(signal.Signals) else str(number)
