"""Send what supervisors left in the spool, and settle the runs whose supervisors died."""

from __future__ import annotations

import sys
from functools import partial

from taskbell_client import flushing
from taskbell_client.location import service_in_environment
from taskbell_client.run import Run
from taskbell_client.runner import local_settings, orphans
from taskbell_client.runner.connector import Connector
from taskbell_client.transport import Json


def flush(connector: Connector) -> flushing.Flushed:
    kill_after = local_settings.read(connector.folder).kill_after
    return flushing.flush(connector.spool, connector, partial(settle, kill_after), renewed=service_in_environment())


def settle(kill_after: int, run: Run) -> Json:
    """Give the result of a run whose supervisor died. The service's own work is stopped first."""
    if run.task_id is None or run.attempt is None:
        return flushing.left_alone(run)
    command = (run.pid, run.began_at) if run.pid else None
    return lost_attempt("died", orphans.stop(orphans.marks(run.task_id, run.attempt), kill_after, command))


def lost_attempt(what_happened: str, all_stopped: bool) -> Json:
    stopped = "What it had started was stopped." if all_stopped else "Some of what it started could not be stopped."
    if all_stopped and sys.platform != "linux":  # Elsewhere, many a process's environment cannot be read.
        stopped = f"What could be found of it was stopped. {orphans.MAY_REMAIN}"
    return {"status": "lost", "error": f"Its supervisor {what_happened}. {stopped}"}
