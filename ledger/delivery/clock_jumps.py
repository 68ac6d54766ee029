"""Bring delivery's times back after the clock was ahead.

Something that happened in the future, or a wait longer than any that is ever set, proves that the clock went back.
So no process needs to have seen the jump.
"""

from ledger.delivery.messages import UNSENT
from ledger.timing import SECOND
from ledger.transaction import Tx

# Short, so that sending resumes within seconds of a platform's return, however long it was away.
LONGEST_BACKOFF = 8 * SECOND
_SKEW = 5 * SECOND  # Between the clocks of two nodes.

# Each table, the rows of it that are ahead, and how to mend them.
_REPAIRS = (
    (
        "messages",
        f"{UNSENT} AND deferred_at > :future",
        "not_before = :now + not_before - deferred_at, deferred_at = :now",
    ),
    ("messages", f"{UNSENT} AND waiting_since > :future", "waiting_since = :now"),
    ("messages", f"{UNSENT} AND created_at > :future", "created_at = :now"),
    ("messages", "edit_due_at IS NOT NULL AND edit_due_at > :too_late", "edit_due_at = :now"),
    *(
        ("notices", f"state <> 'delivered' AND {column} > :future", f"{column} = :now")
        for column in ("created_at", "addressed_at", "queued_at")
    ),
    ("task_delivery_state", "card_due_at IS NOT NULL AND card_due_at > :too_late", "card_due_at = :now"),
    (
        "task_delivery_state",
        "card_shown_at > :future",  # It shows a wrong running time.
        "card_shown_at = 0, card_due_at = CASE WHEN NOT card_abandoned THEN CAST(:now AS BIGINT) END",
    ),
)


async def is_needed(tx: Tx) -> bool:
    ahead = " OR ".join(f"EXISTS (SELECT 1 FROM {table} WHERE {rows})" for table, rows, _ in _REPAIRS)
    return bool(await tx.value(f"SELECT {ahead}", **_bounds(tx)))


async def rewind(tx: Tx) -> None:
    for table, rows, change in _REPAIRS:
        await tx.run(f"UPDATE {table} SET {change} WHERE {rows}", **_bounds(tx))


def _bounds(tx: Tx) -> dict[str, int]:
    return {"future": tx.now + _SKEW, "too_late": tx.now + _SKEW + max(LONGEST_BACKOFF, tx.timing.card_every)}
