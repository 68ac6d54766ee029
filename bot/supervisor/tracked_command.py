"""Run a command as a task: register it, supervise it, and make sure that its result gets to the ledger."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bot.settings.provider import SettingsProvider
from bot.supervisor import attachments, flusher, suspension
from bot.supervisor.output import CapturedOutput
from bot.supervisor.supervisor import Ending, Supervisor
from bot.supervisor.transports import connector
from ledger.tasks.files import CHUNK_BYTES, LOG
from ledger.tasks.records import Status
from ledger.text import clip, plural
from taskbell_client.masking import secret_values
from taskbell_client.reporter import Reporter
from taskbell_client.run import Run, now
from taskbell_client.spool import Entry, Spool
from taskbell_client.transport import Json, Refused, ReportError, Transport, Unreachable

_LINES_OF_SUMMARY = 5
_LINES_OF_ERROR = 10
_PROBLEMS_SHOWN = 3
_PROBLEM_WIDTH = 150


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    environment: Mapping[str, str]
    timeout: int | None = None
    kill_after: int | None = None
    attach: Sequence[str] = ()
    keeps_stdout: bool = True  # Output that is piped to another step is not shown.
    secrets: Sequence[str] = ()  # To mask, besides those of the settings and of `environment`.


class TrackedCommand:
    def __init__(self, settings: SettingsProvider, job: Job, run: Run, warn: Callable[[str], None]) -> None:
        self._settings = settings
        self._job = job
        self._run = run
        self._warn = warn
        self._spool = Spool(settings.folder.spool)
        self._entry: Entry | None = None
        self._scrub = settings.rules.scrub.including([*secret_values(job.environment), *job.secrets])
        self._task_id = run.task_id or run.key  # Until the ledger has given the task an id, its run id finds it.

    def run(self, registered: Callable[[Json, Transport], None] = lambda *_: None) -> Ending:
        """Raises `Refused` before the command starts, and nothing after."""
        job = self._job
        with closing(connector(self._settings)(self._run.service)) as transport:
            try:
                self._entry = self._spool.reserve(self._run)
            except OSError as error:
                self._warn(f"No place could be kept for the result in {self._spool.folder}: {error.strerror or error}.")
            output = CapturedOutput(self._folder, self._scrub)
            kill_after = self._settings.rules.timing.kill_after if job.kill_after is None else job.kill_after
            while_suspended = partial(suspension.covered, self._settings, self._run)
            supervisor = Supervisor(output, job.timeout, kill_after, while_suspended)
            reporter = Reporter(transport, self._run)
            if self._run.task_id is None and (task := self._register(reporter)):
                self._task_id = task["taskId"]
                registered(task, transport)
            names = {"TASKBELL_TASK_ID": self._task_id, "TASKBELL_STATE_DIR": str(self._settings.folder.path)}
            unprepared = self._prepare()
            before = {} if unprepared else attachments.versions(job.attach)
            child = unprepared or supervisor.launch(job.command, {**job.environment, **names}, job.keeps_stdout)
            if isinstance(child, Ending):
                ending = child
                self._keep_result(ending, output, () if unprepared else job.attach, before)
            else:
                self._run.pid = child.pid
                self._save()
                # A call costs a connection everywhere but on SQLite.
                report_every = 2 if self._run.service or self._settings.current.database else 0.5
                with supervisor.supervising(child, reporter, report_every) as ending:
                    self._task_id = supervisor.task_id or self._task_id
                    self._keep_result(ending, output, job.attach, before)
            self._hand_over(reporter)
        if not isinstance(child, Ending) and not ending.is_our_doing:
            child.wait_for_readers()
        return ending

    def _prepare(self) -> Ending | None:
        """The last thing before the command starts. An ending keeps it from starting."""
        return None

    def _follow_up(self, ending: Ending) -> dict[str, str]:
        """The first thing after it has ended. Gives the files without which its result must not count."""
        return {}

    def _hidden_output(self) -> Path | None:
        """Asked after `_follow_up`. Gives output that was not shown, but that the log must keep."""
        return None

    @property
    def _folder(self) -> Path | None:
        return self._entry.folder if self._entry else None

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

    def _keep_result(
        self, ending: Ending, output: CapturedOutput, attach: Sequence[str], before: Mapping[Path, attachments.Version]
    ) -> None:
        if ending.is_our_doing:
            self._warn(ending.cause)
        succeeded, see_log = ending.status is Status.SUCCEEDED, f"taskbell tasks log {self._task_id}"
        self._run.ended_at, self._run.files = now(), self._follow_up(ending)
        cause, hidden = self._scrub(ending.cause), self._hidden_output()
        if hidden and not succeeded:
            cause += f" What it printed is in its log: {see_log}"
        if (printed := output.whole()) is None:
            end = output.last_lines(_LINES_OF_SUMMARY if succeeded else _LINES_OF_ERROR)
            printed = f"[… cut. The rest: {see_log}]\n{end}"

        def save(*more_lines: str) -> None:
            text = "\n".join(filter(None, (cause, printed, *more_lines)))
            self._run.result = {"status": ending.status, "summary" if succeeded else "error": text}
            self._save()

        save()  # Before the other files, which take time.
        if hidden:
            with suppress(OSError), hidden.open("rb") as file:
                output.add_to_log("Its standard output", iter(partial(file.read, CHUNK_BYTES), b""))
        attached, problems = attachments.gather(attach, self._folder, before)
        for problem in (problems := list(map(self._scrub, problems))):
            self._warn(problem)
        shown = [clip(problem, _PROBLEM_WIDTH) for problem in problems[:_PROBLEMS_SHOWN]]
        if shown != problems:
            output.add_to_log("Problems with its files", (f"{problem}\n".encode() for problem in problems))
            shown.append(f"{plural(len(problems), 'problem')} with files, in full: {see_log}")
        self._run.files |= attached | ({LOG: str(log)} if (log := output.finished_log()) else {})
        save(*(f"taskbell: {problem}" for problem in shown))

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
            flusher.start(self._settings, unspooled)
