"""Carry a group's stored work over to the new id that its platform has given it."""

from dataclasses import replace

from ledger.addresses import Address
from ledger.delivery.messages import UNSENT
from ledger.directory import place_session
from ledger.maintenance import people_sync
from ledger.transaction import Tx


async def record(tx: Tx, old: Address, new: Address) -> None:
    """Move a group's session to its new address. It had no topics before the move, so it has only that session."""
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
