"""The service's part in the spool: it takes in what supervisors left, and finds those that are suspended."""

from functools import partial

from bot.settings.provider import SettingsProvider
from bot.supervisor.ledger_transport import LedgerTransport
from taskbell_client import flushing
from taskbell_client.runner import processes
from taskbell_client.runner.spool_recovery import settle
from taskbell_client.spool import Spool


def flush(settings: SettingsProvider) -> flushing.Flushed:
    """Take in the results that are for this ledger."""
    return flushing.flush(
        Spool(settings.folder.spool),
        lambda _: LedgerTransport(settings),
        partial(settle, settings.rules.timing.kill_after),
        local_only=True,
    )


def suspended_supervisors(settings: SettingsProvider) -> dict[str, int]:
    """Return the pids of this ledger's suspended supervisors, each under a lookup that finds its task."""
    found = {}
    for run in Spool(settings.folder.spool).runs():
        if run.service is None and run.result is None and run.pid and (command := processes.find(run.pid)):
            parent = processes.find(command.parent)
            if parent and parent.state == "T":
                found[run.task_id or run.key] = parent.pid
    return found
