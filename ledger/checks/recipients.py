"""Who an alert is for, and the chat where that is now.

A recipient is stored as text: nothing for the check's own chat, `person:` with a person or group, or an address.
An address that is someone's DM is followed by that person's id, so that it is dropped with them.
"""

from dataclasses import dataclass

from ledger.addresses import AddressError, Origin
from ledger.delivery import routing
from ledger.directory import People, direct_session
from ledger.errors import Invalid
from ledger.people import chat_moves
from ledger.transaction import Tx

OWN_CHAT = ""
_PERSON = "person:"


@dataclass(frozen=True)
class Destination:
    origin: Origin
    session_key: str


def parse(people: People, written: str) -> str:
    """Read the name of a person or group, or an address."""
    written = written.strip()
    if ":" not in written and written.lower() != "console":
        return of_person(people.references([written])[0])
    try:
        return of_origin(people, Origin.parse(written))
    except AddressError as error:
        raise Invalid(str(error)) from None


def of_origin(people: People, origin: Origin) -> str:
    address = origin.as_address()
    person = people.at(address) if address.is_direct else None
    return f"{origin} {person.id}" if person else str(origin)


def of_person(person_id: str) -> str:
    return _PERSON + person_id


def person_of(recipient: str) -> str | None:
    return recipient.removeprefix(_PERSON) if recipient.startswith(_PERSON) else recipient.partition(" ")[2] or None


def origin_of(recipient: str) -> Origin:
    is_address = recipient and not recipient.startswith(_PERSON)
    return Origin.parse(recipient.partition(" ")[0]) if is_address else Origin()


def shown(people: People, recipient: str) -> str:
    return str(origin_of(recipient)) or people.name_of(person_of(recipient) or "")


def expanded(people: People, recipient: str) -> list[str]:
    """List those whom a recipient stands for now."""
    if recipient.startswith(_PERSON):
        return list(map(of_person, people.expand([recipient.removeprefix(_PERSON)])))
    return [recipient]


async def destination(tx: Tx, recipient: str, own: Destination) -> Destination | None:
    """Find where an alert goes. None for someone who has been removed."""
    found, person_id = own, person_of(recipient)
    if person_id and not tx.people.expand([person_id]):
        return None
    if recipient != OWN_CHAT:
        origin = await chat_moves.current_origin(tx, origin_of(recipient))
        session_key = direct_session(person_id) if person_id else tx.people.session_at(origin.as_address())
        is_still_theirs = origin and tx.people.session_at(origin.as_address()) == session_key
        found = Destination(origin if is_still_theirs else Origin(), session_key)
    # Addressed now, and not left to a heartbeat, whose digests and agents would drop the buttons.
    address = await routing.likely_address(tx, found.origin, found.session_key)
    return Destination(Origin.of_address(address), found.session_key) if address else found
