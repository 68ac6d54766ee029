"""One run's way to the ledger: a place in the spool, its registration, and the hand-over of its result."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from taskbell_client.reporter import Reporter
from taskbell_client.run import Run
from taskbell_client.runner import flusher
from taskbell_client.runner.connector import Connector
from taskbell_client.spool import Entry
from taskbell_client.transport import BadSettings, Json, Refused, ReportError, Unreachable

LEASE_SECONDS = 30


class SpooledRun:
    def __init__(self, connector: Connector, run: Run, warn: Callable[[str], None]) -> None:
        """Raises ValueError for a URL or a token that cannot be right."""
        self.connector = connector
        self.run = run
        self.warn = warn
        self.transport = connector(run.service)
        self.reporter = Reporter(self.transport, run)
        self.report_every = 2 if run.service else 1
        self._entry: Entry | None = None

    @property
    def folder(self) -> Path | None:
        """The folder for the run's files. None if the disk had no room."""
        return self._entry.folder if self._entry else None

    def reserve(self) -> None:
        spool = self.connector.spool
        try:
            self._entry = spool.reserve(self.run)
        except OSError as error:
            self.warn(f"No place could be kept for the result in {spool.folder}: {error.strerror or error}.")

    def register(self) -> Json | None:
        """Make the task, or give None if that must wait. Raises `Refused`."""
        try:
            return self.reporter.register()
        except (Refused, BadSettings) as error:
            if self._entry:
                self._entry.remove()
            raise Refused(error.status if isinstance(error, Refused) else 400, str(error)) from None
        except Unreachable as error:
            self.warn(f"{error} The command runs anyway, and is recorded once the ledger can be reached.")
            return None

    def save(self) -> bool:
        with suppress(OSError):
            if self._entry:
                self._entry.save()
                return True
        return False

    def hand_over(self) -> None:
        """Send the result, or leave it to a background process."""
        if self.connector.spool.has_messages():
            from taskbell_client import messages  # Not at the top, for the sake of start-up time.

            self.save()
            with suppress(ReportError, OSError):
                messages.send_earlier(self.connector.spool, self.transport, self.run)
        try:
            for problem in self.reporter.deliver():
                self.warn(problem)
        except ReportError as error:
            if self._entry and self.save():
                self._entry.release()
                where = "It is kept on disk and tried again in the background; `taskbell flush` tries at once."
            else:
                flusher.start_for(self.connector, self.run)
                where = "There is no room for it on disk, so a background process holds it and keeps trying."
            self.warn(f"The result is not in the ledger yet. {error} {where}")
        else:
            if self._entry:
                self._entry.remove()
        with suppress(OSError, RuntimeError):
            flusher.start_if_needed(self.connector)

    def close(self) -> None:
        self.transport.close()
