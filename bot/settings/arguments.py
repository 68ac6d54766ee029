"""The values that a job or a step file is started with. They reach commands only through the environment."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from bot.errors import did_you_mean
from ledger.errors import Invalid, TooLarge

PREFIX = "TASKBELL_ARG_"
MAX_ARGUMENTS = 200
_MAX_BYTES = 16 * 1024
_TOO_LARGE = "The values are limited to 16 KiB in all."
_NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,63}"
# A value is in quotes, straight or as a phone curls them, or in backticks, or else runs up to the next name.
# It never ends within a run of spaces, so each run is scanned once.
_TYPED = re.compile(
    rf"""\s*+({_NAME})=(?:"(.*?)"|'(.*?)'|[“„](.*?)[”“]|‘(.*?)’|```(.*?)```|`(.*?)`|(.*?))"""
    rf"(?<!\s)(?=\s++{_NAME}=|\s*+\Z)",
    re.DOTALL,
)


def variable_for(name: str, prefix: str = PREFIX) -> str:
    return prefix + name.upper().replace("-", "_")


def environment(values: Mapping[str, str]) -> dict[str, str]:
    return {variable_for(name): value for name, value in values.items()}


def name_problem(name: str, earlier: Iterable[str]) -> str | None:
    if not re.fullmatch(_NAME, name):
        return f"{name!r} cannot name an argument: use letters, digits, - and _."
    twins = [other for other in earlier if variable_for(other) == variable_for(name)]
    return f"{twins[0]} and {name} would both be {variable_for(name)}." if twins else None


def from_chat(typed: str) -> dict[str, str]:
    if len(typed) > 2 * _MAX_BYTES:
        raise TooLarge(_TOO_LARGE)
    pairs: list[tuple[str, str]] = []
    position = 0
    while typed[position:].strip():
        if len(pairs) == MAX_ARGUMENTS:
            raise TooLarge(f"At most {MAX_ARGUMENTS} parameters can be given.")
        found = _TYPED.match(typed, position)
        if found is None:
            raise Invalid("Write each parameter as name=value.")
        pairs.append((found[1], found[found.lastindex or 0]))
        position = found.end()
    return _once_each(pairs)


def from_options(written: Iterable[str]) -> dict[str, str]:
    if not all(re.match(f"{_NAME}=", pair) for pair in written):
        raise Invalid("Write each argument as --arg name=value.")
    return _once_each([(name, value) for name, _, value in (pair.partition("=") for pair in written)])


def checked(given: Mapping[str, str], defaults: Mapping[str, str | None], owner: str) -> dict[str, str]:
    """Give every declared name its value. One with no default must be given."""
    by_variable = {variable_for(name): name for name in defaults}
    values = dict(defaults)
    for typed, value in given.items():
        if variable_for(typed) not in by_variable:
            hint = did_you_mean(typed, defaults) or f" It takes {', '.join(defaults) or 'none'}."
            raise Invalid(f"{owner} has no parameter {typed[:64]}.{hint}")
        values[by_variable[variable_for(typed)]] = value
    if missing := [name for name, value in values.items() if value is None]:
        raise Invalid(f"{owner} needs {' '.join(f'{name}=…' for name in missing)}")
    everything = "".join(filter(None, values.values()))
    if re.search("[\0\ud800-\udfff]", everything):
        raise Invalid("A value must be valid text, with no NUL character.")
    if len(everything.encode()) > _MAX_BYTES:
        raise TooLarge(_TOO_LARGE)
    return {name: value or "" for name, value in values.items()}


def _once_each(pairs: list[tuple[str, str]]) -> dict[str, str]:
    counts = Counter(variable_for(name) for name, _ in pairs)
    if twice := [name for name, _ in pairs if counts[variable_for(name)] > 1]:
        raise Invalid(f"{twice[0][:64]} is given twice.")
    return dict(pairs)
