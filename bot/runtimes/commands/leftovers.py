"""Hand the ledger what supervisors left in the spool."""

from bot.runtimes.commands import strays
from bot.runtimes.commands.transports import connector
from bot.settings.provider import SettingsProvider
from taskbell_client import flushing
from taskbell_client.run import Run, Service
from taskbell_client.spool import Spool
from taskbell_client.transport import Json


def flush(settings: SettingsProvider, *, local_only: bool = False, renewed: Service | None = None) -> flushing.Flushed:
    def settle(run: Run) -> Json:
        if run.task_id is None or run.attempt is None:
            return flushing.left_alone(run)
        command = (run.pid, run.began_at) if run.pid else None
        return lost_attempt(
            "died", strays.stop(strays.marks(run.task_id, run.attempt), settings.rules.timing.kill_after, command)
        )

    return flushing.flush(
        Spool(settings.folder.spool), connector(settings), settle, local_only=local_only, renewed=renewed
    )


def lost_attempt(what_happened: str, all_stopped: bool) -> Json:
    stopped = "What it had started was stopped." if all_stopped else "Some of what it started could not be stopped."
    return {"status": "lost", "error": f"Its supervisor {what_happened}. {stopped}"}
