"""The newest tasks that meet any of several conditions, at a cost that does not grow with how many do."""

from collections.abc import Iterable
from typing import Any, Literal

from ledger.tasks import records as tasks
from ledger.tasks.records import Task
from ledger.transaction import Tx

Time = Literal["created_at", "ended_at"]
Place = tuple[int, int]  # Where a task stands in a list: its time, and its `seq`.

IN_SESSION = ":key IN (requester_session_key, owner_key, board_key)"
# With `<>` in place of `nullif`, PostgreSQL would expect many matches, and scan for them.
IN_THREAD = "nullif(owner_key, board_key) = :key"
ASKED_FOR_OR_OWNED = ("requester_session_key = :key", "nullif(owner_key, requester_session_key) = :key")
# The session once more, in parts that each have an index in the order of that time.
IN_SESSION_BY: dict[Time, tuple[str, ...]] = {
    "created_at": (*ASKED_FOR_OR_OWNED, "nullif(board_key, owner_key) = :key"),
    "ended_at": ("board_key = :key", IN_THREAD, "nullif(requester_session_key, owner_key) = :key"),
}


async def of_any(tx: Tx, parts: Iterable[str], condition: str, by: Time, limit: int, /, **params: Any) -> list[Task]:
    """Return the newest tasks that match any part. Each is read alone, since an OR would fetch and sort every match."""
    found: dict[int, Task] = {}
    for part in parts:
        query = f"{part} AND {condition} ORDER BY {by} DESC, seq DESC LIMIT :limit"
        found |= {task.seq: task for task in await tasks.select(tx, query, limit=limit, **params)}
    return sorted(found.values(), key=lambda task: (getattr(task, by), task.seq), reverse=True)[:limit]


async def places(tx: Tx, parts: Iterable[str], condition: str, by: Time, limit: int, /, **params: Any) -> list[Place]:
    """As `of_any`, for many parts or many tasks: one statement, which reads no more than each task's place."""
    order = f"ORDER BY {by} DESC, seq DESC LIMIT :limit"
    reads = [
        f"SELECT * FROM (SELECT {by}, seq FROM task_runs WHERE {part} AND {condition} {order}) AS part"
        for part in parts
    ]
    rows = await tx.rows(" UNION ALL ".join(reads), limit=limit, **params) if reads else []
    return sorted({(row[0], row[1]) for row in rows}, reverse=True)[:limit]


async def at(tx: Tx, found: list[Place]) -> list[Task]:
    by_seq = {task.seq: task for task in await tasks.select(tx, "seq IN :seqs", seqs=[seq for _, seq in found])}
    return [by_seq[seq] for _, seq in found if seq in by_seq]
