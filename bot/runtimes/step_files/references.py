"""References to an earlier step's result, such as `$build.stdout`."""

import re
from collections.abc import Collection

from bot.runtimes.step_files.tree import StepFileError

REFERENCE = re.compile(r"\$([\w-]+)\.(\w+)")
_OUTPUT = ("stdout", "json")
_DECISION = ("approved", "skipped")
_FIELDS = (*_OUTPUT, *_DECISION, "approvedBy", "initiatedBy", "response", "subject", "error", "errorMessage")
_WORD = re.compile(r"(?<![\w$])\w+")


def refuse_in(text: str, line: int, earlier: Collection[str], all_ids: Collection[str]) -> None:
    """Refuse a reference in text.

    Lobster would paste a step's result there, but a shell would see an empty variable.
    """
    words = set(_WORD.findall(text))
    for found in REFERENCE.finditer(text):
        name, field = found.groups()
        if name in earlier or (name in all_ids and field in _FIELDS):
            if field in _OUTPUT:
                advice = f"Pass it on as `stdin: {found[0]}`."
            elif field in _DECISION:
                advice = f"Use it as a condition: `when: {found[0]}`."
            else:
                advice = f"If you mean a variable, write ${{{name}}}.{field}."
            raise StepFileError(line, f"{found[0]} cannot be pasted in. {advice}")
        # `$name.json` is a common name for a file, and a script may set or inherit any variable.
        if field in ("stdout", *_DECISION) and not (name.isupper() or name[0].isdigit() or name in words):
            raise StepFileError(line, f"{found[0]} names no step. If you mean a variable, write ${{{name}}}.{field}.")
