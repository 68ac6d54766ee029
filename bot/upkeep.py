"""One whole sweep, as the service runs it every minute and `taskbell tasks maintenance --apply` runs it by hand."""

import asyncio
from dataclasses import dataclass

from bot.runtimes.commands.transports import connector
from bot.settings.provider import SettingsProvider
from ledger import maintenance
from ledger.database import Ledger
from taskbell_client import flushing
from taskbell_client.spool import Spool


@dataclass(frozen=True)
class Report:
    reconciled: int
    recovered: int
    cleanup_stamped: int
    pruned: int


async def preview(settings: SettingsProvider, ledger: Ledger) -> Report:
    left = [entry.run for entry in Spool(settings.folder.spool).unattended() if entry.run.service is None]
    results = sum(run.result is not None for run in left)
    found = await ledger.read(maintenance.preview)
    return Report(found.reconciled + len(left) - results, results, found.cleanup_stamped, found.pruned)


async def sweep(settings: SettingsProvider, ledger: Ledger, *, truncate_log: bool = False) -> Report:
    # The spool comes first, so that a result on disk wins over a lease that has run out.
    flushed = await asyncio.to_thread(
        flushing.flush, Spool(settings.folder.spool), connector(settings), local_only=True
    )
    swept = await maintenance.sweep(ledger)
    await ledger.store.checkpoint(truncate=truncate_log)
    return Report(swept.reconciled + flushed.lost, flushed.sent - flushed.lost, swept.cleanup_stamped, swept.pruned)
