"""The questions that programs ask. A program holds a lease while it waits, so that its death is noticed."""

from ledger.questions.records import Approval
from ledger.transaction import Tx

_OPEN = "decision IS NULL AND flow_id IS NULL AND turn_id IS NULL"  # Flows and turns watch their own.
_BATCH = 200


def needs_renewal(tx: Tx, approval: Approval, wait: int) -> bool:
    """Whether the lease would be over half used by the end of a wait. Renewing only then saves commits."""
    if approval.decision or not (approval.lease_ms and approval.lease_expires_at):
        return False
    return approval.lease_expires_at < tx.now + wait + approval.lease_ms // 2


async def renew(tx: Tx, approval_id: str, wait: int) -> None:
    await tx.run(
        "UPDATE approvals SET lease_expires_at = :until + lease_ms WHERE approval_id = :id",
        id=approval_id,
        until=tx.now + wait,
    )


async def renew_all(tx: Tx) -> None:
    """Give every asker a whole lease, after a time in which none could be heard."""
    await tx.run(
        f"UPDATE approvals SET lease_expires_at = :now + lease_ms WHERE {_OPEN} AND lease_expires_at < :now + lease_ms"
    )


async def due(tx: Tx) -> list[str]:
    """Return the ids of open questions whose deadline or lease has passed."""
    return await tx.column(
        f"""SELECT approval_id FROM approvals WHERE {_OPEN} AND (deadline_at <= :now OR lease_expires_at <= :now)
            ORDER BY deadline_at LIMIT {_BATCH}"""
    )


async def prune(tx: Tx) -> int:
    """Remove a batch of old settled questions that have no task, flow or turn to be removed with."""
    old = f"""SELECT approval_id FROM approvals WHERE task_id IS NULL AND flow_id IS NULL AND turn_id IS NULL
        AND decided_at < :before LIMIT {_BATCH}"""
    before = tx.now - tx.timing.keep
    return len(await tx.rows(f"DELETE FROM approvals WHERE approval_id IN ({old}) RETURNING 1", before=before))
