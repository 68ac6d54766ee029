"""Change the settings file, keeping its comments and layout. A change that would make it invalid is not written."""

import fcntl
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from bot.errors import CommandError
from bot.settings import loading
from bot.settings.sections import Sections
from bot.state_folder import StateFolder, write_private
from ledger.addresses import Address
from ledger.directory import People

# Each is a kind of table, and the keys within one.
_LISTS_OF_NAMES = (
    ("groups", "members"),
    ("agents", "allow"),
    ("jobs", "allow"),
    ("jobs", "owners"),
    ("jobs", "approval"),
    ("jobs", "approval", "approvers"),
)


def refuse_ids_of_others(people: People, name: str, ids: Sequence[Address]) -> None:
    for address in ids:
        if (holder := people.at(address)) and holder.name != name:
            removal = f"taskbell people rm {shlex.quote(holder.name)}" + (f" {address.chat}" if holder.ids[1:] else "")
            raise CommandError(f"{address.chat} is {holder.name}'s id, so nothing was changed. To free it: {removal}")


def add_id(path: Path, name: str, address: Address, *, replacing: Sequence[Address] = ()) -> None:
    set_person(path, name, [address], replacing=replacing)


def set_person(
    path: Path,
    name: str,
    ids: Sequence[Address],
    *,
    operator: bool | None = None,
    owner: bool = False,
    replacing: Sequence[Address] = (),
) -> None:
    """Give a person more ids or another role, adding the person if need be."""
    with _edited(path) as document:
        before = loading.parse(str(document), path)
        refuse_ids_of_others(before.known_people(), name, ids)
        if owner:
            document.set_key("owner", name)
        elif before.people and name not in before.people and before.owner is None:
            document.set_key("owner", next(iter(before.people)))  # The only person was the owner by default.
        if name not in before.people:
            document.add_table("people", name, {"ids": []})
        person = document.table("people", name)
        for address in ids:
            if address not in map(Address.parse, person.setdefault("ids", [])):
                person["ids"].append(str(address))
        for written in [written for written in person.get("ids", []) if Address.parse(written) in replacing]:
            person["ids"].remove(written)
        if operator is not None:
            person["operator"] = operator


def remove_ids(path: Path, name: str, ids: Sequence[Address]) -> None:
    with _edited(path) as document:
        listed = document.table("people", name).get("ids", [])
        for address in ids:
            # Whatever the account: any one entry lets the id in on all of them.
            matching = [written for written in listed if Address.parse(written).chat == address.chat]
            if not matching:
                raise CommandError(f"{name} has no id {address}.")
            for written in matching:
                listed.remove(written)
        if not listed:
            raise CommandError(f"That would leave {name} with no id. Add another first, or remove the person.")


def remove_person(path: Path, name: str) -> list[str]:
    """Remove a person, and return the lists that named them. A list left empty grants nothing to anybody."""
    with _edited(path) as document:
        document.remove_table("people", name)
        naming = []
        for keys, names in document.lists():
            if (keys[0], *keys[2:]) in _LISTS_OF_NAMES and name in names:
                naming.append(".".join(keys))
                while name in names:
                    names.remove(name)
    return naming


def set_account(path: Path, platform: str, account: str, values: Mapping[str, str]) -> None:
    with _edited(path) as document:
        if (table := document.table(platform, account)) is None:
            document.add_table(platform, account, values)
        else:
            table.update({key: value for key, value in values.items() if table.get(key) != value})


@contextmanager
def _edited(path: Path) -> Iterator[Sections]:
    StateFolder(path.parent).create()
    lock = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Else the later of two edits at once would undo the earlier.
        before = loading.read_text(path)
        loading.parse(before, path)
        document = Sections(before)
        yield document
        text = str(document)
        loading.parse(text, path)
        had_crlf = path.exists() and b"\r\n" in path.read_bytes()
        write_private(path, text.replace("\n", "\r\n") if had_crlf else text)
    finally:
        os.close(lock)
