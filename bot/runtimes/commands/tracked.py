"""Run a command as a task: register it, supervise it, and make sure that its result gets to the ledger."""

import os
import shlex
import socket
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from bot.runtimes.commands import attachments, retrier
from bot.runtimes.commands.output import CapturedOutput
from bot.runtimes.commands.supervisor import Ending, Supervisor
from bot.runtimes.commands.titles import default_title
from bot.runtimes.commands.transports import connector
from bot.settings.provider import SettingsProvider
from ledger.files import LOG
from ledger.tasks import Status
from ledger.text import clip
from ledger.timing import SECOND
from taskbell_client.reporter import Reporter
from taskbell_client.run import Run, Service, now
from taskbell_client.spool import Entry, Spool
from taskbell_client.transport import Json, Refused, ReportError, Transport, Unreachable

_LEASE_SECONDS = 30
_LINES_OF_SUMMARY = 5
_LINES_OF_ERROR = 10


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    request: Json  # Fields of the API's create call, such as the place and the label.
    timeout: int | None = None
    kill_after: int | None = None
    attach: Sequence[str] = ()


class TrackedCommand:
    def __init__(
        self, settings: SettingsProvider, job: Job, service: Service | None, warn: Callable[[str], None]
    ) -> None:
        self._settings = settings
        self._job = job
        self._warn = warn
        self._spool = Spool(settings.folder.spool)
        self._run = Run(self._request(), service)
        self._run.request["runId"] = self._run.key
        self._entry: Entry | None = None

    def run(self, registered: Callable[[Json, Transport], None]) -> Ending:
        """Raises `Refused` before the command starts, and nothing after."""
        with closing(connector(self._settings)(self._run.service)) as transport:
            try:
                self._entry = self._spool.reserve(self._run)
            except OSError as error:
                self._warn(f"No place could be kept for the result in {self._spool.folder}: {error.strerror or error}.")
            output = CapturedOutput(self._entry.folder if self._entry else None, self._settings.rules.scrub)
            kill_after = (
                self._settings.rules.timing.kill_after if self._job.kill_after is None else self._job.kill_after
            )
            supervisor = Supervisor(output, self._job.timeout, kill_after)
            reporter = Reporter(transport, self._run)
            task = self._register(reporter)
            if task:
                registered(task, transport)
            # Until the ledger has given the task an id, its run id finds it.
            names = {"TASKBELL_TASK_ID": task["taskId"] if task else self._run.key}
            names["TASKBELL_STATE_DIR"] = str(self._settings.folder.path)
            child = supervisor.launch(self._job.command, os.environ | names)
            if isinstance(child, Ending):
                ending = child
                self._keep_result(ending, output)
            else:
                self._run.pid = child.pid
                self._save()
                # A call costs a connection everywhere but on SQLite.
                report_every = 2 if self._run.service or self._settings.current.database else 0.5
                ending, watch = supervisor.see_through(child, reporter, report_every)
                self._keep_result(ending, output)
                watch.finish()
            self._hand_over(reporter)
        return ending

    def _request(self) -> Json:
        scrub, job = self._settings.rules.scrub, self._job
        return {
            "notifyPolicy": "done_only",
            **job.request,
            "task": clip(scrub(shlex.join(job.command)), 4000),
            "label": clip(scrub(job.request.get("label") or default_title(job.command)), 200),
            "leaseSeconds": _LEASE_SECONDS,
            "timeoutSeconds": job.timeout / SECOND if job.timeout else None,
            "host": socket.gethostname(),
        }

    def _register(self, reporter: Reporter) -> Json | None:
        try:
            return reporter.register()
        except Unreachable as error:
            self._warn(f"{error} The command runs anyway, and is recorded once the ledger can be reached.")
            return None
        except Refused:
            if self._entry:
                self._entry.remove()
            raise

    def _keep_result(self, ending: Ending, output: CapturedOutput) -> None:
        if ending.is_our_doing:
            self._warn(ending.cause)
        succeeded = ending.status is Status.SUCCEEDED
        cause = self._settings.rules.scrub(ending.cause)
        lines = [output.last_lines(_LINES_OF_SUMMARY)] if succeeded else [cause, output.last_lines(_LINES_OF_ERROR)]
        self._run.ended_at = now()

        def save(*more_lines: str) -> None:
            text = "\n".join(filter(None, (*lines, *more_lines)))
            self._run.result = {"status": ending.status, "summary" if succeeded else "error": text}
            self._save()

        save()  # Before the files, which take time.
        self._run.files, problems = attachments.gather(self._job.attach, self._entry.folder if self._entry else None)
        if log := output.finished_log():
            self._run.files[LOG] = str(log)
        problems = [self._settings.rules.scrub(problem) for problem in problems]
        for problem in problems:
            self._warn(problem)
        save(*(f"taskbell: {clip(problem, 150)}" for problem in problems[:3]))

    def _save(self) -> bool:
        with suppress(OSError):
            if self._entry:
                self._entry.save()
                return True
        return False

    def _hand_over(self, reporter: Reporter) -> None:
        unspooled = None
        try:
            for problem in reporter.deliver():
                self._warn(problem)
        except ReportError as error:
            if self._entry and self._save():
                self._entry.release()
                where = "It is kept on disk and tried again in the background; `taskbell flush` tries at once."
            else:
                unspooled = self._run
                where = "There is no room for it on disk, so a background process holds it and keeps trying."
            self._warn(f"The result is not in the ledger yet. {error} {where}")
        else:
            if self._entry:
                self._entry.remove()
        if unspooled or self._spool.has_unattended():
            retrier.start(self._settings.folder, unspooled)
