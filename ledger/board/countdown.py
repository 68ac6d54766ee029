"""Keep the times true on live cards whose work reports no progress."""

from ledger.delivery import live_cards
from ledger.tasks import durations
from ledger.tasks import records as tasks
from ledger.tasks.records import ACTIVE, Task
from ledger.timing import SECOND
from ledger.transaction import Tx

_SHORTEST_STEP = 45 * SECOND
_MOST_STEPS = 30  # The most edits in one countdown.
_MOST_BEHIND = 0.25  # A card's time may lag by this share, so a day's run costs about 30 edits.


async def mark_outdated(tx: Tx) -> None:
    """Have cards drawn again as their time passes: evenly while there is time left, and then ever more rarely."""
    for row in await tx.rows(
        f"""SELECT task_runs.*, ref, card_shown_at FROM task_runs
            JOIN task_delivery_state ON ref IN (task_runs.task_id, parent_flow_id)
            WHERE {ACTIVE} AND card_due_at IS NULL AND NOT card_abandoned AND card_shown_at <= :before""",
        before=tx.now - _SHORTEST_STEP,
    ):
        if await _is_outdated(tx, tasks.from_row(tx, row), row["card_shown_at"]):
            await live_cards.touch(tx, row["ref"])


async def _is_outdated(tx: Tx, task: Task, shown_at: int) -> bool:
    shown, passed = task.duration(shown_at), tx.now - shown_at
    if passed >= shown * _MOST_BEHIND:
        return True
    usual = await durations.usual(tx, task) if task.started_at else None
    return usual is not None and shown < usual and passed >= usual // _MOST_STEPS
