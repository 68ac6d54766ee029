"""Keep the time in which no service ran, or its machine slept, from counting against leases, messages and checks."""

from ledger import nodes
from ledger.checks import interruptions
from ledger.delivery.messages import UNSENT
from ledger.nodes import ABSENT_AFTER, NodeStatus
from ledger.tasks.records import ACTIVE
from ledger.transaction import Tx


async def check_in(tx: Tx, node: NodeStatus, *, is_starting: bool = False) -> None:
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
    # Even a short restart can lose a ping, unless another node served meanwhile.
    has_restarted_alone = is_starting and all(other.node == node.node for other in await nodes.checked_in(tx))
    if seen_at and (tx.now - seen_at > ABSENT_AFTER or has_restarted_alone):
        await interruptions.allow_for_downtime(tx, seen_at)
    await nodes.record(tx, node)
