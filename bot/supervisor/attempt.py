"""The process that supervises one attempt at the service's own work. It outlives a restart of the service.

It starts for every job and flow step, so it imports only the client. `offer` prepares all that it needs.
"""

import gc
import json
import os
import socket
import sys
import time
from contextlib import suppress
from itertools import chain
from pathlib import Path

from bot.supervisor.printed_secrets import printed_in
from taskbell_client.durations import SECOND
from taskbell_client.file_names import PIPED
from taskbell_client.masking import secret_values
from taskbell_client.reporter import MUST_STOP
from taskbell_client.run import Run
from taskbell_client.runner import orphans
from taskbell_client.runner.connector import Connector
from taskbell_client.runner.endings import Ending
from taskbell_client.runner.spooled_run import SpooledRun
from taskbell_client.runner.terminal import STDIN, STDOUT
from taskbell_client.runner.tracked_command import Job, TrackedCommand
from taskbell_client.scrubbing import Scrubber
from taskbell_client.transport import Json, ReportError, Transport, Unreachable


class _Attempt(TrackedCommand):
    def __init__(self, offer: Json, spooled: SpooledRun) -> None:
        super().__init__(Job(**offer["job"]), spooled, Scrubber(offer["secrets"]))
        self._offer = offer

    def _prepare(self) -> Ending | None:
        offer = self._offer
        if offer["obstacle"]:
            return Ending("failed", 1, f"It could not be started. {offer['obstacle']}")
        try:
            if offer["makes_files"]:
                (self._room / "files").mkdir()
            os.chdir(self._room / "files" if offer["makes_files"] else offer["cwd"] or "/")
            if offer["takes_piped_input"] or offer["input_text"]:
                self._open_input()
                # A large input takes a while.
                if (status := self._spooled.transport.report(self._task_id, "progress", {})["status"]) in MUST_STOP:
                    return Ending(status, 1, "It was stopped before it started.")
            if offer["pipes"]:
                with self._piped.open("wb") as file:
                    os.dup2(file.fileno(), STDOUT)
        except (OSError, ReportError) as error:
            cause = f"{error.filename or ''}: {error.strerror}." if isinstance(error, OSError) else str(error)
            return Ending("failed", 1, f"It could not be started. {cause.lstrip(': ')}")
        return None

    def _open_input(self) -> None:
        import tempfile

        with tempfile.TemporaryFile(dir=self._spooled.folder) as file:
            if self._offer["takes_piped_input"]:
                self._spooled.transport.download_input(self._task_id, self._run.key, file)
            else:
                file.write(self._offer["input_text"].encode())
            file.seek(0)
            os.dup2(file.fileno(), STDIN)

    def _follow_up(self, ending: Ending) -> dict[str, str]:
        pipes = self._offer["pipes"]
        if ending.status in ("failed", "timed_out") and self._offer["may_be_retried"]:
            orphans.stop(orphans.marks(self._task_id, self._offer["number"]), self._job.kill_after)
        if ending.status != "succeeded" or pipes is None:
            return {}
        from bot.supervisor.json_check import is_json

        # Without this file, the flow knows that the step gave nothing usable.
        return {PIPED: str(self._piped)} if pipes == "text" or is_json(self._piped) else {}

    def _more_to_report(self) -> Json:
        secrets = chain(secret_values(self._job.environment), self._inline_secrets)
        printed = PIPED in self._run.files and printed_in(self._piped, secrets)
        return {"printedSecrets": printed} if printed else {}

    def _hidden_output(self) -> Path | None:
        """Give the piped output that no later step will get, since it may say why this one failed."""
        if self._offer["pipes"] and PIPED not in self._run.files:
            with suppress(OSError):
                return self._piped if self._piped.stat().st_size else None
        return None

    @property
    def _piped(self) -> Path:
        return self._room / "stdout"

    @property
    def _room(self) -> Path:
        if self._spooled.folder is None:
            raise OSError(0, "there is no room in the spool for its output")
        return self._spooled.folder


def claim(transport: Transport, run: Run, timeout: int) -> bool:
    """Claim the attempt, asking until there is an answer.

    A lost answer may hide a saved claim, which nobody else gets.
    """
    assert run.task_id is not None
    body = {"attempt": run.attempt, "host": socket.gethostname(), "holder": run.key}
    give_up_at = time.monotonic() + timeout / SECOND
    while time.monotonic() < give_up_at:
        try:
            return bool(transport.report(run.task_id, "claim", body)["claimed"])
        except Unreachable:
            time.sleep(1)
    return False


def main() -> None:
    gc.freeze()
    offer = json.load(sys.stdin)
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), STDIN)
    run = Run({}, task_id=offer["task_id"], attempt=offer["number"])
    spooled = SpooledRun(Connector.from_json(offer["connector"]), run, warn=lambda _: None)
    try:
        if claim(spooled.transport, run, offer["claim_timeout"]):
            _Attempt(offer, spooled).run()
    finally:
        spooled.close()
    os._exit(0)  # Unloading the modules would only take time from the next step.
