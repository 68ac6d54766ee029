"""One send: its key, its frozen contents, and how its attempts went."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from ledger.addresses import Address
from ledger.delivery import notices
from ledger.delivery.notices import Notice
from ledger.store.base import Row
from ledger.transaction import Tx

UNSENT = "state IN ('pending', 'sending')"


class MessageKind(StrEnum):
    TEXT = "text"
    FILE = "file"
    CARD = "card"


@dataclass(frozen=True)
class Draft:
    """A message that is not stored yet. The ledger keeps `contents` and never looks inside."""

    kind: MessageKind
    contents: dict[str, Any]
    notices: Sequence[Notice] = ()
    card_ref: str | None = None
    unsettled: bool = False


@dataclass(frozen=True)
class Message:
    id: int
    key: str
    kind: MessageKind
    address: Address
    contents: dict[str, Any]
    card_ref: str | None
    sending: bool
    attempts: int
    node: str | None  # Where the latest attempt was made.
    not_before: int
    doubted_since: int | None  # The start of the first attempt that may have been posted, and is not yet settled.
    unsettled: bool  # An attempt could not be settled, so every later copy says that it may be a repeat.
    platform_id: str | None
    is_dropped: bool
    is_outdated: bool  # It asks a question that has been settled.
    is_overdue: bool  # A file that has failed for too long.


def _from_row(row: Row) -> Message:
    return Message(
        id=row["id"],
        key=row["key"],
        kind=MessageKind(row["kind"]),
        address=Address.parse(row["address"]),
        contents=json.loads(row["contents"]),
        card_ref=row["card_ref"],
        sending=row["state"] == "sending",
        attempts=row["attempts"],
        node=row["node"],
        not_before=row["not_before"],
        doubted_since=row["doubted_since"],
        unsettled=bool(row["unsettled"]),
        platform_id=row["platform_id"],
        is_dropped=row["state"] == "dropped",
        is_outdated=row["edit_due_at"] is not None,
        is_overdue=bool(row["overdue"]),
    )


async def select(tx: Tx, condition: str, /, **params: Any) -> list[Message]:
    return [_from_row(row) for row in await tx.rows(f"SELECT * FROM messages WHERE {condition}", **params)]


async def add(tx: Tx, address: Address, draft: Draft, sender: str = "") -> Message:
    row = await tx.insert(
        "messages",
        key=secrets.token_hex(10),
        kind=draft.kind,
        state="pending",
        address=str(address),
        contents=json.dumps(draft.contents),
        card_ref=draft.card_ref,
        sender=sender,
        created_at=tx.now,
        waiting_since=min((notice.addressed_at or tx.now for notice in draft.notices), default=tx.now),
        unsettled=draft.unsettled or any(notice.unsettled for notice in draft.notices),
    )
    for notice in draft.notices:
        await tx.add("message_notices", message_id=row["id"], notice_id=notice.id)
    return _from_row(row)


async def update_unsent(tx: Tx, message: Message, **values: Any) -> Message | None:
    """Update a message. None if it was withdrawn, its outcome recorded, or another send begun, in the meantime."""
    unchanged = f"SELECT 1 FROM messages WHERE id = :id AND {UNSENT} AND attempts = :attempts"
    if not await tx.value(unchanged, id=message.id, attempts=message.attempts):
        return None
    row = await tx.update("messages", {"id": message.id}, **values)
    return _from_row(row) if row else None


async def drop_unsent_about(tx: Tx, notice_ids: Sequence[int]) -> None:
    await tx.run(
        f"""UPDATE messages SET state = 'dropped' WHERE {UNSENT}
            AND id IN (SELECT message_id FROM message_notices WHERE notice_id IN :ids)""",
        ids=list(notice_ids),
    )


async def notices_in(tx: Tx, message: Message) -> list[Notice]:
    return await notices.select(
        tx, "id IN (SELECT notice_id FROM message_notices WHERE message_id = :id) ORDER BY id", id=message.id
    )


async def has_unsent_text(tx: Tx, notice: Notice) -> bool:
    carrying = "id IN (SELECT message_id FROM message_notices WHERE notice_id = :id)"
    return bool(await tx.value(f"SELECT 1 FROM messages WHERE {carrying} AND {UNSENT} AND kind = 'text'", id=notice.id))
