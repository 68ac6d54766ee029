"""YAML as a tree of text with line numbers. Nothing is guessed to be a number or a boolean, so `no` stays `no`."""

import json
import os
import re
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

import yaml

from ledger.errors import Invalid
from ledger.flows.references import MISSING, parsed

MAX_SIZE = 1024 * 1024
_MAX_DEPTH = 64
_NOTHING = ("", "~", "null", "Null", "NULL")
_MERGE = "<<"
_TYPED = re.compile(r"true|false|True|False|TRUE|FALSE|-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][+-][0-9]{1,2})?")
_ESCAPE = re.compile(r"(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\.", re.IGNORECASE)

Note = Callable[[int, str], None]  # Takes an error, with its line, after which reading can go on.


class StepFileError(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


@dataclass
class Node:
    line: int
    value: "str | list[Node] | dict[str, Node] | None"
    size: int = 1  # With aliases expanded.
    key_lines: dict[str, int] = field(default_factory=dict)
    is_quoted: bool = False

    def as_json(self) -> object:
        """Convert to JSON. Here an unquoted number or boolean keeps its type."""
        if isinstance(self.value, dict):
            return {key: node.as_json() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.as_json() for node in self.value]
        is_typed = self.value and not self.is_quoted and _TYPED.fullmatch(self.value)
        return json.loads(self.value.lower()) if self.value and is_typed else self.value

    def text(self, what: str) -> str:
        if not isinstance(self.value, str):
            hint = " Put it in quotes." if self.value else ""
            raise StepFileError(self.line, f"{what} must be text.{hint}")
        if "\0" in self.value:
            raise StepFileError(self.line, f"{what} has a NUL character, which no command can be given.")
        return self.value

    def items(self, what: str) -> "list[Node]":
        if not isinstance(self.value, list):
            raise StepFileError(self.line, f"{what} must be a list.")
        return self.value

    def mapping(self, what: str) -> "dict[str, Node]":
        if not isinstance(self.value, dict):
            raise StepFileError(self.line, f"{what} must be a mapping, written as `key: value`.")
        return self.value


def read_text(path: Path) -> str:
    """Read a regular file. A pipe or a device is refused, since it may never end."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOCTTY)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise Invalid(f"{path} is a pipe or a device. A step file must be a regular file.")
            contents = file.read(MAX_SIZE + 1)
        if len(contents) > MAX_SIZE:
            raise Invalid(f"{path} is larger than the limit of 1 MiB.")
        return contents.decode("utf-8-sig").replace("\r\n", "\n")
    except OSError as error:
        raise Invalid(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError:
        raise Invalid(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def parse(text: str, note: Note) -> Node:
    text = _as_yaml(text)
    try:
        documents = [node for node in _Builder(text, note).nodes(depth=1) if node.value is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        written = "".join(text.split("\n")[line - 1 : line])
        hint = " Put a value that has { } [ ] or , in quotes." if "','" in str(error.problem) else ""
        hint = " Indent with spaces, not tabs." if "\t" in written else hint
        if not hint and "\u00a0" in text:
            first = text.partition("\u00a0")[0].count("\n") + 1
            hint = f" Line {first} has a non-breaking space, which YAML does not take for a space."
        raise StepFileError(line, f"This is not valid YAML: {error.problem}.{hint}") from None
    except yaml.reader.ReaderError as error:
        raise StepFileError(
            text.encode()[: error.position].count(b"\n") + 1, f"This is not valid YAML: {error.reason}."
        ) from None
    if len(documents) != 1:
        raise StepFileError(documents[1].line if documents else 1, "The file must hold one flow, with its `steps`.")
    return documents[0]


def _as_yaml(text: str) -> str:
    """Make JSON readable as YAML, by joining the two escaped halves of a character such as an emoji."""
    joined = _ESCAPE.sub(lambda found: json.loads(f'"{found[1]}"') if found[1] else found[0], text)
    return joined if joined != text and parsed(text) is not MISSING else text


class _Builder:
    """Build nodes from YAML's events. `yaml.compose` has no caps, and refuses an anchor that is defined twice."""

    def __init__(self, text: str, note: Note) -> None:
        self._note = note
        self._events = yaml.parse(text, yaml.CSafeLoader)
        self._anchors: dict[str | None, Node] = {}
        self._size = 0

    def nodes(self, depth: int) -> list[Node]:
        """Read to the end of the open list or mapping, or else of the file."""
        inside = takewhile(lambda event: not isinstance(event, yaml.CollectionEndEvent), self._events)
        return [self._node(event, depth) for event in inside if isinstance(event, yaml.NodeEvent)]

    def _node(self, event: yaml.NodeEvent, depth: int) -> Node:
        line = event.start_mark.line + 1 if event.start_mark else 1
        if getattr(event, "tag", None):
            self._note(line, "A value that starts with ! must be in quotes: YAML takes it for a tag.")
            if isinstance(event, yaml.ScalarEvent):
                return Node(line, "true")  # It suits a condition or a command, so no other error follows from it.
        if isinstance(event, yaml.CollectionStartEvent):
            if depth >= _MAX_DEPTH:
                raise StepFileError(line, f"It is nested more than {_MAX_DEPTH} levels deep.")
            parts = self.nodes(depth + 1)
            node = Node(line, parts, 1 + sum(part.size for part in parts))
            self._anchors[event.anchor] = (
                _as_mapping(node, self._note) if isinstance(event, yaml.MappingStartEvent) else node
            )
            return self._anchors[event.anchor]
        if isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in _NOTHING else event.value
            first_line = line + (event.style in ("|", ">"))  # A block's text starts below its | or >.
            self._anchors[event.anchor] = Node(first_line, value, len(event.value) + 1, is_quoted=bool(event.style))
        elif event.anchor not in self._anchors:
            raise StepFileError(line, f"There is no anchor &{event.anchor} before this line.")
        self._size += self._anchors[event.anchor].size
        if self._size > MAX_SIZE:
            raise StepFileError(line, "With its aliases expanded, the file is larger than the limit of 1 MiB.")
        return self._anchors[event.anchor]


def _as_mapping(pairs: Node, note: Note) -> Node:
    node, values = Node(pairs.line, None, pairs.size), dict[str, Node]()
    parts, own_keys = pairs.items(""), set()
    for key_node, value in zip(parts[::2], parts[1::2], strict=True):
        key = key_node.text("A key")
        if key in own_keys:
            note(key_node.line, f"The key {key!r} is given twice.")
        own_keys.add(key)
        if key == _MERGE:
            for source in value.value if isinstance(value.value, list) else [value]:
                for merged_key, merged in source.mapping("What << merges").items():
                    values.setdefault(merged_key, merged)
                    node.key_lines.setdefault(merged_key, source.key_lines[merged_key])
        else:
            values[key], node.key_lines[key] = value, key_node.line
    node.value = values
    return node
