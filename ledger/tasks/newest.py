"""The newest tasks that meet any of several conditions, at a cost that does not grow with how many do."""

from collections.abc import Iterable
from typing import Any, Literal

from ledger.tasks import records as tasks
from ledger.tasks.records import Task
from ledger.transaction import Tx

Time = Literal["created_at", "ended_at"]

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
