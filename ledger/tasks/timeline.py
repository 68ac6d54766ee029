"""What happened to a task, in order."""

from dataclasses import dataclass
from typing import Any

from ledger.transaction import Tx
from taskbell_client.text import clip

_DETAIL_WIDTH = 4000
# These come in long runs, of which one entry is kept: the latest progress, or a count of the same failure.
_PROGRESS = "progress"
_COUNTED = ("send_failed", "send_unknown")
# The details of these name chats.
ABOUT_DELIVERY = (*_COUNTED, "delivered", "session_queued", "file_delivered", "file_refused")


@dataclass(frozen=True)
class Event:
    at: int
    kind: str
    detail: str | None
    repeats: int

    def to_json(self) -> dict[str, Any]:
        values = {"at": self.at, "kind": self.kind, "detail": self.detail, "repeats": self.repeats or None}
        return {name: value for name, value in values.items() if value is not None}


async def record(tx: Tx, task_id: str, kind: str, detail: str | None = None, at: int | None = None) -> None:
    detail = clip(tx.scrub(detail), _DETAIL_WIDTH) if detail else None
    if kind == _PROGRESS or kind in _COUNTED:
        last = await tx.row("SELECT * FROM task_events WHERE task_id = :id ORDER BY id DESC LIMIT 1", id=task_id)
        if last and last["kind"] == kind and (kind == _PROGRESS or last["detail"] == detail):
            repeats = last["repeats"] + (kind in _COUNTED)
            await tx.update("task_events", {"id": last["id"]}, at=tx.now, detail=detail, repeats=repeats)
            return
    await tx.add("task_events", task_id=task_id, at=at or tx.now, kind=kind, detail=detail)


async def of(tx: Tx, task_id: str) -> list[Event]:
    rows = await tx.rows("SELECT * FROM task_events WHERE task_id = :id ORDER BY id", id=task_id)
    return [Event(row["at"], row["kind"], tx.scrub.optional(row["detail"]), row["repeats"]) for row in rows]
