"""A detached process that goes on trying to hand results to the ledger after `taskbell run` has returned."""

import json
import os
import subprocess
import sys
import time
from dataclasses import asdict

from bot.runtimes.commands.transports import connector
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from taskbell_client import flushing
from taskbell_client.run import Run
from taskbell_client.spool import Spool
from taskbell_client.transport import ReportError


def start(folder: StateFolder, unspooled: Run | None = None) -> None:
    """`unspooled` is a run for which the disk had no room. The process holds it in memory."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env=os.environ | {"TASKBELL_STATE_DIR": str(folder.path)},
        start_new_session=True,
    )
    assert process.stdin is not None
    with process.stdin as pipe:
        pipe.write(json.dumps(unspooled and asdict(unspooled)).encode())


def _main() -> None:
    unspooled = json.load(sys.stdin)
    settings = SettingsProvider(StateFolder.from_environment())
    connect, began = connector(settings), time.time()

    def deliver_from_memory() -> bool:
        try:
            flushing.deliver(Run.from_json(unspooled), connect)
        except ReportError:
            return False
        return True

    if unspooled:
        flushing.keep_trying(deliver_from_memory, lambda: began)
    flushing.keep_flushing(Spool(settings.folder.spool), connect)


if __name__ == "__main__":
    _main()
