"""A detached process that goes on trying to send results after their own process has returned."""

from __future__ import annotations

import fcntl
import json
import os
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from taskbell_client import flushing
from taskbell_client.run import Run
from taskbell_client.runner import detached
from taskbell_client.runner.connector import Connector
from taskbell_client.transport import ReportError


def start_if_needed(connector: Connector) -> None:
    """Start one for the spool, unless it has one already or nothing in it waits."""
    spool = connector.spool
    if not spool.folder.is_dir() or flushing.is_being_flushed(spool) or not spool.has_unattended():
        return
    # The lock is held for it while it starts, or else a loop of quick tasks would start one each.
    lock = os.open(spool.folder, os.O_RDONLY)
    try:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _start(connector, None, [lock])
    finally:
        os.close(lock)


def start_for(connector: Connector, run: Run) -> None:
    """Start one that holds in memory a result for which the disk had no room."""
    _start(connector, run, [])


def _start(connector: Connector, run: Run | None, locks: Sequence[int]) -> None:
    handed_over = {"connector": connector.to_json(), "run": run and run.to_json(), "locks": locks}
    process = detached.start(__name__, handed_over, with_libraries=bool(connector.fallback), pass_fds=locks)
    threading.Thread(target=process.wait, name="taskbell-reaper", daemon=True).start()


def main() -> None:
    from taskbell_client.runner import spool_recovery

    handed_over = json.load(sys.stdin)
    connector, began = Connector.from_json(handed_over["connector"]), time.time()

    def deliver_from_memory() -> bool:
        try:
            flushing.deliver(Run.from_json(handed_over["run"]), connector)
        except ReportError:
            return False
        return True

    if handed_over["run"]:
        flushing.keep_trying(deliver_from_memory, lambda: began)
    for lock in handed_over["locks"]:
        fcntl.flock(lock, fcntl.LOCK_UN)
    flushing.keep_flushing(connector.spool, lambda: spool_recovery.flush(connector))
