"""The process that supervises one attempt at the service's own work. It outlives a restart of the service."""

import json
import os
import socket
import sys
import sysconfig
import tempfile
import time
import uuid
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import IO

from bot.processes import caller_environment
from bot.settings import arguments
from bot.settings.loading import TOKEN_VARIABLES, own_tokens
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from bot.supervisor import orphans
from bot.supervisor.json_check import is_json
from bot.supervisor.supervisor import MUST_STOP, Ending
from bot.supervisor.terminal import STDIN, STDOUT
from bot.supervisor.tracked_command import Job, TrackedCommand
from bot.supervisor.transports import LedgerTransport
from ledger.errors import Invalid
from ledger.flows.environment import expanded
from ledger.tasks import attempts, files
from ledger.tasks import records as tasks
from ledger.tasks.launches import Command
from ledger.tasks.records import Status
from ledger.timing import SECOND
from taskbell_client.run import Run
from taskbell_client.transport import Unreachable


class _Attempt(TrackedCommand):
    def __init__(self, settings: SettingsProvider, task_id: str, number: int, launch: Command) -> None:
        self._task_id, self._number, self._launch = task_id, number, launch
        self._obstacle: str | None = None
        marks = orphans.marks(task_id, number)
        environment = job_environment(settings, caller_environment()) | launch.env | marks
        try:
            environment = expanded(launch.env_templates, environment) | marks
        except Invalid as error:
            self._obstacle = str(error)
        job = Job(
            launch.command,
            environment,
            launch.timeout,
            attach=["**/*"] if launch.makes_files else (),
            keeps_stdout=launch.pipes is None,
            secrets=launch.secrets,
        )
        super().__init__(settings, job, Run({}, task_id=task_id, attempt=number), warn=lambda _: None)

    def _prepare(self) -> Ending | None:
        launch = self._launch
        if self._obstacle:
            return Ending(Status.FAILED, 1, f"It could not be started. {self._obstacle}")
        try:
            os.chdir(tempfile.mkdtemp(dir=self._room) if launch.makes_files else launch.cwd or "/")
            if launch.input_task_id or launch.input_text:
                with tempfile.TemporaryFile(dir=self._folder) as file:
                    self._write_input(file)
                    file.seek(0)
                    os.dup2(file.fileno(), STDIN)
                with closing(LedgerTransport(self._settings)) as ledger:  # A large input takes a while.
                    if (status := ledger.read(tasks.get, self._task_id).status) in MUST_STOP:
                        return Ending(status, 1, "It was stopped before it started.")
            if launch.pipes:
                with self._piped.open("wb") as file:
                    os.dup2(file.fileno(), STDOUT)
        except (OSError, Unreachable) as error:
            cause = f"{error.filename or ''}: {error.strerror}." if isinstance(error, OSError) else str(error)
            return Ending(Status.FAILED, 1, f"It could not be started. {cause.lstrip(': ')}")
        return None

    def _follow_up(self, ending: Ending) -> dict[str, str]:
        if ending.status.is_failure and self._number < self._launch.retry.attempts:
            orphans.stop(orphans.marks(self._task_id, self._number), self._settings.rules.timing.kill_after)
        is_wanted = ending.status is Status.SUCCEEDED and self._launch.pipes is not None
        # Without this file, the flow knows that the step gave nothing usable.
        return (
            {files.PIPED: str(self._piped)}
            if is_wanted and (self._launch.pipes == "text" or is_json(self._piped))
            else {}
        )

    def _hidden_output(self) -> Path | None:
        """What no later step will get may say why."""
        if self._launch.pipes and files.PIPED not in self._run.files:
            with suppress(OSError):
                return self._piped if self._piped.stat().st_size else None
        return None

    @property
    def _piped(self) -> Path:
        return self._room / "stdout"

    @property
    def _room(self) -> Path:
        if self._folder is None:
            raise OSError(0, "there is no room in the spool for its output")
        return self._folder

    def _write_input(self, file: IO[bytes]) -> None:
        if self._launch.input_task_id is None:
            file.write((self._launch.input_text or "").encode())
            return
        with closing(LedgerTransport(self._settings)) as ledger:
            stored = ledger.read(files.piped, self._launch.input_task_id)
            for position in range(stored.chunks if stored else 0):
                file.write(ledger.read(files.chunk, stored, position))
        if stored is None or file.tell() != stored.size:
            raise OSError(0, "the output of the earlier step is no longer in the ledger")


def job_environment(settings: SettingsProvider, ours: Mapping[str, str]) -> dict[str, str]:
    """The service's own, without its tokens under any name."""
    tokens = {*own_tokens(settings.current), settings.folder.stored_token(), ours.get("TASKBELL_TOKEN")} - {"", None}
    environment = {
        name: value
        for name, value in ours.items()
        if name not in (*TOKEN_VARIABLES, "TASKBELL_TOKEN", "TASKBELL_URL")
        and value.strip() not in tokens
        and not name.startswith(arguments.PREFIX)
    }
    # So that `taskbell progress` is found, wherever Taskbell is installed.
    return environment | {"PATH": os.pathsep.join((ours.get("PATH", os.defpath), sysconfig.get_path("scripts")))}


def _claim(ledger: LedgerTransport, task_id: str, number: int, patience: int) -> attempts.Attempt | None:
    """A claim may be saved although its answer is lost, and then the attempt is offered to nobody else."""
    holder, give_up_at = uuid.uuid4().hex, time.monotonic() + patience / SECOND
    while time.monotonic() < give_up_at:
        try:
            return ledger.write(attempts.claim, task_id, number, socket.gethostname(), holder)
        except Unreachable:
            time.sleep(1)
    return None


def _main() -> None:
    # The service hands over the settings that it has in force, since the file may be in the middle of an edit.
    settings = SettingsProvider(StateFolder.from_environment(), json.load(sys.stdin))
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), STDIN)
    task_id, number = os.environ["TASKBELL_TASK_ID"], int(os.environ["TASKBELL_ATTEMPT"])
    with closing(LedgerTransport(settings)) as ledger:
        attempt = _claim(ledger, task_id, number, settings.rules.timing.lost_after)
    if attempt and attempt.command:
        _Attempt(settings, task_id, number, attempt.command).run()


if __name__ == "__main__":
    _main()
