"""Give each person in the settings an id that outlasts their name, recognising them by their platform ids."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, count

from ledger.directory import UNCLAIMED, People, Person
from ledger.people import guests
from ledger.transaction import Tx


@dataclass(frozen=True)
class _Record:
    person_id: str
    name: str
    chats: frozenset[str]
    removed: bool


async def identify(tx: Tx, people: People, *, register: bool = False) -> tuple[People, bool]:
    """Fill in the ids of the people in the settings, and say whether all are stored. `register` stores newcomers'."""
    records = await _records(tx)
    ids = _recognise(people, records)
    newcomers = [person for person in people.persons if person.name not in ids]
    for person in newcomers:
        # A name has no tilde, so no two newcomers can come to the same id.
        candidates = chain([person.name], (f"{person.name}~{number}" for number in count(2)))
        ids[person.name] = next(candidate for candidate in candidates if candidate not in records)
    if register:
        for person in newcomers:
            await tx.add("people", **_row(replace(person, ledger_id=ids[person.name])))
    present = set(ids.values())
    identified = replace(
        people,
        persons=tuple(replace(person, ledger_id=ids[person.name]) for person in people.persons),
        owner=ids.get(people.owner, UNCLAIMED),
        former={person_id: record.name for person_id, record in records.items() if person_id not in present},
        guests=await guests.named_since(tx),
    )
    return identified, register or not newcomers


async def record_changes(tx: Tx) -> list[str]:
    """Store each person's present name and platform ids. Returns the ids of those who have just been removed."""
    records = await _records(tx)
    for person in tx.people.persons:
        stored = records.pop(person.id, None)
        if stored is None:
            await tx.add("people", **_row(person))
        elif stored != _Record(person.id, person.name, _chats(person), removed=False):
            await tx.update("people", {"person_id": person.id}, **_row(person))
    removed = [person_id for person_id, record in records.items() if not record.removed]
    await tx.run("UPDATE people SET removed = TRUE WHERE person_id IN :ids", ids=removed)
    return removed


async def _records(tx: Tx) -> dict[str, _Record]:
    rows = await tx.rows("SELECT person_id, name, chats, removed FROM people ORDER BY length(person_id), person_id")
    return {row[0]: _Record(row[0], row[1], frozenset(json.loads(row[2])), bool(row[3])) for row in rows}


def _recognise(people: People, records: dict[str, _Record]) -> dict[str, str]:
    """Match names in the settings to stored ids. Surer evidence comes first, and a doubtful match is not made."""
    by_chat, by_name = defaultdict(list), defaultdict(list)
    for record in records.values():
        by_name[record.name].append(record)
        for chat in record.chats:
            by_chat[chat].append(record)
    ids: dict[str, str] = {}

    def match(pairs: Sequence[tuple[Person, _Record]]) -> None:
        taken = set(ids.values())
        open_pairs = {(p.name, r.person_id) for p, r in pairs if p.name not in ids and r.person_id not in taken}
        names, stored = Counter(name for name, _ in open_pairs), Counter(each for _, each in open_pairs)
        ids.update((name, person_id) for name, person_id in open_pairs if names[name] == stored[person_id] == 1)

    sharing = [(person, record) for person in people.persons for chat in _chats(person) for record in by_chat[chat]]
    for removed in (False, True):
        match([(p, record) for p, record in sharing if record.removed == removed and record.name == p.name])
        match([(p, record) for p, record in sharing if record.removed == removed])
    # The name alone counts where there are no platform ids to compare, and for the owner, who can read everything
    # anyway and may only be correcting a mistyped id.
    match(
        [
            (person, record)
            for person in people.persons
            for record in by_name[person.name]
            if not record.removed and (person.name == people.owner or not (record.chats and person.ids))
        ]
    )
    return ids


def _chats(person: Person) -> frozenset[str]:
    return frozenset(address.chat for address in person.ids)


def _row(person: Person) -> dict[str, object]:
    return {"person_id": person.id, "name": person.name, "chats": json.dumps(sorted(_chats(person))), "removed": False}
