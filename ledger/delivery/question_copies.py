"""The messages that ask an approval's question. Each is edited to show the votes so far, and then the decision."""

from ledger.addresses import Address
from ledger.delivery import messages
from ledger.delivery.messages import Message, MessageKind
from ledger.transaction import Tx

_TO_EDIT = "edit_due_at IS NOT NULL AND state = 'sent'"
_COPIES = """id IN (SELECT message_id FROM message_notices
                    WHERE notice_id IN (SELECT id FROM notices WHERE approval_id = :id))"""


async def mark_shown(tx: Tx, approval_id: str) -> None:
    """Start the time for an answer, since a copy of the question has been posted. Only the first call counts."""
    for flow_id in await tx.column(
        """UPDATE approvals SET shown_at = :now, deadline_at = :now + timeout_ms
           WHERE approval_id = :id AND shown_at IS NULL AND decision IS NULL RETURNING flow_id""",
        id=approval_id,
    ):
        if flow_id:
            await tx.update("flow_runs", {"flow_id": flow_id}, wake_at=tx.now)


async def mark_voted(tx: Tx, approval_id: str) -> None:
    """Mark for editing each posted copy of a question that waits for more approvals."""
    for message in await messages.select(tx, _COPIES, id=approval_id):
        if message.kind is MessageKind.TEXT and message.platform_id and not message.is_dropped:
            await tx.update("messages", {"id": message.id}, edit_due_at=tx.now)


async def mark_settled(tx: Tx, approval_id: str) -> None:
    """Mark for editing each copy that may be in a chat. One that certainly is not will never be sent."""
    for message in await messages.select(tx, _COPIES, id=approval_id):
        if message.kind is not MessageKind.TEXT or message.is_dropped:
            continue
        if not (message.platform_id or message.doubted_since or message.unsettled):
            await discard(tx, message)
        else:
            await tx.update("messages", {"id": message.id}, edit_due_at=tx.now)


async def asked_by(tx: Tx, place: Address, platform_id: str) -> str | None:
    """Return the id of the question that a message in this chat asks. A platform's ids are unique only in a chat."""
    rows = await tx.rows(
        """SELECT messages.address, approval_id FROM messages
           JOIN message_notices ON message_id = messages.id JOIN notices ON notices.id = notice_id
           WHERE platform_id = :id AND approval_id IS NOT NULL""",
        id=platform_id,
    )
    here = (place.chat, place.account)
    return next((row[1] for row in rows if ((at := Address.parse(row[0])).chat, at.account) == here), None)


async def discard(tx: Tx, message: Message) -> None:
    """Forget an unsent copy of a settled question, with its files."""
    carried = [notice.id for notice in await messages.notices_in(tx, message)]
    await messages.drop_unsent_about(tx, carried)
    await tx.update("messages", {"id": message.id}, edit_due_at=None)
    await tx.run("DELETE FROM notices WHERE id IN :ids", ids=carried)


async def due(tx: Tx) -> dict[str, int]:
    """Return the earliest time to edit for each address that has a copy to edit."""
    rows = await tx.rows(f"SELECT address, min(edit_due_at) FROM messages WHERE {_TO_EDIT} GROUP BY address")
    return {row[0]: row[1] for row in rows}


async def next_at(tx: Tx, address: Address) -> Message | None:
    first = f"{_TO_EDIT} AND address = :address AND edit_due_at <= :now ORDER BY edit_due_at LIMIT 1"
    return next(iter(await messages.select(tx, first, address=str(address))), None)


async def postpone(tx: Tx, message: Message, wait: int) -> None:
    await tx.update("messages", {"id": message.id}, edit_due_at=tx.now + wait)


async def finish(tx: Tx, message: Message) -> None:
    """Record that a copy was edited, or never can be."""
    await tx.update("messages", {"id": message.id}, edit_due_at=None)


async def abandon_all_at(tx: Tx, address: Address) -> None:
    await tx.run(f"UPDATE messages SET edit_due_at = NULL WHERE {_TO_EDIT} AND address = :at", at=str(address))
