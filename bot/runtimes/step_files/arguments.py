"""A step file's `args`. Values are text, and have a type only in `LOBSTER_ARGS_JSON`."""

from collections.abc import Mapping
from math import inf
from typing import Any, NamedTuple

from bot.errors import did_you_mean
from bot.runtimes.step_files import values
from bot.runtimes.step_files.keys import DESCRIBING, entries
from bot.runtimes.step_files.problems import Problems
from bot.runtimes.step_files.references import UNKNOWN
from bot.runtimes.step_files.tree import Node, StepFileError
from bot.settings import arguments
from ledger.flows.references import Text, as_text, parsed

_KEYS = ("default", "type", "required", "example", *DESCRIBING)
_TYPE_NAMES: dict[type, str] = {bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
_SAME_TYPES = {"integer": "number", "int": "number", "float": "number", "bool": "boolean", "list": "array"}


class Declared(NamedTuple):
    default: str | None  # None if it must be given.
    type: str = ""


def declared_in(node: Node | None, problems: Problems) -> dict[str, Declared]:
    declared: dict[str, Declared] = {}
    listed: dict[str, Node] = {}
    with problems.noted():
        listed = node.mapping("`args`") if node else {}
    for name, details in listed.items():
        if len(declared) == arguments.MAX_ARGUMENTS:
            raise StepFileError(details.line, f"A flow has at most {arguments.MAX_ARGUMENTS} `args`.")
        if problem := arguments.name_problem(name, declared):
            problems.add(details.line, problem)
            continue
        declared[name] = Declared("")
        with problems.noted():
            declared[name] = _declared(details, problems)
    return declared


def _declared(details: Node, problems: Problems) -> Declared:
    keys = entries(details, "An argument", _KEYS, problems) if isinstance(details.value, dict) else {"default": details}
    stated = keys["type"].value if "type" in keys else ""
    stated = _SAME_TYPES.get(stated, stated) if isinstance(stated, str) else ""
    if (default := keys.get("default")) is None or default.value is None:
        is_optional = "required" in keys and not values.flag(keys["required"], "`required`")
        return Declared("" if is_optional else None, stated)
    return Declared(text_of(default), type_of(default) or ("" if default.value else stated))


def passed(
    node: Node, given: dict[str, Text], declared: dict[str, Declared], source: str, problems: Problems
) -> dict[str, Text]:
    """Give a sub-flow's arguments their values. One that it uses need not be declared."""
    for name in given.keys() - declared.keys():
        is_used = any(use in source for use in (f"${{{name}}}", arguments.variable_for(name, "_ARG_"), "_ARGS_JSON"))
        if problem := arguments.name_problem(name, declared) or (
            not is_used and f"{node.value} has no parameter {name}.{did_you_mean(name, declared)}"
        ):
            problems.add(node.line, problem)
    if missing := [name for name, each in declared.items() if each.default is None and name not in given]:
        problems.add(node.line, f"{node.value} needs {', '.join(missing)} in `workflow_args`.")
    return {name: UNKNOWN if each.default is None else (each.default,) for name, each in declared.items()} | given


def text_of(node: Node) -> str:
    """Give an argument's value as text. A list or a mapping becomes JSON."""
    return node.text("A value") if isinstance(node.value, str) else as_text(node.as_json())


def type_of(node: Node) -> str:
    return _TYPE_NAMES.get(type(node.as_json()), "")


def typed(texts: Mapping[str, str], types: Mapping[str, str]) -> dict[str, Any]:
    """Return the values that spell something of their argument's type."""
    found = {
        name: parsed(text.lower() if types[name] == "boolean" else text)
        for name, text in texts.items()
        if types.get(name)
    }
    return {
        name: value
        for name, value in found.items()
        if _TYPE_NAMES.get(type(value)) == types[name] and value not in (inf, -inf)
    }
