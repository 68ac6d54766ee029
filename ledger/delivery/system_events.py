"""Each session's queue of notices that had no direct way out, and the heartbeat that empties it."""

from collections.abc import Sequence
from typing import Protocol

from ledger.addresses import Address, Origin
from ledger.delivery import notices, routing
from ledger.delivery.notices import Notice, NoticeKind, NoticePayload
from ledger.delivery.routing import Accounts, DeliveryPath
from ledger.directory import direct_session, session_person
from ledger.errors import Invalid, TooLarge
from ledger.tasks.records import MAX_TASK_BYTES, DeliveryStatus
from ledger.transaction import Tx


class EventTaker(Protocol):
    async def offer(self, tx: Tx, key: str, placed: Sequence[tuple[Notice, Address, DeliveryPath]]) -> set[int]:
        """Offer a session's events to its agent, and return the ids of those that it takes."""


async def add(tx: Tx, text: str, session_key: str | None = None, *, wakes: bool = True) -> str:
    """Queue an event by hand, and return its session."""
    if len(text.encode(errors="replace")) > MAX_TASK_BYTES:
        raise TooLarge("An event's text is limited to 256 KiB.")
    if not (text := tx.scrub(text).strip()):
        raise Invalid("An event needs some text.")
    key = tx.people.checked_key(session_key) if session_key else direct_session(tx.people.owner)
    requester = session_person(key) or tx.people.owner
    await notices.enqueue(
        tx,
        NoticeKind.EVENT,
        NoticePayload(text=text),
        session_key=key,
        requester=requester,
        origin=Origin(),
        wakes=wakes,
    )
    return tx.people.public_key(key)


async def waiting_in(tx: Tx, session_key: str, limit: int | None = None) -> list[Notice]:
    oldest = "state = 'queued' AND session_key = :key ORDER BY id" + (" LIMIT :limit" if limit else "")
    return await notices.select(tx, oldest, key=session_key, limit=limit)


async def sessions_with_events(tx: Tx, *, woken_only: bool) -> list[str]:
    woken = "AND wakes" if woken_only else ""
    return await tx.column(f"SELECT DISTINCT session_key FROM notices WHERE state = 'queued' {woken}")


async def beat(tx: Tx, session_key: str, accounts: Accounts, heartbeat_agent: EventTaker | None = None) -> None:
    """Move a session's events to the outbox, or to its agent. Those with nowhere to go stay, and ask for no wake."""
    placed = []
    for event in await notices.select(
        tx, "state = 'queued' AND session_key = :key AND relay_until IS NULL ORDER BY id", key=session_key
    ):
        if place := await routing.place_for(tx, event, accounts):
            placed.append((event, *place))
        elif routing.is_orphaned(tx, session_key, event.requester):
            await notices.set_delivery_status(tx, event, DeliveryStatus.PARENT_MISSING)
    held = await heartbeat_agent.offer(tx, session_key, placed) if heartbeat_agent else set()
    for event, address, path in placed:
        if event.id not in held:
            await notices.address_to(tx, event, address, path)
    await tx.run(
        "UPDATE notices SET wakes = FALSE, stranded = TRUE WHERE state = 'queued' AND session_key = :key",
        key=session_key,
    )


async def release(tx: Tx, session_key: str) -> None:
    """Try again whatever waits in a session, or for its person, now that a message has come from it."""
    await tx.run("UPDATE agent_sessions SET unheard_beats = 0 WHERE session_key = :key", key=session_key)
    await tx.run(
        """UPDATE notices SET wakes = TRUE, tried = NULL
           WHERE state = 'queued' AND stranded AND (session_key = :key OR requester = :person)""",
        key=session_key,
        person=session_person(session_key),
    )


async def wake_stranded(tx: Tx) -> None:
    """Wake the events that had nowhere to go, after the people or accounts have changed."""
    await tx.run("UPDATE notices SET wakes = TRUE WHERE state = 'queued' AND stranded")


async def fail_overdue(tx: Tx) -> None:
    """Mark as failed the delivery of results that have found no path in time. They stay queued."""
    overdue = await notices.select(
        tx,
        f"""state <> 'delivered' AND {notices.IS_RESULT} AND queued_at < :before AND EXISTS (
               SELECT 1 FROM task_runs WHERE task_id = notices.task_id AND delivery_status = 'session_queued')""",
        before=tx.now - tx.timing.retry_for,
    )
    for notice in overdue:
        await notices.set_delivery_status(tx, notice, DeliveryStatus.FAILED)
        await notices.note(tx, [notice], "delivery_failed", "no path was found; the result stays queued")
