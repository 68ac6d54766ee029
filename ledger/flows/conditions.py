"""A step's `when`, parsed, and how it is worked out. Values compare as they do in Lobster."""

import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ledger.errors import Invalid
from ledger.flows.references import MISSING, Reference, Text, as_text, text_from_json

FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
COMPARISONS = ("==", "!=", *_ORDERS)
_NUMERIC = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")


class Condition(NamedTuple):
    kind: str  # `||`, `&&`, `!` or a comparison, with `operands`. Or else value, reference, string or argument.
    operands: "tuple[Condition, ...]" = ()
    value: Any = None
    text: Text = ()

    @classmethod
    def from_json(cls, stored: Sequence[Any]) -> "Condition":
        return cls(stored[0], tuple(map(cls.from_json, stored[1])), stored[2], text_from_json(stored[3]))

    def references(self) -> Iterator[Reference]:
        yield from (part for part in self.text if isinstance(part, Reference))
        for operand in self.operands:
            yield from operand.references()


class _Argument(str):
    """An argument's text, which also equals the number or flag that it spells."""

    __slots__ = ()


def holds(condition: Condition, values: Mapping[Reference, Any]) -> bool:
    """Evaluate a condition, given the value of each reference.

    An `Invalid` among them is raised if it decides the outcome.
    """
    value = _value(condition, values)
    if isinstance(value, _Argument):
        if (flag := FLAGS.get(value.strip().lower())) is None:
            raise Invalid("An argument that stands alone in a condition must be true or false. Compare it with ==.")
        return flag
    return isinstance(value, list | dict) or (value is not MISSING and bool(value))


def _value(condition: Condition, values: Mapping[Reference, Any]) -> Any:
    kind, operands = condition.kind, condition.operands
    if kind in ("||", "&&"):
        return (any if kind == "||" else all)(holds(operand, values) for operand in operands)
    if kind == "!":
        return not holds(operands[0], values)
    if kind in COMPARISONS:
        left, right = (_value(operand, values) for operand in operands)
        if kind not in _ORDERS:
            return _equal(left, right) == (kind == "==")
        left, right = _number(left), _number(right)
        return left is not None and right is not None and _ORDERS[kind](left, right)
    if kind == "value":
        return condition.value
    parts = [part if isinstance(part, str) else values[part] for part in condition.text]
    for problem in (part for part in parts if isinstance(part, Invalid)):
        raise problem
    if kind == "reference" or MISSING in parts:
        return MISSING if MISSING in parts else parts[0]
    text = "".join(map(as_text, parts))
    return _Argument(text) if kind == "argument" else text


def _equal(left: Any, right: Any) -> bool:
    for argument, other in ((left, right), (right, left)):
        if isinstance(argument, _Argument) and isinstance(other, int | float):
            spelled = FLAGS.get(argument.strip().lower()) if isinstance(other, bool) else _number(argument)
            return spelled == other
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_equal, left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_equal(value, right[key]) for key, value in left.items())
    return isinstance(left, bool) == isinstance(right, bool) and left == right


def _number(value: Any) -> float | None:
    if isinstance(value, str):
        return float(value) if _NUMERIC.fullmatch(value.strip()) else None
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None
