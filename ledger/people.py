"""Who is known, and which session a place belongs to."""

import re
from dataclasses import dataclass

from ledger.addresses import CONSOLE, Address, AddressError
from ledger.errors import Invalid

MAIN_SESSION = "agent:main:main"
# Stands in for the owner until there is one. No name in the settings can look like it.
UNCLAIMED = "(owner)"

_PREFIX = "agent:main:"
_DIRECT = "agent:main:direct:"


@dataclass(frozen=True)
class Person:
    name: str
    ids: tuple[Address, ...] = ()
    operator: bool = False


@dataclass(frozen=True)
class People:
    persons: tuple[Person, ...] = ()
    owner: str = UNCLAIMED
    open_chats: tuple[Address, ...] = ()

    def named(self, name: str | None) -> Person | None:
        if name == self.owner == UNCLAIMED:
            return Person(UNCLAIMED, operator=True)
        return next((person for person in self.persons if person.name == name), None)

    def require(self, name: str) -> Person:
        person = self.named(name) or next((p for p in self.persons if p.name.casefold() == name.casefold()), None)
        if person is None:
            known = ", ".join(person.name for person in self.persons) or "nobody yet"
            raise Invalid(f"There is no person {name!r}. The settings name {known}.")
        return person

    def at(self, address: Address) -> Person | None:
        """The person whose DM this is. Whoever sits at the console is the owner."""
        if address == CONSOLE:
            return self.named(self.owner)
        return next((person for person in self.persons if any(own.chat == address.chat for own in person.ids)), None)

    def is_operator(self, name: str) -> bool:
        person = self.named(name)
        return person is not None and (person.operator or name == self.owner)

    def is_open(self, place: Address) -> bool:
        return any(chat.chat == place.chat and chat.thread in (None, place.thread) for chat in self.open_chats)

    def direct_addresses(self, name: str | None) -> tuple[Address, ...]:
        """Where a person can be told in private. A guest of an open chat goes by their id."""
        if person := self.named(name):
            return (*person.ids, CONSOLE) if name == self.owner else person.ids
        return (Address.parse(name),) if name and ":" in name else ()

    def session_at(self, address: Address) -> str:
        person = self.at(address) if address.is_direct else None
        return direct_session(person.name) if person else place_session(address)

    def stored_key(self, key: str) -> str:
        """Turn a session key as people write it into the one that is stored."""
        key = key.strip()
        if key.lower() == MAIN_SESSION:
            return direct_session(self.owner)
        place = session_place(key)
        return self.session_at(place) if place else key

    def checked_key(self, key: str) -> str:
        """As `stored_key`, for a session that something is about to be sent to."""
        stored = self.stored_key(key)
        if name := session_person(stored):
            return direct_session(self.require(name).name)
        names_a_chat = re.match(rf"{_PREFIX}(telegram|slack|discord):", stored)
        if not re.fullmatch(r"agent:[\w-]+:[!-~]{1,200}", stored) or (names_a_chat and not session_place(stored)):
            raise Invalid(f"{key!r} is not a session key. `/tasks here` in a chat gives its key.")
        return stored

    def public_key(self, key: str) -> str:
        return MAIN_SESSION if key == direct_session(self.owner) else key


def direct_session(name: str) -> str:
    return _DIRECT + name


def session_person(key: str) -> str | None:
    return key.removeprefix(_DIRECT) if key.startswith(_DIRECT) else None


def place_session(address: Address) -> str:
    """The session of a group, a channel, or the DM of someone who has no name here."""
    if address.is_direct:
        return f"{_PREFIX}{address.channel}:direct:{address.platform_id}"
    written = str(Address(address.channel, address.to, thread=address.thread))
    return _PREFIX + written.replace("telegram:", "telegram:group:")


def session_place(key: str) -> Address | None:
    """The inverse of `place_session`."""
    found = re.fullmatch(rf"{_PREFIX}(telegram|slack|discord):(group|channel|direct):([^@]+)", key)
    if not found:
        return None
    channel, kind, rest = found.groups()
    label = "" if channel == "telegram" else "user:" if kind == "direct" else "channel:"
    try:
        return Address.parse(f"{channel}:{label}{rest}")
    except AddressError:
        return None


def board_key(key: str) -> str:
    """The widest session whose board shows this one's tasks: a Slack channel includes its threads."""
    return key.partition(":thread:")[0] if key.startswith(f"{_PREFIX}slack:") else key
