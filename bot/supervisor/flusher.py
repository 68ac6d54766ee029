"""A detached process that goes on trying to hand results to the ledger after a supervisor has returned."""

import json
import sys
import time
from dataclasses import asdict

from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from bot.supervisor import detached, spool_recovery
from bot.supervisor.transports import connector
from taskbell_client import flushing
from taskbell_client.run import Run
from taskbell_client.spool import Spool
from taskbell_client.transport import ReportError


def start(settings: SettingsProvider, unspooled: Run | None = None) -> None:
    """`unspooled` is a run for which the disk had no room. The process holds it in memory."""
    detached.start(__name__, settings.folder, {"settings": settings.text, "run": unspooled and asdict(unspooled)}, {})


def _main() -> None:
    handed_over = json.load(sys.stdin)
    settings, began = SettingsProvider(StateFolder.from_environment(), handed_over["settings"]), time.time()

    def deliver_from_memory() -> bool:
        try:
            flushing.deliver(Run.from_json(handed_over["run"]), connector(settings))
        except ReportError:
            return False
        return True

    if handed_over["run"]:
        flushing.keep_trying(deliver_from_memory, lambda: began)
    flushing.keep_flushing(Spool(settings.folder.spool), lambda: spool_recovery.flush(settings))


if __name__ == "__main__":
    _main()
