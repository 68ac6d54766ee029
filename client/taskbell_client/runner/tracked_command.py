"""Run a command as a task: register it, supervise it, and put its result together."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from taskbell_client.file_names import LOG
from taskbell_client.reporter import with_notes
from taskbell_client.run import now
from taskbell_client.runner import attachments, suspension
from taskbell_client.runner.alerts import Alerts
from taskbell_client.runner.child import Child
from taskbell_client.runner.endings import Ending
from taskbell_client.runner.output import CapturedOutput
from taskbell_client.runner.spooled_run import SpooledRun
from taskbell_client.runner.supervisor import Supervisor
from taskbell_client.scrubbing import Scrubber, secrets_in_command
from taskbell_client.text import clip, plural
from taskbell_client.transport import Json

_LINES_OF_SUMMARY = 5
_PROBLEMS_SHOWN = 3
_PROBLEM_WIDTH = 150
_BLOCK = 1024 * 1024


class Job(NamedTuple):
    command: Sequence[str]
    environment: Mapping[str, str]
    kill_after: int
    timeout: int | None = None
    attach: Sequence[str] = ()
    keeps_stdout: bool = True  # Output that is piped to another step is not shown.
    prints_to_a_terminal: bool = False  # Give it one, since most programs hold their output back from a pipe.
    alert_if_quiet: int | None = None
    alert_on: str | None = None
    tells_only_failures: bool = False  # As a check does, so an ending that may be a failure must count as one.


class TrackedCommand:
    def __init__(self, job: Job, spooled: SpooledRun, scrub: Scrubber) -> None:
        self._job = job
        self._spooled = spooled
        self._run = spooled.run
        self._inline_secrets = secrets_in_command(job.command)
        self._scrub = scrub.including(self._inline_secrets) if self._inline_secrets else scrub
        # Until the ledger has given the task an id, its run id finds it.
        self._task_id = self._run.task_id or self._run.key

    def run(self, registered: Callable[[Json], None] = lambda _: None) -> Ending:
        """Run the command, and report it. Raises `Refused` before the command starts, and nothing after."""
        job, spooled = self._job, self._spooled
        spooled.reserve()
        output = CapturedOutput(spooled.folder, self._scrub)
        alerts = Alerts(job.alert_if_quiet, job.alert_on, self._scrub)
        while_suspended = partial(suspension.reporting_meanwhile, spooled.connector, self._run)
        supervisor = Supervisor(output, alerts, job.timeout, job.kill_after, while_suspended, job.tells_only_failures)
        if self._run.task_id is None and (task := spooled.register()):
            self._task_id = task["taskId"]
            registered(task)
        names = {"TASKBELL_TASK_ID": self._task_id, "TASKBELL_STATE_DIR": str(spooled.connector.folder)}
        unprepared = self._prepare()
        before = {} if unprepared else attachments.versions(job.attach)
        child = unprepared or supervisor.launch(
            job.command, {**job.environment, **names}, job.keeps_stdout, job.prints_to_a_terminal
        )
        if isinstance(child, Child):
            self._run.pid = child.pid
            spooled.save()
            with supervisor.supervising(child, spooled.reporter, spooled.report_every) as ending:
                self._task_id = supervisor.task_id or self._task_id
                self._keep_result(ending, output, job.attach, before)
        else:
            ending = child
            self._keep_result(ending, output, () if unprepared else job.attach, before)
        if self._run.result and (unsent := alerts.due.get("match")):
            note = ": ".join(filter(None, ("taskbell", unsent["text"], unsent.get("output"))))
            self._run.result = with_notes(self._run.result, [note], is_command=True)
        spooled.hand_over()
        if isinstance(child, Child) and not ending.is_our_doing:
            child.wait_for_readers()
        return ending

    def _prepare(self) -> Ending | None:
        """Do any last work before the command starts. Returning an ending keeps it from starting."""
        return None

    def _follow_up(self, ending: Ending) -> dict[str, str]:
        """Return the files without which the result must not count.

        It is the first call after the command has ended.
        """
        return {}

    def _more_to_report(self) -> Json:
        """Return further fields of the result. It is called after `_follow_up`."""
        return {}

    def _hidden_output(self) -> Path | None:
        """Return output that was not shown, but that the log must keep. It is called after `_follow_up`."""
        return None

    def _keep_result(
        self, ending: Ending, output: CapturedOutput, attach: Sequence[str], before: Mapping[Path, attachments.Version]
    ) -> None:
        warn = self._spooled.warn
        if ending.is_our_doing:
            warn(ending.cause)
        succeeded, see_log = ending.status == "succeeded", f"taskbell tasks log {self._task_id}"
        self._run.ended_at, self._run.files = now(), self._follow_up(ending)
        cause, hidden, more = self._scrub(ending.cause), self._hidden_output(), self._more_to_report()
        if hidden and not succeeded:
            cause += f" What it printed is in its log: {see_log}"
        whole, cut = output.whole(), f"[… cut. The rest: {see_log}]\n"
        printed = whole
        if whole is None:
            printed = cut + (output.last_lines(_LINES_OF_SUMMARY) if succeeded else output.explanation())

        def save(*more_lines: str) -> None:
            text = "\n".join(filter(None, (cause, printed, *more_lines)))
            self._run.result = {"status": ending.status, "summary" if succeeded else "error": text, **more}
            self._spooled.save()

        save()  # Before the other files, which take time.
        if hidden:
            with suppress(OSError), hidden.open("rb") as file:
                output.add_to_log("Its standard output", iter(partial(file.read, _BLOCK), b""))
        attached, problems = attachments.gather(attach, self._spooled.folder, before)
        problems = list(map(self._scrub, problems))
        for problem in problems:
            warn(problem)
        shown = [clip(problem, _PROBLEM_WIDTH) for problem in problems[:_PROBLEMS_SHOWN]]
        if shown != problems:
            output.add_to_log("Problems with its files", (f"{problem}\n".encode() for problem in problems))
            shown.append(f"{plural(len(problems), 'problem')} with files, in full: {see_log}")
        self._run.files |= attached | ({LOG: str(log)} if (log := output.finished_log()) else {})
        if log and whole is None and not succeeded:
            printed = cut + output.explanation(log)
        save(*(f"taskbell: {problem}" for problem in shown))
