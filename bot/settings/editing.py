"""Change the settings file, keeping its comments and layout. A change that would make it invalid is not written."""

import fcntl
import os
import re
import shlex
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Table

from bot.errors import CommandError
from bot.settings import loading
from bot.state_folder import StateFolder, write_private
from ledger.addresses import Address
from ledger.directory import People

# Marks the header of a table that is to go. Deleting the table itself would take the comments below it along.
_DROP_THIS_LINE = uuid.uuid4().hex
# Marks a header whose comments are put aside. tomlkit takes them for the end of the table before, and adds after them.
_HAS_COMMENTS = uuid.uuid4().hex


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
        refuse_ids_of_others(loading.parse(tomlkit.dumps(document), path).known_people(), name, ids)
        people = _table_of_tables(document, "people")
        if owner:
            document["owner"] = name
        elif people and name not in people and "owner" not in document:
            document["owner"] = next(iter(people))  # The only person was the owner without saying so.
        if name not in people:
            _add_table(people, name, {"ids": []})
        person = document["people"][name]
        for address in ids:
            if address not in map(Address.parse, person.setdefault("ids", [])):
                person["ids"].append(str(address))
        for written in [written for written in person.get("ids", []) if Address.parse(written) in replacing]:
            person["ids"].remove(written)
        if operator is not None:
            person["operator"] = operator


def remove_ids(path: Path, name: str, ids: Sequence[Address]) -> None:
    with _edited(path) as document:
        listed = document["people"][name].get("ids", [])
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
    """Returns the tables whose `allow` named them. One that is left empty allows nobody."""
    with _edited(path) as document:
        person = document["people"][name]
        if _has_header(person):
            for key in list(person):
                del person[key]
            person.trivia.comment += f" #{_DROP_THIS_LINE}"
        else:
            del document["people"][name]
        allowing = [
            (kind, table_name)
            for kind, tables in document.unwrap().items()
            if isinstance(tables, dict)
            for table_name, table in tables.items()
            if isinstance(table, dict) and name in table.get("allow", ())
        ]
        for kind, table_name in allowing:
            while name in (allow := document[kind][table_name]["allow"]):
                allow.remove(name)
    return [".".join(table) for table in allowing]


def set_account(path: Path, platform: str, account: str, values: Mapping[str, str]) -> None:
    with _edited(path) as document:
        accounts = _table_of_tables(document, platform)
        if account not in accounts:
            _add_table(accounts, account, values)
        for key, value in values.items():
            if document[platform][account].get(key) != value:
                document[platform][account][key] = value


def _table_of_tables(document: Any, key: str) -> Any:
    return document.setdefault(key, tomlkit.table(is_super_table=True))


def _add_table(tables: Any, name: str, values: Mapping[str, object]) -> None:
    """Among dotted keys, a header would capture the keys that follow it."""
    table = tomlkit.table() if all(map(_has_header, tables.values())) else tomlkit.inline_table()
    table.update(values)
    if _has_header(table) and tables and list(tables.values())[-1].as_string().endswith("\n\n"):
        table.add(tomlkit.nl())  # It goes in after the blank line that set the next table apart.
    tables[name] = table


def _has_header(table: object) -> bool:
    return isinstance(table, Table) and not table.is_super_table()


def _put_comments_aside(text: str) -> tuple[str, list[str]]:
    comments: list[str] = []

    def mark(found: re.Match[str]) -> str:
        comments.append(found[1])
        return f"{found[2]} #{_HAS_COMMENTS}-{len(comments) - 1}"

    return re.sub(r"(?m)^((?:[ \t]*#.*\n)+)([ \t]*\[[^\n\]]*\][ \t]*(?:#.*)?)$", mark, text), comments


def _put_comments_back(text: str, comments: list[str]) -> str:
    return re.sub(rf"(?m)^(.*) #{_HAS_COMMENTS}-(\d+)", lambda found: comments[int(found[2])] + found[1], text)


@contextmanager
def _edited(path: Path) -> Iterator[Any]:
    StateFolder(path.parent).create()
    lock = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Else the later of two edits at once would undo the earlier.
        before = loading.read_text(path)
        loading.parse(before, path)
        marked, comments = _put_comments_aside(before)
        document = tomlkit.parse(marked)
        yield document
        text = re.sub(rf"(?m)^.*{_DROP_THIS_LINE}.*\n?", "", _put_comments_back(tomlkit.dumps(document), comments))
        loading.parse(text, path)
        had_crlf = path.exists() and b"\r\n" in path.read_bytes()
        write_private(path, text.replace("\n", "\r\n") if had_crlf else text)
    finally:
        os.close(lock)
