"""One whole sweep, as the service runs it every minute and `taskbell tasks maintenance --apply` runs it by hand."""

import asyncio
from dataclasses import dataclass, replace

from bot.settings.provider import SettingsProvider
from bot.supervisor import spool_recovery
from ledger.database import Ledger
from ledger.maintenance import search_upkeep
from ledger.maintenance import sweep as ledger_sweep
from ledger.maintenance.sweep import Swept
from taskbell_client.spool import Spool


@dataclass(frozen=True)
class Report:
    swept: Swept
    recovered: int

    def to_json(self) -> dict[str, dict[str, int]]:
        swept = self.swept
        tasks = {"reconciled": swept.reconciled, "recovered": self.recovered, "cleanupStamped": swept.cleanup_stamped}
        return {
            "tasks": tasks | {"pruned": swept.pruned},
            "taskFlows": {"reconciled": swept.flows_reconciled, "pruned": swept.flows_pruned},
            "sessions": {"pruned": swept.sessions_pruned},
        }


async def preview(settings: SettingsProvider, ledger: Ledger) -> Report:
    left = [entry.run for entry in Spool(settings.folder.spool).unattended() if entry.run.service is None]
    results = sum(run.result is not None for run in left)
    found = await ledger.read(ledger_sweep.preview)
    return Report(replace(found, reconciled=found.reconciled + len(left) - results), results)


async def sweep(settings: SettingsProvider, ledger: Ledger, *, truncate_log: bool = False) -> Report:
    # The spool comes first, so that a result on disk wins over a lease that has run out.
    flushed = await asyncio.to_thread(spool_recovery.flush, settings)
    swept = await ledger_sweep.sweep(ledger)
    await search_upkeep.index_new_tasks(ledger)
    await ledger.checkpoint(truncate=truncate_log)
    return Report(replace(swept, reconciled=swept.reconciled + flushed.lost), flushed.sent - flushed.lost)
