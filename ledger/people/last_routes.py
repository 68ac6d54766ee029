"""Where each conversation last took place."""

from ledger.addresses import Address
from ledger.directory import session_person
from ledger.store.batch import Row
from ledger.transaction import KeyedRead, Tx


def _route_in(_: Tx, row: Row) -> Address | None:
    if not row["last_channel"]:
        return None
    return Address(row["last_channel"], row["last_to"], row["last_account_id"], row["last_thread_id"])


_ROUTE = KeyedRead("sessions", "session_key", "session key", _route_in)


async def set_last_route(tx: Tx, place: Address) -> None:
    await tx.upsert(
        "sessions",
        "session_key",
        session_key=tx.people.session_at(place),
        last_channel=place.channel,
        last_to=place.to,
        last_account_id=place.account,
        last_thread_id=place.thread,
        updated_at=tx.now,
    )


async def last_route(tx: Tx, session_key: str) -> Address | None:
    """Return where a session last spoke. Until a person has spoken, that is the first of their ids."""
    route = await tx.fetch(_ROUTE, session_key)
    # The place stops being the session's as soon as its id is removed or given to someone else.
    if route and tx.people.session_at(route) == session_key:
        return route
    person = tx.people.with_id(session_person(session_key))
    return person.ids[0] if person and person.ids else None
