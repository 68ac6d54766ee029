"""Hand the ledger what supervisors left in the spool."""

import sys
from contextlib import suppress

import psutil

from bot.settings.provider import SettingsProvider
from bot.supervisor import orphans
from bot.supervisor.transports import connector
from taskbell_client import flushing
from taskbell_client.run import Endpoint, Run
from taskbell_client.spool import Spool
from taskbell_client.transport import Json


def flush(settings: SettingsProvider, *, local_only: bool = False, renewed: Endpoint | None = None) -> flushing.Flushed:
    def settle(run: Run) -> Json:
        if run.task_id is None or run.attempt is None:
            return flushing.left_alone(run)
        command = (run.pid, run.began_at) if run.pid else None
        return lost_attempt(
            "died", orphans.stop(orphans.marks(run.task_id, run.attempt), settings.rules.timing.kill_after, command)
        )

    return flushing.flush(
        Spool(settings.folder.spool), connector(settings), settle, local_only=local_only, renewed=renewed
    )


def suspended_supervisors(settings: SettingsProvider) -> dict[str, psutil.Process]:
    """Those of this ledger's runs, each by a lookup that finds its task."""
    found = {}
    for run in Spool(settings.folder.spool).runs():
        if run.service is None and run.result is None and run.pid:
            with suppress(psutil.Error):
                if (parent := psutil.Process(run.pid).parent()) and parent.status() == psutil.STATUS_STOPPED:
                    found[run.task_id or run.key] = parent
    return found


def lost_attempt(what_happened: str, all_stopped: bool) -> Json:
    stopped = "What it had started was stopped." if all_stopped else "Some of what it started could not be stopped."
    if all_stopped and sys.platform != "linux":  # Elsewhere, many a process's environment cannot be read.
        stopped = f"What could be found of it was stopped. {orphans.MAY_REMAIN}"
    return {"status": "lost", "error": f"Its supervisor {what_happened}. {stopped}"}
