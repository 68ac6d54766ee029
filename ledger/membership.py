"""Bring stored work in line with who is in the settings now."""

from ledger import outbox, system_events, tasks
from ledger.addresses import Address, Origin
from ledger.people import UNCLAIMED, direct_session, place_session
from ledger.transaction import Tx

WITH_AN_ORIGIN = ("task_runs", "flow_runs", "cron_jobs", "watches", "agent_turns")
_NAMING_A_PERSON = (
    *((table, "requested_by") for table in WITH_AN_ORIGIN),
    *((table, "requester") for table in ("notices", "approvals")),
    ("reporter_tokens", "person"),
)


async def sync(tx: Tx) -> None:
    await _follow_renames(tx)
    known = {row["chat"]: row["person"] for row in await tx.rows("SELECT * FROM known_ids")}
    present = {address.chat: person.name for person in tx.people.persons for address in person.ids}
    for chat, person in known.items():
        if present.get(chat) != person:
            await _forget_id(tx, Address.parse(chat), person)
    for name in set(known.values()) - set(present.values()):
        # A newcomer of the same name must not be given their conversation.
        await tx.run("DELETE FROM agent_sessions WHERE session_key = :key", key=direct_session(name))
    for chat, person in present.items():
        if known.get(chat) != person:
            await tx.insert("known_ids", chat=chat, person=person)
            await merge_sessions(tx, place_session(Address.parse(chat)), direct_session(person))
    if tx.people.owner != UNCLAIMED:
        # The stand-in's console route must not outrank the first owner's own ids.
        await tx.run("DELETE FROM sessions WHERE session_key = :key", key=direct_session(UNCLAIMED))
        await _hand_over(tx, UNCLAIMED, tx.people.owner)
    await system_events.wake_stranded(tx)


async def has_history(tx: Tx, name: str) -> bool:
    """Whether someone of this name has left anything that a newcomer of the same name would inherit."""
    mentions = [f"EXISTS (SELECT 1 FROM {table} WHERE {column} = :name)" for table, column in _NAMING_A_PERSON]
    mentions += [
        "EXISTS (SELECT 1 FROM task_runs WHERE board_key = :key)",
        "EXISTS (SELECT 1 FROM notices WHERE session_key = :key)",
    ]
    return bool(await tx.value(f"SELECT 1 WHERE {' OR '.join(mentions)}", name=name, key=direct_session(name)))


async def merge_sessions(tx: Tx, old: str, new: str) -> None:
    keys = {"old": old, "new": new}
    for table in ("task_runs", "flow_runs"):
        await tx.run(f"UPDATE {table} SET owner_key = :new, board_key = :new WHERE board_key = :old", **keys)
    for table in ("task_runs", "flow_runs", "watches", "agent_turns"):
        await tx.run(f"UPDATE {table} SET requester_session_key = :new WHERE requester_session_key = :old", **keys)
    for table in ("notices", "agent_turns"):
        await tx.run(f"UPDATE {table} SET session_key = :new WHERE session_key = :old", **keys)
    for table, same_row in (("audiences", "ref = audiences.ref"), ("sessions", "TRUE"), ("agent_sessions", "TRUE")):
        await tx.run(
            f"""UPDATE {table} SET session_key = :new WHERE session_key = :old
                AND NOT EXISTS (SELECT 1 FROM {table} AS other WHERE other.session_key = :new AND {same_row})""",
            **keys,
        )
        await tx.run(f"DELETE FROM {table} WHERE session_key = :old", old=old)


async def _follow_renames(tx: Tx) -> None:
    """A name that has gone, with its ids now under one new name, is the same person."""
    known = {row["chat"]: row["person"] for row in await tx.rows("SELECT * FROM known_ids")}
    successors: dict[str, set[str]] = {name: set() for name in known.values() if not tx.people.named(name)}
    for chat, name in known.items():
        if name in successors and (person := tx.people.at(Address.parse(chat))):
            successors[name].add(person.name)
    for old, names in successors.items():
        if len(names) == 1 and names.isdisjoint(known.values()) and list(successors.values()).count(names) == 1:
            await _hand_over(tx, old, *names)


async def _hand_over(tx: Tx, old: str, new: str) -> None:
    await merge_sessions(tx, direct_session(old), direct_session(new))
    for table, column in (*_NAMING_A_PERSON, ("known_ids", "person")):
        await tx.run(f"UPDATE {table} SET {column} = :new WHERE {column} = :old", old=old, new=new)


async def _forget_id(tx: Tx, removed: Address, person: str) -> None:
    await tx.run("DELETE FROM known_ids WHERE chat = :chat", chat=removed.chat)
    await tx.run(
        "DELETE FROM sessions WHERE session_key = :key AND last_channel = :channel AND last_to = :to",
        key=direct_session(person),
        channel=removed.channel,
        to=removed.to,
    )
    no_origin = ", ".join(f"{column} = NULL" for column in tasks.origin_columns(Origin()))
    for table in WITH_AN_ORIGIN:
        await tx.run(
            f"UPDATE {table} SET {no_origin} WHERE origin_to = :to AND coalesce(origin_channel, :channel) = :channel",
            channel=removed.channel,
            to=removed.to,
        )
    for written in await tx.column("SELECT DISTINCT failure_to FROM cron_jobs WHERE failure_to IS NOT NULL"):
        if Address.parse(written).chat == removed.chat:
            await tx.update("cron_jobs", {"failure_to": written}, failure_to=None)
    cards = await tx.column("SELECT DISTINCT card_address FROM task_delivery_state WHERE NOT card_abandoned")
    for address in {*await outbox.addresses_in_use(tx), *map(Address.parse, cards)}:
        if address.chat == removed.chat:
            await outbox.withdraw(tx, address, "the id was removed from the settings")
