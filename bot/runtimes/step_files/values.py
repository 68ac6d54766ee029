"""The values in a step file that mean the same wherever they stand."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from bot.runtimes.step_files.keys import entries
from bot.runtimes.step_files.problems import Problems
from bot.runtimes.step_files.tree import Node, StepFileError
from ledger.flows.conditions import FLAGS
from ledger.flows.references import as_text
from ledger.tasks.launches import Retry
from taskbell_client.durations import LONGEST

MAX_ATTEMPTS = 100
_MAX_SCHEMA_SIZE = 64 * 1024
_MAX_SCHEMA_VALUES = 2000  # Checking that a list has no two equal items compares each with each.


def either(keys: dict[str, Node], *synonyms: str) -> Node | None:
    one, other, *_ = *(key for key in synonyms if key in keys), "", ""
    if other:
        raise StepFileError(keys[other].line, f"`{one}` and `{other}` mean the same. Keep one.")
    return keys.get(one)


def choice(node: Node, what: str, choices: Sequence[str]) -> str:
    if (written := node.text(what).strip()) not in choices:
        raise StepFileError(node.line, f"{what} is {', '.join(choices[:-1])} or {choices[-1]}.")
    return written


def retry(node: Node, problems: Problems) -> Retry:
    if isinstance(node.value, str):
        return Retry(1 + number(node, "`retry`", 0, MAX_ATTEMPTS - 1))
    keys, usual = entries(node, "`retry`", ("max", "backoff", "delay_ms", "max_delay_ms", "jitter"), problems), Retry()

    def read(key: str, default: Any, reader: Callable[..., Any], *allowed: Any) -> Any:
        with problems.noted():
            if key in keys:
                return reader(keys[key], f"`{key}`", *allowed)
        return default

    return Retry(
        read("max", usual.attempts, number, 1, MAX_ATTEMPTS),
        read("delay_ms", usual.delay, number, 0, LONGEST),
        read("max_delay_ms", usual.longest_delay, number, 0, LONGEST),
        read("backoff", "fixed", choice, ("fixed", "exponential")) == "exponential",
        read("jitter", False, flag),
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


def schema(node: Node, what: str) -> dict[str, Any]:
    return checked_schema(node.as_json(), node.line, what)


def checked_schema(value: object, line: int, what: str) -> dict[str, Any]:
    import jsonschema

    if not isinstance(value, dict):
        raise StepFileError(line, f"{what} must be a mapping: a JSON Schema.")
    if len(as_text(value)) > _MAX_SCHEMA_SIZE or _count_values(value) > _MAX_SCHEMA_VALUES:
        raise StepFileError(line, f"{what} is limited to 64 KiB and 2,000 values.")
    try:
        jsonschema.validators.validator_for(value).check_schema(value)
    except jsonschema.SchemaError as error:
        raise StepFileError(line, f"This is not a JSON Schema: {error.message[:200]}.") from None
    except (OverflowError, RecursionError):
        raise StepFileError(line, "This JSON Schema, or a pattern in it, is too large or nested too deeply.") from None
    return value


def _count_values(value: object) -> int:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(_count_values, parts))


def refuse_empty(node: Node, keys: dict[str, Node], guards: tuple[str, ...]) -> None:
    """Refuse an empty guard. Treating it as absent would allow more than was meant."""
    for key in guards:
        if key in node.key_lines and (key not in keys or keys[key].value == []):
            raise StepFileError(node.key_lines[key], f"`{key}` is empty. Give it a value, or leave it out.")
