"""Keep the time left true on live cards whose work reports no progress."""

from ledger.delivery import live_cards
from ledger.tasks import durations
from ledger.tasks import records as tasks
from ledger.tasks.records import ACTIVE
from ledger.timing import SECOND
from ledger.transaction import Tx

_SHORTEST_STEP = 45 * SECOND
_MOST_STEPS = 30


async def mark_outdated(tx: Tx) -> None:
    """Have cards drawn again as their time passes, until they say that the work takes longer than usual."""
    for row in await tx.rows(
        f"""SELECT task_runs.*, ref, card_shown_at FROM task_runs
            JOIN task_delivery_state ON ref IN (task_runs.task_id, parent_flow_id)
            WHERE {ACTIVE} AND started_at IS NOT NULL AND card_due_at IS NULL AND NOT card_abandoned
            AND card_shown_at <= :before""",
        before=tx.now - _SHORTEST_STEP,
    ):
        task, shown_at = tasks.from_row(tx, row), row["card_shown_at"]
        usual = await durations.usual(tx, task)
        if usual and task.duration(shown_at) < usual and tx.now - shown_at >= usual // _MOST_STEPS:
            await live_cards.touch(tx, row["ref"])
