"""Report a running command's progress, keep its lease, and hear of a cancel."""

import threading
from collections.abc import Callable

from bot.runtimes.commands.output import CapturedOutput
from taskbell_client.reporter import ACTIVE, Reporter
from taskbell_client.transport import ReportError


class Watch:
    """A thread of its own, so that neither a slow ledger nor a slow reader of the output holds up the other."""

    def __init__(
        self, reporter: Reporter, output: CapturedOutput, seconds: float, told_to_stop: Callable[[str], None]
    ) -> None:
        self._reporter = reporter
        self._output = output
        self._seconds = seconds
        self._told_to_stop = told_to_stop
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._report, daemon=True)
        # Held during a report. A process that is suspended in the middle of one would keep the ledger locked.
        self.reporting = threading.Lock()

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> None:
        self._over.set()
        self._thread.join()

    def _report(self) -> None:
        told_version = 0
        while not self._over.is_set():
            version = self._output.version
            try:
                with self.reporting:
                    task = self._reporter.progress(self._output.progress() if version != told_version else {})
            except ReportError:
                pass  # The command goes on regardless, and its result has the spool.
            else:
                told_version = version
                if task["status"] not in ACTIVE:
                    self._told_to_stop(task["status"])
            self._over.wait(self._seconds)
