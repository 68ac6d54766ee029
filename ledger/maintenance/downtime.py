"""Keep the time in which no service ran, or its machine slept, from counting against leases and messages."""

from ledger import nodes
from ledger.delivery.messages import UNSENT
from ledger.nodes import ABSENT_AFTER, NodeStatus
from ledger.tasks.records import ACTIVE
from ledger.transaction import Tx


async def check_in(tx: Tx, node: NodeStatus) -> None:
    """Record that a node is serving, after moving deadlines past any gap since one last did."""
    seen_at = await nodes.last_seen(tx)
    if seen_at and (gap := tx.now - seen_at) > ABSENT_AFTER:
        for table, column, waiting, latest in (
            ("task_runs", "lease_expires_at", f"{ACTIVE} AND lease_ms IS NOT NULL", ":now + lease_ms"),
            ("services", "seen_at", "TRUE", str(tx.now - ABSENT_AFTER)),
            ("messages", "waiting_since", UNSENT, ":now"),
            ("notices", "addressed_at", "state = 'addressed'", ":now"),
            ("notices", "queued_at", "state <> 'delivered' AND queued_at IS NOT NULL", ":now"),
        ):
            shifted = f"CASE WHEN {column} + :gap < {latest} THEN {column} + :gap ELSE {latest} END"
            await tx.run(f"UPDATE {table} SET {column} = {shifted} WHERE {waiting}", gap=gap)
        # Reports from other machines were held up, so give them time to arrive before calling a run overdue.
        await tx.run("UPDATE watches SET due_at = :soon WHERE due_at < :soon", soon=tx.now + 2 * ABSENT_AFTER)
    await nodes.record(tx, node)
