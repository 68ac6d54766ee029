"""What waits to be sent or decided, and how long results have lately waited."""

from dataclasses import dataclass

from ledger.delivery.messages import UNSENT
from ledger.delivery.notices import IS_RESULT
from ledger.timing import HOUR
from ledger.transaction import Tx

_NOTICES_SAMPLED = 1000


@dataclass(frozen=True)
class Queue:
    depth: int
    oldest_age: int


async def queues(tx: Tx) -> dict[str, Queue]:
    """Measure three queues: notices bound for an address, notices that wait in a session, and unaccepted sends."""
    undelivered = "notices WHERE state <> 'delivered'"  # Spelled as in the partial index.
    found = {}
    for name, waiting in (
        ("notices", f"{undelivered} AND state <> 'queued'"),
        ("system_events", f"{undelivered} AND state = 'queued'"),
        ("messages", f"messages WHERE {UNSENT}"),
    ):
        (row,) = await tx.rows(f"SELECT count(*), min(created_at) FROM {waiting}")
        found[name] = Queue(row[0], max(0, tx.now - (row[1] or tx.now)))
    return found


async def recent_delays(tx: Tx) -> list[int]:
    """Return the last hour's delays from enqueuing a result to a platform accepting it, shortest first."""
    rows = await tx.rows(
        f"""SELECT created_at, (
                SELECT min(at) FROM task_events AS event
                WHERE event.task_id = newest.task_id AND event.kind = 'delivered' AND event.at >= newest.created_at)
            FROM (SELECT task_id, kind, state, created_at FROM notices ORDER BY id DESC LIMIT :sampled) AS newest
            WHERE state = 'delivered' AND {IS_RESULT}""",
        sampled=_NOTICES_SAMPLED,
    )
    return sorted(row[1] - row[0] for row in rows if row[1] and row[1] > tx.now - HOUR)


async def undecided_approvals(tx: Tx, limit: int) -> list[str]:
    """Return the ids of the open approvals, the most urgent first."""
    return await tx.column(
        """SELECT approval_id FROM approvals WHERE decision IS NULL AND deadline_at > :now
           ORDER BY deadline_at, approval_id LIMIT :limit""",
        limit=limit,
    )
