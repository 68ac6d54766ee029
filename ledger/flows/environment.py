"""The variables and arguments of a job or flow: fill in `env` templates, and tell which values are secret.

A template has `${NAME}`, `${NAME-default}` and `${NAME:-default}` as a shell does, and `$$` for a dollar sign. What is
filled in is never read again.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from ledger.errors import Invalid
from taskbell_client.masking import MASK, secret_values
from taskbell_client.secret_names import SecretKind, kind_of

MAX_VALUE = 100_000  # The kernel takes no variable over 128 KiB.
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


def expanded(
    templates: Iterable[Sequence[str]], variables: Mapping[str, str], *, strict: bool = True
) -> dict[str, str]:
    """Return `variables` with each template expanded, in order. Unless `strict`, one that cannot be is left out."""
    result, total = dict(variables), 0
    for name, template in templates:
        try:
            value = _filled(name, template, result, min(MAX_VALUE, MAX_TOTAL - total))
        except Invalid:
            if strict:
                raise
            result.pop(name, None)
        else:
            result[name], total = value, total + len(value)
    return result


def _filled(name: str, template: str, variables: Mapping[str, str], room: int) -> str:
    pieces, position = [], 0
    for found in _PART.finditer(template):
        used, colon, default = found.groups()
        if used and default is None and used not in variables:
            raise Invalid(
                f"In `env`, {name} uses the variable {used}, which is not set. "
                "A flow's commands get the service's environment, and not your shell's."
            )
        value = variables.get(used, default) if used else "$"
        pieces += [template[position : found.start()], default if colon and not value else value]
        position = found.end()
    pieces.append(template[position:])
    if sum(map(len, pieces)) > room:
        raise Invalid(f"In `env`, {name} is too long. The limits are 100,000 characters a value, and 1 MiB in all.")
    return "".join(pieces)
