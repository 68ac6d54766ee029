"""The fields of a form, the same for a job's parameters and for a question."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from ledger.errors import Invalid, TooLarge
from taskbell_client.text import one_line

MAX_VALUE_BYTES = 16 * 1024
MAX_ITEMS = 500
_TRUTHS = {"yes": True, "true": True, "no": False, "false": False}

Value = str | float | bool | list[str | float | bool]


class FieldType(StrEnum):
    """Named as in JSON Schema."""

    STRING = "string"
    NUMBER = "number"
    INTEGER = "integer"
    BOOLEAN = "boolean"


@dataclass(frozen=True)
class Field:
    """One value to ask for. People give text, which `parse` turns into the field's type."""

    name: str
    label: str = ""
    description: str = ""
    type: FieldType = FieldType.STRING
    choices: tuple[str, ...] = ()
    default: str | None = None
    required: bool = True
    secret: bool = False  # Its value is never shown.
    is_list: bool = False  # Then `type` and `choices` are those of each item.

    @property
    def title(self) -> str:
        return one_line(self.label or self.name, 64)

    @property
    def options(self) -> tuple[str, ...]:
        """What there is to pick from. Empty if the value is typed."""
        if self.is_list:
            return ()
        return self.choices or (("yes", "no") if self.type is FieldType.BOOLEAN else ())

    @property
    def help(self) -> str:
        """Its description, with how to type a list."""
        among = f" Any of: {', '.join(self.choices)}." if self.choices else ""
        return f"{self.description} Put commas between the items.{among}".strip() if self.is_list else self.description

    def parse(self, text: str) -> Value:
        _require_text(self.title, text)
        if not self.is_list:
            return self._parse_one(text)
        items = [text] if text in self.choices else _items(self.title, text)
        if len(items) > MAX_ITEMS:
            raise TooLarge(f"{self.title} is limited to {MAX_ITEMS} items.")
        return list(map(self._parse_one, items))

    def _parse_one(self, text: str) -> str | float | bool:
        if not self.choices:
            return self._typed(text)
        choice = self._choice(text)
        try:
            return self._typed(choice)
        except Invalid:
            return choice  # Such as the last of 1, 5 and all.

    def _typed(self, text: str) -> str | float | bool:
        if self.type is FieldType.STRING:
            return text
        if self.type is FieldType.BOOLEAN:
            if (truth := _TRUTHS.get(text.strip().rstrip(".!").lower())) is None:
                raise Invalid(f"{self.title} must be yes or no.")
            return truth
        if re.fullmatch(r"[+-]?[0-9]{1,100}", text := text.strip()):
            return int(text)
        is_decimal = re.fullmatch(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?", text)
        if self.type is FieldType.NUMBER and is_decimal and math.isfinite(float(text)):
            return float(text)
        raise Invalid(f"{self.title} must be a {'whole ' if self.type is FieldType.INTEGER else ''}number.")

    def _choice(self, text: str) -> str:
        # A phone may have added a capital.
        alike = [choice for choice in self.choices if choice.casefold() == text.casefold()]
        if text in alike or len(alike) == 1:
            return text if text in alike else alike[0]
        raise Invalid(f"{self.title} must be one of {one_line(', '.join(self.choices), 400)}.")


def _require_text(title: str, text: str) -> None:
    if re.search("[\0\ud800-\udfff]", text):
        raise Invalid(f"{title} must be valid text, with no NUL character.")
    if len(text.encode()) > MAX_VALUE_BYTES:
        raise TooLarge(f"{title} is limited to 16 KiB.")


def _items(title: str, text: str) -> list[str]:
    """Split a list that is written as JSON, with an item on each line, or with commas."""
    with suppress(ValueError, RecursionError):
        if isinstance(listed := json.loads(text), list):
            items = [item if isinstance(item, str) else json.dumps(item) for item in listed]
            _require_text(title, "".join(items))
            return items
    return list(filter(None, map(str.strip, text.split("\n" if "\n" in text.strip() else ","))))


def to_json(fields: Iterable[Field]) -> list[dict[str, Any]]:
    return [asdict(field) for field in fields]


def from_json(stored: Iterable[Mapping[str, Any]]) -> tuple[Field, ...]:
    return tuple(
        Field(**{**each, "type": FieldType(each["type"]), "choices": tuple(each["choices"])}) for each in stored
    )


def parse_all(fields: Sequence[Field], given: Mapping[str, str]) -> dict[str, Value]:
    """Check a whole form. A field that is left out or empty gets its default, and an optional one may have none."""
    names = [field.name for field in fields]
    if unknown := [name for name in given if name not in names]:
        raise Invalid(f"There is no field {one_line(unknown[0], 64)}. The fields are {', '.join(names)}.")
    texts = {field: given.get(field.name) or field.default for field in fields}
    if missing := [field.title for field, text in texts.items() if text is None and field.required]:
        raise Invalid(f"Give a value for {', '.join(missing)}.")
    return {field.name: field.parse(text) for field, text in texts.items() if text is not None}
