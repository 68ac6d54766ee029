"""Report a running command's progress, keep its lease, and hear of a cancel."""

import threading
from collections.abc import Callable

from bot.supervisor.output import CapturedOutput
from taskbell_client.reporter import ACTIVE, Reporter
from taskbell_client.transport import Json, ReportError


class ProgressReporter:
    """A thread of its own, so that neither a slow ledger nor a slow reader of the output holds up the other."""

    def __init__(
        self, reporter: Reporter, output: CapturedOutput, seconds: float, told_to_stop: Callable[[str], None]
    ) -> None:
        self._reporter = reporter
        self._output = output
        self._seconds = seconds
        self._told_to_stop = told_to_stop
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._keep_reporting, daemon=True)
        # Held during a report. A process that is suspended in the middle of one would keep the ledger locked.
        self.reporting = threading.Lock()
        self.task_id: str | None = None  # As the ledger last gave it.

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> None:
        self._over.set()
        self._thread.join()

    def report(self, news: Json) -> bool:
        """Send one report, while holding `reporting`. False if it did not get through."""
        try:
            task = self._reporter.progress(news)
        except ReportError:
            return False  # The command goes on regardless, and its result has the spool.
        self.task_id = task["taskId"]
        if task["status"] not in ACTIVE:
            self._told_to_stop(task["status"])
        return True

    def _keep_reporting(self) -> None:
        told_version = 0
        while not self._over.is_set():
            with self.reporting:
                version = self._output.version
                if self.report(self._output.progress() if version != told_version else {}):
                    told_version = version
            self._over.wait(self._seconds)
