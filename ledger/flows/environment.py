"""Fill in a step file's `env` from the variables that its commands get.

A template has `${NAME}`, `${NAME:-default}`, and `$$` for a dollar sign. What is filled in is never read again.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from ledger.errors import Invalid

MAX_VALUE = 100_000  # The kernel takes no variable over 128 KiB.
MAX_TOTAL = 1024 * 1024
_PART = re.compile(r"\$\$|\$\{([^{}:]+)(?::-([^{}]*))?\}")


def literal(text: str) -> str:
    """The template that gives exactly this text."""
    return text.replace("$", "$$")


def expanded(
    templates: Iterable[Sequence[str]], variables: Mapping[str, str], *, strict: bool = True
) -> dict[str, str]:
    """`variables` with each template's value, in order. Unless `strict`, one that cannot be filled in is left out."""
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
        used, default = found.groups()
        if used and default is None and used not in variables:
            raise Invalid(
                f"In `env`, {name} uses the variable {used}, which is not set. "
                "A flow's commands get the service's environment, and not your shell's."
            )
        pieces += [template[position : found.start()], (variables.get(used) or default or "") if used else "$"]
        position = found.end()
    pieces.append(template[position:])
    if sum(map(len, pieces)) > room:
        raise Invalid(f"In `env`, {name} is too long. The limits are 100,000 characters a value, and 1 MiB in all.")
    return "".join(pieces)
