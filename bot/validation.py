"""Say what pydantic found wrong in one line, without echoing the input, which may be secret."""

from collections.abc import Mapping, Sequence
from typing import Any

_PLAINER = {
    "tuple_type": 'It must be a list, such as ["one", "two"].',
    "model_type": "It must be a table of keys.",
    "extra_forbidden": "There is no such field.",
}


def describe(errors: Sequence[Mapping[str, Any]]) -> str:
    return " ".join(map(_sentence, errors[:3]))


def _sentence(error: Mapping[str, Any]) -> str:
    place = ".".join(part for part in error["loc"] if isinstance(part, str) and part not in ("body", "[key]"))
    message = _PLAINER.get(error["type"]) or str(error["msg"]).removeprefix("Value error, ")
    message += "" if message.endswith((".", "?", '"')) else "."
    return f"{place[:100]}: {message}" if place else message
