"""The variables and arguments of a job or flow: fill in `env` templates, and tell which values are secret.

A template has `${NAME}`, `${NAME-default}` and `${NAME:-default}` as a shell does, and `$$` for a dollar sign. What is
filled in is never read again.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ledger.errors import Invalid
from taskbell_client.masking import MASK, secret_values
from taskbell_client.secret_names import SecretKind, kind_of

_MAX_CHARACTERS = 100_000
_MAX_BYTES = 128 * 1024  # The kernel's limit on a variable, with its name, an = and a NUL.
VALUE_LIMIT = "100,000 characters or 128 KiB"
MAX_TOTAL = 1024 * 1024
_PART = re.compile(r"\$\$|\$\{(\w+)(?:(:?)-([^{}]*))?\}")


def secrets_in(values: Mapping[str, str]) -> list[str]:
    return list(filter(None, secret_values(values)))


def shown(values: Mapping[str, str]) -> dict[str, str]:
    """Return the values with the secret ones masked. A password is masked even if it is too plain to find in output."""
    secrets = set(secret_values(values))
    return {
        name: MASK if value and (value in secrets or kind_of(name) is SecretKind.PASSWORD) else value
        for name, value in values.items()
    }


def literal(text: str) -> str:
    """Return the template that expands to exactly this text."""
    return text.replace("$", "$$")


def argument_variables(values: Mapping[str, str], typed: Mapping[str, Any]) -> dict[str, str]:
    """Return the variables that carry a step file's arguments. Only in the JSON do those in `typed` have a type."""
    variables = {"LOBSTER_ARGS_JSON": json.dumps({**values, **typed}, ensure_ascii=False, separators=(",", ":"))}
    for name, value in values.items():
        own = name.upper().replace("-", "_")
        lobsters = re.sub("_+", "_", own).strip("_")
        variables |= dict.fromkeys((f"TASKBELL_ARG_{own}", f"LOBSTER_ARG_{own}", f"LOBSTER_ARG_{lobsters}"), value)
    return variables


def argument_templates(values: Mapping[str, str], typed: Mapping[str, Any]) -> list[list[str]]:
    return [[name, literal(value)] for name, value in argument_variables(values, typed).items()]


def expanded(
    templates: Iterable[Sequence[str]], variables: Mapping[str, str], *, strict: bool = True
) -> dict[str, str]:
    """Return `variables` with each template expanded, in order. Unless `strict`, one that cannot be is left out."""
    result, total = dict(variables), 0
    for name, template in templates:
        try:
            value = _filled(name, template, result, MAX_TOTAL - total)
        except Invalid:
            if strict:
                raise
            result.pop(name, None)
        else:
            result[name], total = value, total + _size(value)
    return result


def fits(name: str, value: str) -> bool:
    """Whether a command can be given this variable."""
    return len(value) <= _MAX_CHARACTERS and _size(f"{name}={value}") < _MAX_BYTES


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _filled(name: str, template: str, variables: Mapping[str, str], room: int) -> str:
    pieces, position = [], 0
    for found in _PART.finditer(template):
        used, colon, default = found.groups()
        if used and default is None and used not in variables:
            raise Invalid(
                f"In `env`, {name} uses the variable {used}, which is not set. "
                "A flow's commands get the service's environment, and not your shell's."
            )
        given = variables.get(used, default) if used else "$"
        pieces += [template[position : found.start()], default if colon and not given else given]
        position = found.end()
    pieces.append(template[position:])
    # Measured before it is joined, since a template may repeat a long variable many times.
    if sum(map(len, pieces)) > _MAX_CHARACTERS or not fits(name, value := "".join(pieces)) or _size(value) > room:
        raise Invalid(f"In `env`, {name} is too long. The limits are {VALUE_LIMIT} a value, and 1 MiB in all.")
    return value
