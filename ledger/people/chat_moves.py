"""Follow a Telegram group to the new id that it gets as a supergroup."""

from dataclasses import replace

from ledger.addresses import Address, Origin
from ledger.delivery.messages import UNSENT
from ledger.directory import place_session, session_place
from ledger.maintenance import people_sync
from ledger.transaction import Tx


async def record(tx: Tx, old: Address, new: Address) -> None:
    """A group has no topics before it moves, so its own session is the only one to carry over."""
    old, new = old.without_thread(), new.without_thread()
    await tx.upsert("chat_moves", "old_to", old_to=old.to, new_to=new.to)
    await tx.update("sessions", {"last_channel": old.channel, "last_to": old.to}, last_to=new.to)
    await people_sync.merge_sessions(tx, place_session(old), place_session(new))
    for table in people_sync.WITH_AN_ORIGIN:
        await tx.run(f"UPDATE {table} SET origin_to = :new WHERE origin_to = :old", old=old.to, new=new.to)
    for table, column, waiting in (
        ("notices", "address", "state <> 'delivered'"),
        ("messages", "address", UNSENT),
        ("cron_jobs", "failure_to", "TRUE"),
        ("task_delivery_state", "card_address", "TRUE"),
    ):
        for written in await tx.column(
            f"SELECT DISTINCT {column} FROM {table} WHERE {waiting} AND {column} IS NOT NULL"
        ):
            if (address := Address.parse(written)).chat == old.chat:
                # Message ids do not survive the move, so a live card is posted anew.
                forget = ", card_message_id = NULL" if column == "card_address" else ""
                await tx.run(
                    f"UPDATE {table} SET {column} = :new{forget} WHERE {waiting} AND {column} = :old",
                    old=written,
                    new=str(replace(address, to=new.to)),
                )


async def current_origin(tx: Tx, origin: Origin) -> Origin:
    """Scripts go on using the old id."""
    if origin.to and origin.to.startswith("-"):
        return replace(origin, to=await _new_to(tx, origin.to))
    return origin


async def current_session(tx: Tx, key: str) -> str:
    place = session_place(key)
    if place and place.to.startswith("-"):
        return place_session(replace(place, to=await _new_to(tx, place.to)))
    return key


async def former_address(tx: Tx, place: Address) -> Address | None:
    old_to = await tx.value("SELECT old_to FROM chat_moves WHERE new_to = :to", to=place.to)
    return replace(place, to=old_to) if old_to else None


async def _new_to(tx: Tx, to: str) -> str:
    return await tx.value("SELECT new_to FROM chat_moves WHERE old_to = :to", to=to) or to
