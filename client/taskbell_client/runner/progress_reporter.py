"""Report a running command's progress and alerts, keep its lease, and hear of a cancel."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress

from taskbell_client.reporter import ACTIVE, Reporter
from taskbell_client.runner.alerts import Alerts
from taskbell_client.runner.output import CapturedOutput
from taskbell_client.transport import Json, ReportError

_FIRST_REPORT_SECONDS = 0.25  # A quicker command needs only its result.


class ProgressReporter:
    """A thread of its own, so that neither a slow ledger nor a slow reader of the output holds up the other."""

    def __init__(
        self,
        reporter: Reporter,
        output: CapturedOutput,
        alerts: Alerts,
        seconds: float,
        told_to_stop: Callable[[str], None],
    ) -> None:
        self._reporter = reporter
        self._output = output
        self._alerts = alerts
        self._seconds = seconds
        self._told_to_stop = told_to_stop
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._keep_reporting, daemon=True)
        self._last_event_at: int | None = None
        # Held during a report. A process that is suspended in the middle of one could keep the ledger locked.
        self.reporting = threading.Lock()
        self.task_id: str | None = None  # As the ledger last gave it.

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> None:
        """Stop, with one last try at the alerts that are due."""
        self._over.set()
        self._thread.join()
        self._send_alerts()

    def report(self, news: Json) -> bool:
        """Send one report, while holding `reporting`. False if it did not get through."""
        try:
            task = self._reporter.progress(news)
        except ReportError:
            return False  # The command goes on regardless, and its result has the spool.
        self.task_id = task["taskId"]
        if not news and self._last_event_at not in (None, task.get("lastEventAt")):
            self._alerts.note_activity()  # The command has run `taskbell progress`.
        self._last_event_at = task.get("lastEventAt")
        if task["status"] not in ACTIVE:
            self._told_to_stop(task["status"])
        return True

    def _keep_reporting(self) -> None:
        with self.reporting, suppress(ReportError):
            self._reporter.start()
        sent_version, pause = 0, _FIRST_REPORT_SECONDS
        while not self._over.wait(pause):
            with self.reporting:
                version = self._output.version
                if self.report(self._output.progress() if version != sent_version else {}):
                    sent_version = version
                    self._send_alerts()
            pause = self._seconds

    def _send_alerts(self) -> None:
        with suppress(ReportError):
            for kind, alert in self._alerts.due.copy().items():
                self._reporter.alert(alert)
                self._alerts.due.pop(kind, None)
