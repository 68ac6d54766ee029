"""Keep the time in which no service ran, or its machine slept, from counting against leases, messages and checks."""

from ledger import nodes
from ledger.checks import interruptions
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
    if seen_at and (tx.now - seen_at > ABSENT_AFTER or await _has_restarted_alone(tx, node)):
        await interruptions.allow_for_downtime(tx, seen_at)
    await nodes.record(tx, node)


async def _has_restarted_alone(tx: Tx, node: NodeStatus) -> bool:
    """Whether this process is new, and no other node served meanwhile. Even a short restart can lose a ping."""
    return all(other.node == node.node and other.pid != node.pid for other in await nodes.checked_in(tx))
