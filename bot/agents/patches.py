"""Keep what an agent's task changed in its git repository, as the task's patch."""

import asyncio
import logging

from bot.operations import task_logs
from ledger import file_transfers
from ledger.database import Ledger
from ledger.errors import LedgerError
from ledger.tasks import files
from taskbell_client.git_changes import Baseline
from taskbell_client.scrubbing import Scrubber

logger = logging.getLogger(__name__)

_CUT = b"\n[The patch is longer than a stored file may be, and ends here.]\n"


async def store(ledger: Ledger, task_id: str, baseline: Baseline, scrub: Scrubber) -> None:
    """Store the changes since `baseline`, masked, and discard it. A failure costs the task only its patch."""
    try:
        with file_transfers.temporary_file() as raw:
            if await asyncio.to_thread(baseline.write_patch, raw):
                raw.truncate(min(task_logs.size_of(raw), 2 * files.MAX_FILE_BYTES))
                with await task_logs.scrubbed(raw, scrub) as patch:
                    if task_logs.size_of(patch) > files.MAX_FILE_BYTES:
                        patch.truncate(patch.seek(files.MAX_FILE_BYTES - len(_CUT)))
                        await file_transfers.write(patch, _CUT)
                    await file_transfers.store(ledger, task_id, files.PATCH, patch)
    except (LedgerError, OSError) as error:
        logger.warning("The patch of task %s was not stored: %s", task_id, error)
    finally:
        await asyncio.to_thread(baseline.discard)
