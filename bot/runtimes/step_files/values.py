"""The values in a step file that mean the same wherever they stand."""

import re

from bot.durations import LONGEST
from bot.runtimes.step_files.tree import Node, StepFileError
from bot.settings import arguments
from ledger.tasks.launches import Retry

MAX_ATTEMPTS = 100
_MAX_SCHEMA_SIZE = 64 * 1024
_MAX_SCHEMA_VALUES = 2000  # Checking that a list has no two equal items compares each with each.
FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def defaults(node: Node | None) -> dict[str, str | None]:
    declared: dict[str, str | None] = {}
    for name, details in node.mapping("`args`").items() if node else ():
        if len(declared) == arguments.MAX_ARGUMENTS:
            raise StepFileError(details.line, f"A flow has at most {arguments.MAX_ARGUMENTS} `args`.")
        if problem := arguments.name_problem(name, declared):
            raise StepFileError(details.line, problem)
        default = (
            details.mapping("An argument", ("default", "description")).get("default")
            if isinstance(details.value, dict)
            else details
        )
        declared[name] = None if default is None or default.value is None else default.text("A default")
    return declared


def either(keys: dict[str, Node], one: str, other: str) -> Node | None:
    if one in keys and other in keys:
        raise StepFileError(keys[other].line, f"`{one}` and `{other}` mean the same. Keep one.")
    return keys.get(one) or keys.get(other)


def retry(node: Node) -> Retry:
    if isinstance(node.value, str):
        return Retry(1 + number(node, "`retry`", 0, MAX_ATTEMPTS - 1))
    keys, usual = node.mapping("`retry`", ("max", "backoff", "delay_ms", "max_delay_ms", "jitter")), Retry()
    backoff = keys["backoff"].text("`backoff`") if "backoff" in keys else "fixed"
    if backoff not in ("fixed", "exponential"):
        raise StepFileError(keys["backoff"].line, "`backoff` is fixed or exponential.")
    return Retry(
        number(keys["max"], "`max`", 1, MAX_ATTEMPTS) if "max" in keys else usual.attempts,
        number(keys["delay_ms"], "`delay_ms`", 0, LONGEST) if "delay_ms" in keys else usual.delay,
        number(keys["max_delay_ms"], "`max_delay_ms`", 0, LONGEST) if "max_delay_ms" in keys else usual.longest_delay,
        backoff == "exponential",
        "jitter" in keys and flag(keys["jitter"], "`jitter`"),
    )


def number(node: Node, what: str, least: int, most: int) -> int:
    written = node.text(what).strip().replace("_", "")
    if not (re.fullmatch(r"[0-9]{1,15}", written) and least <= int(written) <= most):
        raise StepFileError(node.line, f"{what} must be a whole number from {least} to {most}.")
    return int(written)


def flag(node: Node, what: str) -> bool:
    if (written := node.text(what).strip().lower()) not in FLAGS:
        raise StepFileError(node.line, f"{what} is true or false.")
    return FLAGS[written]


def schema(node: Node) -> object:
    import jsonschema

    node.mapping("`schema`")
    if node.size > _MAX_SCHEMA_SIZE or _count_values(node) > _MAX_SCHEMA_VALUES:
        raise StepFileError(node.line, "A `schema` is limited to 64 KiB and 2,000 values.")
    value = node.as_json()
    assert isinstance(value, dict)
    try:
        jsonschema.validators.validator_for(value).check_schema(value)
    except jsonschema.SchemaError as error:
        raise StepFileError(node.line, f"This is not a JSON Schema: {error.message[:200]}.") from None
    except (OverflowError, RecursionError):
        raise StepFileError(
            node.line, "This JSON Schema, or a pattern in it, is too large or nested too deeply."
        ) from None
    return value


def _count_values(node: Node) -> int:
    parts = node.value.values() if isinstance(node.value, dict) else node.value if isinstance(node.value, list) else ()
    return 1 + sum(map(_count_values, parts))


def refuse_empty(node: Node, keys: dict[str, Node], guards: tuple[str, ...]) -> None:
    """Refuse an empty guard. Treating it as absent would allow more than was meant."""
    for key in guards:
        if key in node.key_lines and (key not in keys or keys[key].value == []):
            raise StepFileError(node.key_lines[key], f"`{key}` is empty. Give it a value, or leave it out.")
