"""Look up people, and the session that a place belongs to.

The ledger refers to a person by an id that never changes. Names are only for what people type and read.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ledger.addresses import CONSOLE, GRAMMARS, Address, AddressError, grammar_of
from ledger.errors import Invalid

MAIN_SESSION = "agent:main:main"
# Stands in for the owner until there is one. No name in the settings can look like it.
UNCLAIMED = "(owner)"

_PREFIX = "agent:main:"
_DIRECT = "agent:main:direct:"
_BY_ID = "~"  # Starts an id where a key would have a name. No name can have it.
_GROUP = "@"  # Starts a reference to a group. No id can have it.


@dataclass(frozen=True)
class Person:
    name: str
    ids: tuple[Address, ...] = ()  # On the platforms.
    operator: bool = False
    ledger_id: str = ""  # Empty until the ledger has identified them.
    tz: str = ""

    @property
    def id(self) -> str:
        return self.ledger_id or self.name


@dataclass(frozen=True)
class People:
    """The people in the settings. Only the copy that a ledger gives out has their ids in that ledger."""

    persons: tuple[Person, ...] = ()
    owner: str = UNCLAIMED  # An id.
    open_chats: tuple[Address, ...] = ()
    former: Mapping[str, str] = field(default_factory=dict)  # The last name of each removed person, by id.
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # The members' names.
    job_owners: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # Names of people and groups, by job.
    guests: dict[str, str] = field(default_factory=dict, compare=False, repr=False)  # Display names, by id.

    def with_id(self, person_id: str | None) -> Person | None:
        if person_id == self.owner == UNCLAIMED:
            return Person(UNCLAIMED, operator=True)
        return self._by_id.get(person_id or "")

    def require(self, name: str) -> Person:
        """Find the present holder of a name, in any case of letters."""
        if person := self._holder_of(name):
            return person
        known = ", ".join(person.name for person in self.persons[:20]) or "nobody yet"
        raise Invalid(f"There is no person {name!r}. The settings name {known}{', …' if self.persons[20:] else ''}.")

    def references(self, names: Iterable[str]) -> list[str]:
        """Turn names of people and groups into what is stored. A reference outlasts a person's change of name."""
        return list(dict.fromkeys(self._reference(name) or self._refuse(name) for name in names))

    def expand(self, references: Iterable[str]) -> list[str]:
        """List the ids that stored references stand for now: a group's members, and nobody who has been removed."""
        ids: list[str] = []
        for reference in references:
            if reference.startswith(_GROUP):
                ids += (self._by_name[name].id for name in self._members.get(reference, ()))
            elif self.with_id(reference) or ":" in reference:
                ids.append(reference)
        return list(dict.fromkeys(ids))

    def named_by(self, names: Iterable[str]) -> list[str]:
        """List the ids that a setting's names of people and groups stand for. Other entries are passed over."""
        return self.expand(filter(None, map(self._reference, names)))

    def ids_known_as(self, name: str) -> list[str]:
        """Find whoever goes or went by a name: a person, a group's members, someone removed, or guests."""
        name = name.strip()
        if reference := self._reference(name):
            return self.expand([reference])
        wanted = name.casefold().removesuffix(" (guest)").removesuffix(" (removed)")
        found = [each for each, known in {**self.former, **self.guests}.items() if known.casefold() == wanted]
        if ":" in name and not found:
            return [name, *([self._by_chat[name].id] if name in self._by_chat else [])]
        return found or [self._refuse(name)]

    def name_of(self, person_id: str) -> str:
        """Give the name to show for an id or a reference. A guest with no known name goes by their platform's id."""
        if person := self.with_id(person_id):
            return person.name
        if person_id in self.guests:
            return f"{self.guests[person_id]} (guest)"
        if person_id.startswith(_GROUP):
            return person_id.removeprefix(_GROUP)
        name = self.former.get(person_id, person_id)
        return f"{name} (removed)" if self._holder_of(name) else name

    def public_id(self, person_id: str) -> str:
        """Give the name that programs read. A guest can change their display name, so theirs is their platform's id."""
        return person_id if person_id in self.guests else self.name_of(person_id)

    def at(self, address: Address) -> Person | None:
        """Find the person whose DM this is. Whoever sits at the console is the owner."""
        return self.with_id(self.owner) if address == CONSOLE else self._by_chat.get(address.chat)

    def is_operator(self, person_id: str) -> bool:
        person = self.with_id(person_id)
        return person is not None and (person.operator or person_id == self.owner)

    def is_open(self, place: Address) -> bool:
        return any(chat.chat == place.chat and chat.thread in (None, place.thread) for chat in self.open_chats)

    def direct_addresses(self, person_id: str | None) -> tuple[Address, ...]:
        """List where a person or a guest can be notified in private."""
        if person := self.with_id(person_id):
            return (*person.ids, CONSOLE) if person_id == self.owner else person.ids
        return (Address.parse(person_id),) if person_id and ":" in person_id else ()

    def session_at(self, address: Address) -> str:
        person = self.at(address) if address.is_direct else None
        return direct_session(person.id) if person else place_session(address)

    def stored_key(self, key: str) -> str:
        """Turn a session key as people write it into the one that is stored. Never apply it twice."""
        key = key.strip()
        if key.lower() == MAIN_SESSION:
            return direct_session(self.owner)
        if name := session_person(key):
            return direct_session(self._id_written_as(name))
        place = session_place(key)
        return self.session_at(place) if place else key

    def checked_key(self, key: str) -> str:
        """As `stored_key`, for a session that something is about to be sent to."""
        if name := session_person(key.strip()):
            return direct_session(self.require(name).id)
        stored = self.stored_key(key)
        is_well_formed = session_person(stored) or re.fullmatch(r"agent:[\w-]+:[!-~]{1,200}", stored)
        if not is_well_formed or (_session_platform(stored) and not session_place(stored)):
            raise Invalid(f"{key!r} is not a session key. `/tasks here` in a chat gives its key.")
        return stored

    def public_key(self, key: str) -> str:
        """Turn a stored session key into the one that people read and write."""
        person_id = session_person(key)
        if person_id is None or person_id == self.owner:
            return MAIN_SESSION if person_id else key
        name = person.name if (person := self.with_id(person_id)) else self.former.get(person_id, person_id)
        return _DIRECT + (name if self._id_written_as(name) == person_id else _BY_ID + person_id)

    def _reference(self, name: str) -> str | None:
        if person := self._holder_of(name):
            return person.id
        group = _GROUP + name.removeprefix(_GROUP).casefold()
        return group if group in self._members else None

    def _refuse(self, name: str) -> str:
        known = [*self.groups, *(person.name for person in self.persons)]
        listed = f"{', '.join(known[:20]) or 'nobody yet'}{', …' if known[20:] else ''}"
        raise Invalid(f"There is no person{' or group' if self.groups else ''} {name!r}. The settings name {listed}.")

    def _id_written_as(self, name: str) -> str:
        """Find the id of a name's present holder, or else its last. A name that is only an id matches nobody."""
        if person := self._holder_of(name):
            return person.id
        if name.startswith(_BY_ID):
            return name.removeprefix(_BY_ID)
        is_taken = name in self._by_id or name in self.former
        return self._former_by_name.get(name, _BY_ID + name if is_taken else name)

    def _holder_of(self, name: str) -> Person | None:
        if name == UNCLAIMED:
            return self.with_id(UNCLAIMED)
        return self._by_name.get(name) or self._by_name.get(name.casefold())

    @cached_property
    def _by_id(self) -> dict[str, Person]:
        return {person.id: person for person in self.persons}

    @cached_property
    def _by_name(self) -> dict[str, Person]:
        folded = {person.name.casefold(): person for person in reversed(self.persons)}
        return folded | {person.name: person for person in self.persons}

    @cached_property
    def _members(self) -> dict[str, tuple[str, ...]]:
        return {_GROUP + name.casefold(): members for name, members in self.groups.items()}

    @cached_property
    def _by_chat(self) -> dict[str, Person]:
        return {address.chat: person for person in self.persons for address in person.ids}

    @cached_property
    def _former_by_name(self) -> dict[str, str]:
        return {name: person_id for person_id, name in self.former.items()}


def direct_session(person_id: str) -> str:
    return _DIRECT + person_id


def session_person(key: str) -> str | None:
    return key.removeprefix(_DIRECT) if key.startswith(_DIRECT) else None


def place_session(address: Address) -> str:
    """Give the session key of a group, a channel, or the DM of someone who is not in the settings."""
    if address.is_direct:
        return f"{_PREFIX}{address.channel}:direct:{address.platform_id}"
    to = address.to if grammar_of(address.channel).is_labelled else f"group:{address.to}"
    return _PREFIX + str(Address(address.channel, to, thread=address.thread))


def session_place(key: str) -> Address | None:
    """Give the place that a session key names, if it names one. The inverse of `place_session`."""
    channel = _session_platform(key)
    found = channel and re.fullmatch(rf"{_PREFIX}{channel}:(group|channel|direct):([^@]+)", key)
    if not found:
        return None
    label = "" if not grammar_of(channel).is_labelled else "user:" if found[1] == "direct" else "channel:"
    try:
        return Address.parse(f"{channel}:{label}{found[2]}")
    except AddressError:
        return None


def board_key(key: str) -> str:
    """Give the widest session whose board shows this one's tasks: on some platforms, a thread's channel."""
    grammar = grammar_of(_session_platform(key))
    return key.partition(f":{grammar.thread_word}:")[0] if grammar.board_includes_threads else key


def _session_platform(key: str) -> str | None:
    channel, colon, _ = key.removeprefix(_PREFIX).partition(":")
    return channel if key.startswith(_PREFIX) and colon and channel in GRAMMARS else None
