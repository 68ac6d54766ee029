"""Hold a TOML file as one document for each header, so that an edit leaves comments with the table below them.

In a whole file, tomlkit takes the comments above a header for the end of the table before.
"""

import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

import tomlkit
from tomlkit.items import Table


class Sections:
    def __init__(self, text: str) -> None:
        self._sections: list[Any] = [tomlkit.parse(part) for part in _split(text)]

    def __str__(self) -> str:
        return "".join(map(tomlkit.dumps, self._sections))

    def set_key(self, key: str, value: str) -> None:
        """Set a key at the top of the file, before the first header."""
        top = self._sections[0]
        was_empty = not tomlkit.dumps(top)
        top[key] = value
        if was_empty and self._sections[1:]:
            top.add(tomlkit.nl())

    def table(self, kind: str, name: str) -> Any:
        """Find the table `[kind.name]`, however it is written. None if there is none."""
        for section in self._sections:
            if name in section.get(kind, ()) and not _holds_header(section[kind][name]):
                return section[kind][name]
        return None

    def lists(self) -> Iterator[tuple[tuple[str, ...], Any]]:
        """Yield every list, with the keys that lead to it."""
        for section in self._sections:
            yield from _lists_in(section, ())

    def add_table(self, kind: str, name: str, values: Mapping[str, object]) -> None:
        """Add a table after the last of its kind, in the style of the others."""
        holders = [index for index, section in enumerate(self._sections) if kind in section]
        for index in holders:
            tables = self._sections[index][kind]
            if not (isinstance(tables, Table) and all(map(_has_header, tables.values()))):
                tables[name] = tomlkit.inline_table()
                tables[name].update(values)
                return
        index = holders[-1] if holders else len(self._sections) - 1
        before = tomlkit.dumps(self._sections[index])
        gap = "" if not before or before.endswith("\n\n") else "\n" if before.endswith("\n") else "\n\n"
        gap_after = "\n" if self._sections[index + 1 :] else ""
        self._sections.insert(index + 1, tomlkit.parse(gap + tomlkit.dumps({kind: {name: values}}) + gap_after))

    def remove_table(self, kind: str, name: str) -> None:
        """Remove a table, but not the lines of comments in and around it."""
        index = next(index for index, section in enumerate(self._sections) if name in section.get(kind, ()))
        section = self._sections[index]
        if _has_header(table := section[kind][name]):
            for key in list(table):
                del table[key]
            self._sections[index] = tomlkit.parse(re.sub(r"(?m)^[ \t]*\[.*\n?", "", tomlkit.dumps(section)))
        else:
            del section[kind][name]


def _lists_in(table: Mapping[str, Any], keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in table.items():
        if isinstance(value, list):
            yield (*keys, key), value
        elif isinstance(value, Mapping):
            yield from _lists_in(value, (*keys, key))


def _has_header(table: object) -> bool:
    return isinstance(table, Table) and not table.is_super_table()


def _holds_header(table: object) -> bool:
    """Whether the section's header names a table inside this one, whose own keys are then elsewhere."""
    return isinstance(table, Table) and any(_has_header(inner) or _holds_header(inner) for inner in table.values())


def _split(text: str) -> list[str]:
    """Cut before each header and the comments just above it. A string or a list may hold lines that look like both."""
    cuts = [0]
    for found in re.finditer(r"(?m)^(?:[ \t]*#.*(?:\n|\Z))*+(?P<header>[ \t]*\[.*)?", text):
        if found["header"] and _is_toml(found["header"]):
            cuts += [cut for cut in (found.start(), found.start("header")) if _is_toml(text[cuts[-1] : cut])][:1]
    return [text[start:end] for start, end in zip(cuts, [*cuts[1:], len(text)], strict=True)]


def _is_toml(text: str) -> bool:
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return False
    return True
