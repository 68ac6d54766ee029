"""An agent's turns, one for each prompt. A session runs one at a time, which says for whom and where its tools act."""

import json
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from ledger.addresses import Address, Origin
from ledger.agents import sessions
from ledger.delivery import notices
from ledger.delivery.notices import NoticePayload
from ledger.directory import session_person
from ledger.errors import Conflict
from ledger.store.base import Row
from ledger.tasks import records as tasks
from ledger.transaction import Tx

MAX_WAITING = 20
OPEN = "state <> 'done'"


class TurnKind(StrEnum):
    CHAT = "chat"
    HEARTBEAT = "heartbeat"
    TASK = "task"


@dataclass(frozen=True)
class Turn:
    id: int
    kind: TurnKind
    session_key: str
    requester_session_key: str  # The chat that it belongs to. For a chat turn, that is its own session.
    requested_by: str
    origin: Origin
    also_in: tuple[Address, ...]
    prompt: str
    task_id: str | None
    created_at: int

    @property
    def ref(self) -> str:
        return self.task_id or ""

    @property
    def link(self) -> dict[str, Any]:
        return {"task_id": self.task_id} if self.task_id else {"turn_id": self.id}


def _from_row(row: Row) -> Turn:
    return Turn(
        id=row["id"],
        kind=TurnKind(row["kind"]),
        session_key=row["session_key"],
        requester_session_key=row["requester_session_key"],
        requested_by=row["requested_by"],
        origin=tasks.origin_in(row),
        also_in=tuple(map(Address.parse, json.loads(row["also_in"]))),
        prompt=row["prompt"],
        task_id=row["task_id"],
        created_at=row["created_at"],
    )


async def select(tx: Tx, condition: str, /, **params: Any) -> list[Turn]:
    return [_from_row(row) for row in await tx.rows(f"SELECT * FROM agent_turns WHERE {condition}", **params)]


async def add(
    tx: Tx,
    kind: TurnKind,
    session_key: str,
    prompt: str,
    *,
    chat_key: str,
    requester: str,
    origin: Origin,
    also_in: tuple[Address, ...] = (),
    task_id: str | None = None,
) -> Turn:
    if kind is TurnKind.CHAT and len(await open_in(tx, session_key)) > MAX_WAITING:
        raise Conflict(f"{MAX_WAITING} messages are already waiting for the agent here, so this one was not taken.")
    row = await tx.insert(
        "agent_turns",
        kind=kind,
        state="waiting",
        session_key=session_key,
        requester_session_key=chat_key,
        requested_by=requester,
        also_in=json.dumps(list(map(str, also_in))),
        prompt=prompt,
        task_id=task_id,
        created_at=tx.now,
        **tasks.origin_columns(origin),
    )
    return _from_row(row)


async def next_up(tx: Tx) -> list[Turn]:
    """Return the oldest open turn of each session, where that has not begun."""
    return await select(
        tx,
        f"state = 'waiting' AND id IN (SELECT min(id) FROM agent_turns WHERE {OPEN} GROUP BY session_key) ORDER BY id",
    )


async def open_in(tx: Tx, session_key: str | None) -> list[Turn]:
    return await select(tx, f"{OPEN} AND session_key = :key", key=session_key)


async def running_in(tx: Tx, session_key: str) -> Turn | None:
    return next(iter(await select(tx, f"{OPEN} AND state = 'running' AND session_key = :key", key=session_key)), None)


async def running_here(tx: Tx) -> list[Turn]:
    on_this_node = "EXISTS (SELECT 1 FROM agent_sessions WHERE session_key = agent_turns.session_key AND node = :node)"
    return await select(tx, f"{OPEN} AND state = 'running' AND {on_this_node}", node=tx.node)


async def unanswered_in(tx: Tx, chat_key: str) -> list[Turn]:
    """Return the turns for a chat's messages that an agent has not answered yet."""
    return await select(tx, f"{OPEN} AND kind = 'chat' AND requester_session_key = :key ORDER BY id", key=chat_key)


async def chats_around(tx: Tx, chat_key: str) -> tuple[Address, ...]:
    """Return the chats around a chat, such as a thread's channel. Only messages carry those, so the latest is used."""
    if session_person(chat_key):
        return ()
    latest = await select(tx, "kind = 'chat' AND requester_session_key = :key ORDER BY id DESC LIMIT 1", key=chat_key)
    return latest[0].also_in if latest else ()


async def has_notices(tx: Tx, turn: Turn) -> bool:
    """Whether a chat turn has posted anything, or a heartbeat was given events."""
    return bool(await notices.select(tx, "turn_id = :id LIMIT 1", id=turn.id))


async def is_open(tx: Tx, turn: Turn) -> bool:
    return bool(await tx.value(f"SELECT 1 FROM agent_turns WHERE id = :id AND {OPEN}", id=turn.id))


async def begin(tx: Tx, turn: Turn) -> bool:
    if not await tx.update("agent_turns", {"id": turn.id, "state": "waiting"}, state="running"):
        return False
    await sessions.update(tx, turn.session_key, node=tx.node)
    return True


async def close(tx: Tx, turn_id: int) -> bool:
    """Close a turn. Return False if it was closed already, in which case nothing more may be posted for it."""
    return bool(
        await tx.value(
            f"UPDATE agent_turns SET state = 'done', prompt = '' WHERE id = :id AND {OPEN} RETURNING 1", id=turn_id
        )
    )


async def say(
    tx: Tx, turn: Turn, text: str, *, file_of: tuple[str, str] | None = None, is_markdown: bool = False
) -> None:
    """Post in the turn's own chat. `file_of` is a task's id and the name of one of its files."""
    task_id, name = file_of or (None, "")
    await notices.enqueue(
        tx,
        notices.NoticeKind.LATE_FILE if file_of else notices.NoticeKind.REPLY,
        NoticePayload(title=name, ref=task_id or "", text=text, file=name, is_markdown=is_markdown),
        session_key=turn.requester_session_key,
        requester=turn.requested_by,
        origin=turn.origin,
        task_id=task_id,
        turn_id=turn.id if turn.kind is TurnKind.CHAT else None,
    )
