"""References to an earlier step's result, and the JSON values that they give.

A step's path is its id after those of the steps around it: `deploy/check`. In a plan, a step of a loop is at
`each[]/fetch`, and its run for one item is at `each[3]/fetch`.
"""

import json
import re
from collections.abc import Iterable, Sequence
from enum import Enum, StrEnum
from typing import Any, NamedTuple

MAX_DEPTH = 100  # Deeper JSON could not be compared or written again without running out of stack.
_INDEX = re.compile(r"\[\d+\]")


class Missing(Enum):
    MISSING = "missing"


MISSING = Missing.MISSING


class Reference(NamedTuple):
    written: str
    step: str  # Its path in the plan.
    fields: tuple[str, ...]

    @property
    def name(self) -> str:
        """The name that tells whether its value is secret. The `key` of a list's entry only identifies that entry."""
        is_in_list = self.fields[0] == "item" or any(field.isdigit() for field in self.fields)
        return "id" if is_in_list and self.fields[-1].lower() == "key" else self.fields[-1]

    def seen_from(self, path: str) -> str:
        """Return the path of the run that is meant by the run at `path`. It is in the same item of each loop."""
        indexes = iter(_INDEX.findall(path))
        return re.sub(r"\[\]", lambda _: next(indexes), self.step)


Text = tuple[str | Reference, ...]


class Use(StrEnum):
    """Where a value stands in a script."""

    QUOTED = "quoted"
    WORD = "word"  # Output loses its last line breaks here, as it does in `$(...)`.
    NUMBER = "number"  # A shell evaluates what it finds in arithmetic, so only a whole number may pass.
    CODE = "code"  # Another shell or an interpreter runs this text, so only one plain word may pass.


class Variable(NamedTuple):
    """An environment variable that carries a value to a command."""

    text: Text
    use: Use = Use.QUOTED


def path_in_plan(path: str) -> str:
    return _INDEX.sub("[]", path)


def inside(parent: str, step_id: str) -> str:
    return f"{parent}/{step_id}" if parent else step_id


def text_from_json(stored: Sequence[Any]) -> Text:
    return tuple(part if isinstance(part, str) else Reference(part[0], part[1], tuple(part[2])) for part in stored)


def fixed(text: Text) -> str | None:
    """Return the text if it has no reference."""
    known = [part for part in text if isinstance(part, str)]
    return "".join(known) if len(known) == len(text) else None


def sole_reference(text: Text | None) -> Reference | None:
    return text[0] if text and len(text) == 1 and isinstance(text[0], Reference) else None


def parsed(text: str) -> Any:
    """Return the JSON in a step's output, or `MISSING`. As in JavaScript, 2.0 is 2."""

    def number(written: str) -> float:
        value = float(written)
        return int(value) if value.is_integer() and abs(value) < 2**53 else value

    try:  # `int` refuses NaN and Infinity, which Python alone takes for JSON.
        value = json.loads(text.removeprefix("\ufeff").strip(), parse_float=number, parse_constant=int)
    except (ValueError, RecursionError):
        return MISSING
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [part for each in level if isinstance(each, list | dict) for part in _parts(each)]
    return MISSING if level else value


def _parts(value: list[Any] | dict[str, Any]) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value


def as_text(value: Any) -> str:
    """Write a string as it is, null as nothing, and any other value as compact JSON."""
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="replace").decode()  # JSON can spell half a surrogate pair.


def part_of(value: Any, field: str) -> Any:
    if isinstance(value, list) and re.fullmatch(r"[0-9]{1,9}", field) and int(field) < len(value):
        return value[int(field)]
    return value.get(field, MISSING) if isinstance(value, dict) else MISSING
