"""Bring stored work in line with who is in the settings now."""

from ledger import outbox, system_events, tasks
from ledger.addresses import Address, Origin
from ledger.people import UNCLAIMED, direct_session, place_session
from ledger.transaction import Tx


async def sync(tx: Tx) -> None:
    known = {row["chat"]: row["person"] for row in await tx.rows("SELECT * FROM known_ids")}
    present = {address.chat: person.name for person in tx.people.persons for address in person.ids}
    for chat, person in known.items():
        if present.get(chat) != person:
            await _forget_id(tx, Address.parse(chat), person)
    for chat, person in present.items():
        if known.get(chat) != person:
            await tx.insert("known_ids", chat=chat, person=person)
            await merge_sessions(tx, place_session(Address.parse(chat)), direct_session(person))
    if tx.people.owner != UNCLAIMED:
        await _hand_to_first_owner(tx)
    await system_events.wake_stranded(tx)


async def has_history(tx: Tx, name: str) -> bool:
    """Whether someone of this name has left anything that a newcomer of the same name would inherit."""
    return bool(
        await tx.value(
            """SELECT 1 WHERE EXISTS (SELECT 1 FROM task_runs WHERE requested_by = :name OR board_key = :key)
               OR EXISTS (SELECT 1 FROM notices WHERE requester = :name OR session_key = :key)
               OR EXISTS (SELECT 1 FROM reporter_tokens WHERE person = :name)""",
            name=name,
            key=direct_session(name),
        )
    )


async def merge_sessions(tx: Tx, old: str, new: str) -> None:
    keys = {"old": old, "new": new}
    await tx.run("UPDATE task_runs SET owner_key = :new, board_key = :new WHERE board_key = :old", **keys)
    await tx.run("UPDATE task_runs SET requester_session_key = :new WHERE requester_session_key = :old", **keys)
    await tx.run("UPDATE notices SET session_key = :new WHERE session_key = :old", **keys)
    for table, same_row in (("task_audiences", "task_id = task_audiences.task_id"), ("sessions", "TRUE")):
        await tx.run(
            f"""UPDATE {table} SET session_key = :new WHERE session_key = :old
                AND NOT EXISTS (SELECT 1 FROM {table} AS other WHERE other.session_key = :new AND {same_row})""",
            **keys,
        )
        await tx.run(f"DELETE FROM {table} WHERE session_key = :old", old=old)


async def _hand_to_first_owner(tx: Tx) -> None:
    # The stand-in's console route must not outrank the new owner's own ids.
    await tx.run("DELETE FROM sessions WHERE session_key = :key", key=direct_session(UNCLAIMED))
    await merge_sessions(tx, direct_session(UNCLAIMED), direct_session(tx.people.owner))
    for table, column in (("task_runs", "requested_by"), ("notices", "requester"), ("reporter_tokens", "person")):
        await tx.run(
            f"UPDATE {table} SET {column} = :owner WHERE {column} = :old", owner=tx.people.owner, old=UNCLAIMED
        )


async def _forget_id(tx: Tx, removed: Address, person: str) -> None:
    await tx.run("DELETE FROM known_ids WHERE chat = :chat", chat=removed.chat)
    await tx.run(
        "DELETE FROM sessions WHERE session_key = :key AND last_channel = :channel AND last_to = :to",
        key=direct_session(person),
        channel=removed.channel,
        to=removed.to,
    )
    await tx.update(
        "task_runs", {"origin_channel": removed.channel, "origin_to": removed.to}, **tasks.origin_columns(Origin())
    )
    cards = await tx.column("SELECT DISTINCT card_address FROM task_delivery_state WHERE NOT card_abandoned")
    for address in {*await outbox.addresses_in_use(tx), *map(Address.parse, cards)}:
        if address.chat == removed.chat:
            await outbox.withdraw(tx, address, "the id was removed from the settings")
