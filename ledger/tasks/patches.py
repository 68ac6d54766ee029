"""The patch of an agent's task: a stored file that starts with its diffstat."""

from ledger.tasks import files
from ledger.tasks.records import Task
from ledger.transaction import Tx
from taskbell_client.text import clip_start

_STAT_BYTES = 4000
_STAT_WIDTH = 900


async def diffstat(tx: Tx, task: Task) -> str:
    """Say what the task changed. Empty if it has no patch."""
    patch = await files.named(tx, task.task_id, files.PATCH) if task.is_agents_work else None
    start = (await files.chunk(tx, patch, 0))[:_STAT_BYTES].decode(errors="replace") if patch else ""
    stat = f"\n{start}".partition("\ndiff --git ")[0].strip("\n")
    return clip_start(tx.scrub(stat), _STAT_WIDTH)
