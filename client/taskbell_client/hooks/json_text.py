"""Add to and remove from a JSON text, leaving every other character as it was."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import NamedTuple, Union

Key = Union[str, int]

_BETWEEN = re.compile(r"[ \t\r\n,:]*")
_DECODER = json.JSONDecoder()


class _Item(NamedTuple):
    key: Key
    start: int
    value_start: int
    end: int


def append(text: str, path: Sequence[Key], value: object, name: str | None = None) -> str:
    """Add a last item to the array at `path`, or with `name` to the object there, in the text's own layout."""
    start, items, close = _container(text, path)
    newline = "\r\n" if "\r\n" in text else "\n"
    indented = re.search(r"\n([ \t]+)\S", text)
    step = indented[1] if indented else "  "
    label = "" if name is None else f"{json.dumps(name)}: "
    if items and "\n" not in text[start : items[0].start]:
        return f"{text[: items[-1].end]}, {label}{json.dumps(value)}{text[items[-1].end :]}"
    outer = _margin(text, start)
    margin = newline + (_margin(text, items[0].start) if items else outer + step)
    added = margin + label + json.dumps(value, indent=step).replace("\n", margin)
    if items:
        return f"{text[: items[-1].end]},{added}{text[items[-1].end :]}"
    return f"{text[: start + 1]}{added}{newline}{outer}{text[close:]}"


def remove(text: str, path: Sequence[Key]) -> str:
    start, items, close = _container(text, path[:-1])
    index = _index(items, path[-1])
    if index:
        return text[: items[index - 1].end] + text[items[index].end :]
    return text[: items[0].start] + text[items[1].start :] if items[1:] else text[: start + 1] + text[close:]


def _container(text: str, path: Sequence[Key]) -> tuple[int, list[_Item], int]:
    """Find where an object or an array opens, its items, and where it closes."""
    start = _skip(text, 0)
    if path:
        siblings = _container(text, path[:-1])[1]
        start = siblings[_index(siblings, path[-1])].value_start
    items: list[_Item] = []
    at = _skip(text, start + 1)
    while text[at] not in "]}":
        key, value_start = _DECODER.raw_decode(text, at) if text[start] == "{" else (len(items), at)
        value_start = _skip(text, value_start)
        items.append(_Item(key, at, value_start, _DECODER.raw_decode(text, value_start)[1]))
        at = _skip(text, items[-1].end)
    return start, items, at


def _index(items: Sequence[_Item], key: Key) -> int:
    """Find a key among the items. Of repeated keys, the last is the one that counts."""
    return max(index for index, item in enumerate(items) if item.key == key)


def _skip(text: str, at: int) -> int:
    found = _BETWEEN.match(text, at)
    return found.end() if found else at


def _margin(text: str, at: int) -> str:
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return line[: len(line) - len(line.lstrip(" \t"))]
