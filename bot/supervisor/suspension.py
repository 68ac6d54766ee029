"""A process that reports for a suspended supervisor, and wakes it for a cancel or for its timeout."""

import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict

from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from bot.supervisor import detached
from bot.supervisor.supervisor import MUST_STOP
from bot.supervisor.transports import connector
from taskbell_client.reporter import Reporter
from taskbell_client.run import Run
from taskbell_client.transport import Json, ReportError

_REPORT_EVERY_SECONDS = 1


@contextmanager
def covered(settings: SettingsProvider, run: Run, seconds_left: float) -> Iterator[None]:
    """Keep the process going for the length of the block. `seconds_left` is the time until the run's timeout."""
    handed_over = {"settings": settings.text, "run": asdict(run), "pid": os.getpid(), "at": time.time() + seconds_left}
    with ExitStack() as stack:
        with suppress(OSError):  # Ctrl-Z must work even if no process can be started.
            process = stack.enter_context(detached.start(__name__, settings.folder, handed_over, {}))
            stack.callback(process.kill)
        yield


def _main() -> None:
    handed_over = json.load(sys.stdin)
    settings = SettingsProvider(StateFolder.from_environment(), handed_over["settings"])
    run, supervisor = Run.from_json(handed_over["run"]), handed_over["pid"]
    with closing(connector(settings)(run.service)) as transport:
        reporter, must_stop = Reporter(transport, run), False
        news: Json = {"text": "Suspended. `fg` in its shell goes on with it."}
        while os.getppid() == supervisor:
            if must_stop or time.time() >= handed_over["at"]:
                os.kill(supervisor, signal.SIGCONT)
            else:
                with suppress(ReportError):
                    must_stop, news = reporter.progress(news)["status"] in MUST_STOP, {}
            time.sleep(0.1 if must_stop else _REPORT_EVERY_SECONDS)


if __name__ == "__main__":
    _main()
