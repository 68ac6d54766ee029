"""The one message that follows a `state_changes` task or flow.

Only the fact that a card is out of date is stored. Its text is made when it is sent, so progress never piles up.
"""

from dataclasses import dataclass

from ledger.addresses import Address
from ledger.delivery import messages, routing
from ledger.delivery.clock_jumps import LONGEST_BACKOFF
from ledger.delivery.messages import UNSENT, Message
from ledger.tasks.creation import NewTask
from ledger.tasks.records import TASK_ID, NotifyPolicy, Task
from ledger.tasks.subject import Subject
from ledger.transaction import KeyedRead, Tx

AT_ONCE = 1  # When a card is due that answers a person's command. It is first in line, and paced like a result.
_HAS_CARD = KeyedRead("task_delivery_state", "ref", TASK_ID, lambda *_: True, selected="ref")


@dataclass(frozen=True)
class LiveCard:
    ref: str
    is_flow: bool
    version: int
    message_id: str | None
    being_posted: Message | None


async def task_created(tx: Tx, task: Task, _: NewTask) -> Task:
    await mark_outdated(tx, task)
    return task


async def mark_outdated(tx: Tx, subject: Subject) -> None:
    """Follow a change. A card that is already up also follows the end, whatever the policy is by then."""
    wanted = subject.notify_policy is NotifyPolicy.STATE_CHANGES and subject.is_live
    if subject.imported or (subject.is_live and not wanted):
        return
    has_card = await tx.fetch(_HAS_CARD, subject.ref) and await touch(tx, subject.ref)
    if (
        wanted
        and not has_card
        and (address := await routing.likely_address(tx, subject.origin, subject.requester_session_key))
    ):
        due_at = AT_ONCE if subject.asked_in_chat else tx.now
        await tx.insert(
            "task_delivery_state", ref=subject.ref, **subject.link, card_address=str(address), card_due_at=due_at
        )


async def touch(tx: Tx, ref: str) -> bool:
    """Mark a card as outdated if there is one, and say if there is."""
    return bool(
        await tx.value(
            """UPDATE task_delivery_state SET card_version = card_version + 1,
                   card_due_at = CASE WHEN NOT card_abandoned THEN coalesce(card_due_at, card_shown_at + :every) END
               WHERE ref = :ref RETURNING 1""",
            ref=ref,
            every=tx.timing.card_every,
        )
    )


async def due(tx: Tx) -> dict[str, int]:
    """For each address with an outdated card, the earliest time to bring one up to date."""
    rows = await tx.rows(
        """SELECT card_address, min(card_due_at) AS due_at FROM task_delivery_state
           WHERE card_due_at IS NOT NULL GROUP BY card_address"""
    )
    return {row["card_address"]: row["due_at"] for row in rows}


async def next_at(tx: Tx, address: Address) -> LiveCard | None:
    row = await tx.row(
        """SELECT * FROM task_delivery_state WHERE card_address = :address AND card_due_at <= :now
           ORDER BY card_due_at LIMIT 1""",
        address=str(address),
    )
    if row is None:
        return None
    posting = await messages.select(
        tx, f"address = :address AND {UNSENT} AND card_ref = :ref", address=str(address), ref=row["ref"]
    )
    return LiveCard(
        row["ref"], row["flow_id"] is not None, row["card_version"], row["card_message_id"], next(iter(posting), None)
    )


async def record_posted(tx: Tx, ref: str, message_id: str) -> None:
    await tx.update("task_delivery_state", {"ref": ref}, card_message_id=message_id)


async def follow_posting(tx: Tx, card: LiveCard, message: Message, *, is_placeholder: bool) -> None:
    """Set the card's next turn by how its post went. One that was frozen in an earlier turn is out of date."""
    (posting,) = await tx.rows("SELECT state, not_before FROM messages WHERE id = :id", id=message.id)
    if posting["state"] != "sent":
        retry_at = min(posting["not_before"], tx.now + LONGEST_BACKOFF)
        await postpone(tx, card, max(retry_at, tx.now + tx.timing.card_every))
    elif is_placeholder or (card.being_posted and card.being_posted.id == message.id):
        await postpone(tx, card, tx.now)
    else:
        await record_shown(tx, card)


async def record_shown(tx: Tx, card: LiveCard) -> None:
    await tx.run(
        """UPDATE task_delivery_state SET card_shown_at = :now,
               card_due_at = CASE WHEN card_version > :version AND NOT card_abandoned THEN CAST(:next AS BIGINT) END
           WHERE ref = :ref""",
        ref=card.ref,
        version=card.version,
        next=tx.now + tx.timing.card_every,
    )


async def postpone(tx: Tx, card: LiveCard, until: int) -> None:
    await tx.update("task_delivery_state", {"ref": card.ref, "card_abandoned": False}, card_due_at=until)


async def forget_message(tx: Tx, card: LiveCard) -> None:
    """Forget a card's message, which can no longer be edited, so that the next card is posted anew."""
    await tx.update("task_delivery_state", {"ref": card.ref}, card_message_id=None)


async def abandon(tx: Tx, ref: str) -> None:
    await tx.update("task_delivery_state", {"ref": ref}, card_abandoned=True, card_due_at=None)


async def abandon_all_at(tx: Tx, address: Address) -> None:
    await tx.update("task_delivery_state", {"card_address": str(address)}, card_abandoned=True, card_due_at=None)
