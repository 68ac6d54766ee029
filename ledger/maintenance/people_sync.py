"""Bring stored work in line with who is in the settings now."""

from collections import defaultdict
from itertools import product

from ledger.addresses import Address, Origin
from ledger.delivery import outbox, system_events
from ledger.directory import UNCLAIMED, direct_session, place_session
from ledger.people import identities, sign_ins
from ledger.tasks import records as tasks
from ledger.transaction import Tx

WITH_AN_ORIGIN = ("task_runs", "flow_runs", "cron_jobs", "checks", "agent_turns", "ping_keys", "webhooks")
_OPEN_TURN = "state <> 'done'"  # A turn that is done sends nothing more, so its route no longer matters.
_NAMING_A_PERSON = (
    *((table, "requested_by") for table in WITH_AN_ORIGIN),
    *((table, "requester") for table in ("notices", "approvals")),
    ("reporter_tokens", "person"),
    ("history", "person_id"),
)
_NAMING_A_SESSION = (
    *product(("task_runs", "flow_runs"), ("board_key",)),
    *product(("task_runs", "checks"), ("requester_session_key",)),
    *product(("notices", "audiences", "sessions", "agent_sessions"), ("session_key",)),
)


async def sync(tx: Tx) -> None:
    """Apply the settings' people to stored work. Call it only with the latest settings, since removals are final."""
    removed = await identities.record_changes(tx)
    await tx.run("DELETE FROM agent_sessions WHERE session_key IN :keys", keys=list(map(direct_session, removed)))
    known = {row["chat"]: row["person"] for row in await tx.rows("SELECT * FROM known_ids")}
    present = {address.chat: person.id for person in tx.people.persons for address in person.ids}
    if gone := {chat: person for chat, person in known.items() if present.get(chat) != person}:
        await _forget_ids(tx, gone)
    if added := {chat: person for chat, person in present.items() if known.get(chat) != person}:
        await _learn_ids(tx, added)
    if tx.people.owner != UNCLAIMED:
        await _hand_to_first_owner(tx)
    await sign_ins.end_former_owners(tx)
    await system_events.wake_stranded(tx)


async def merge_sessions(tx: Tx, old: str, new: str) -> None:
    keys = {"old": old, "new": new}
    for table in ("task_runs", "flow_runs"):
        await tx.run(f"UPDATE {table} SET owner_key = :new, board_key = :new WHERE board_key = :old", **keys)
    for table in ("task_runs", "flow_runs", "checks"):
        await tx.run(f"UPDATE {table} SET requester_session_key = :new WHERE requester_session_key = :old", **keys)
    await tx.run("UPDATE notices SET session_key = :new WHERE session_key = :old", **keys)
    await tx.run("UPDATE approvals SET session_key = :new WHERE session_key = :old AND decision IS NULL", **keys)
    for column, which in (
        ("requester_session_key", _OPEN_TURN),
        ("requester_session_key", "kind = 'chat'"),
        ("session_key", _OPEN_TURN),
    ):
        await tx.run(f"UPDATE agent_turns SET {column} = :new WHERE {column} = :old AND {which}", **keys)
    for table, same_row in (("audiences", "ref = audiences.ref"), ("sessions", "TRUE"), ("agent_sessions", "TRUE")):
        await tx.run(
            f"""UPDATE {table} SET session_key = :new WHERE session_key = :old
                AND NOT EXISTS (SELECT 1 FROM {table} AS other WHERE other.session_key = :new AND {same_row})""",
            **keys,
        )
        await tx.run(f"DELETE FROM {table} WHERE session_key = :old", old=old)


async def _learn_ids(tx: Tx, added: dict[str, str]) -> None:
    """Give people what was sent to their new ids before those were added, and what they asked for as guests."""
    await tx.insert_all_new("known_ids", [{"chat": chat, "person": person} for chat, person in added.items()])
    holders = {place_session(Address.parse(chat)): person for chat, person in added.items()}
    in_use = " UNION ".join(f"SELECT {key} FROM {table} WHERE {key} IN :keys" for table, key in _NAMING_A_SESSION)
    for key in await tx.column(in_use, keys=list(holders)):
        await merge_sessions(tx, key, direct_session(holders[key]))
    for guest_id in await tx.column("SELECT guest_id FROM guests WHERE guest_id IN :chats", chats=list(added)):
        await _hand_over(tx, guest_id, added[guest_id])


async def _hand_to_first_owner(tx: Tx) -> None:
    # The stand-in's console route must not outrank the first owner's own ids.
    await tx.run("DELETE FROM sessions WHERE session_key = :key", key=direct_session(UNCLAIMED))
    await merge_sessions(tx, direct_session(UNCLAIMED), direct_session(tx.people.owner))
    await _hand_over(tx, UNCLAIMED, tx.people.owner)


async def _hand_over(tx: Tx, old: str, new: str) -> None:
    for table, column in _NAMING_A_PERSON:
        await tx.run(f"UPDATE {table} SET {column} = :new WHERE {column} = :old", old=old, new=new)


async def _forget_ids(tx: Tx, gone: dict[str, str]) -> None:
    """Clear these platform ids from routes, origins and waiting notices."""
    await tx.run("DELETE FROM known_ids WHERE chat IN :chats", chats=list(gone))
    by_platform = defaultdict(list)
    for chat, person in gone.items():
        removed = Address.parse(chat)
        by_platform[removed.channel].append(removed.to)
        await tx.run(
            "DELETE FROM sessions WHERE session_key = :key AND last_channel = :channel AND last_to = :to",
            key=direct_session(person),
            channel=removed.channel,
            to=removed.to,
        )
    no_origin = ", ".join(f"{column} = NULL" for column in tasks.origin_columns(Origin()))
    for table, (channel, chats) in product(WITH_AN_ORIGIN, by_platform.items()):
        await tx.run(
            f"""UPDATE {table} SET {no_origin} WHERE origin_to IN :to AND coalesce(origin_channel, :channel) = :channel
                AND {_OPEN_TURN if table == "agent_turns" else "TRUE"}""",
            channel=channel,
            to=chats,
        )
    for written in await tx.column("SELECT DISTINCT failure_to FROM cron_jobs WHERE failure_to IS NOT NULL"):
        if Address.parse(written).chat in gone:
            await tx.update("cron_jobs", {"failure_to": written}, failure_to=None)
    cards = []
    for chat in gone:  # An address is its chat, and then perhaps a thread and an account.
        cards += await tx.column(
            """SELECT DISTINCT card_address FROM task_delivery_state WHERE NOT card_abandoned
               AND (card_address = :chat OR (card_address >= :thread AND card_address < :after_account))""",
            chat=chat,
            thread=f"{chat}:",
            after_account=f"{chat}A",
        )
    for address in {*await outbox.addresses_in_use(tx), *map(Address.parse, cards)}:
        if address.chat in gone:
            await outbox.withdraw(tx, address, "the id was removed from the settings")
