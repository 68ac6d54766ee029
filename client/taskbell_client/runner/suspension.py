"""A process that reports for a suspended supervisor, and wakes it for a cancel or for its timeout."""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from taskbell_client.reporter import MUST_STOP, Reporter
from taskbell_client.run import Run
from taskbell_client.runner import detached
from taskbell_client.runner.connector import Connector
from taskbell_client.transport import Json, ReportError

_REPORT_EVERY_SECONDS = 1


@contextmanager
def reporting_meanwhile(connector: Connector, run: Run, seconds_left: float) -> Iterator[None]:
    """Run that process for the length of the block. `seconds_left` is the time until the run's timeout."""
    wake_at = time.time() + seconds_left
    handed_over = {"connector": connector.to_json(), "run": run.to_json(), "pid": os.getpid(), "at": wake_at}
    with ExitStack() as stack:
        with suppress(OSError):  # Ctrl-Z must work even if no process can be started.
            process = detached.start(__name__, handed_over, with_libraries=bool(connector.fallback))
            stack.callback(stack.enter_context(process).kill)
        yield


def main() -> None:
    handed_over = json.load(sys.stdin)
    run, supervisor = Run.from_json(handed_over["run"]), handed_over["pid"]
    with closing(Connector.from_json(handed_over["connector"])(run.service)) as transport:
        reporter, must_stop = Reporter(transport, run), False
        news: Json = {"text": "Suspended. `fg` in its shell goes on with it."}
        while os.getppid() == supervisor:
            if must_stop or time.time() >= handed_over["at"]:
                os.kill(supervisor, signal.SIGCONT)
            else:
                with suppress(ReportError):
                    must_stop, news = reporter.progress(news)["status"] in MUST_STOP, {}
            time.sleep(0.1 if must_stop else _REPORT_EVERY_SECONDS)
