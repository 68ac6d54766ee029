"""Turn a step file's `env` into templates, which are filled in when a command starts."""

import re
from collections.abc import Collection

from bot.errors import did_you_mean
from bot.runtimes.step_files.tree import StepFileError
from bot.settings.arguments import variable_for
from ledger.flows.environment import literal
from ledger.flows.plan import Plan

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_MAX_SECRETS = 128 * 1024
_MAX_SECRET_LINES = 1000
_PART = re.compile(
    r"""\$\$\{?
      | \$\{(?P<name>[\w-]++)(?::-(?P<default>[^{}$]*+))?\}
      | (?P<unsupported>\$\{\#?[\w-]++(?::[-=?+]?|[\#%/=?+}]))
      | \$(?P<bare>[A-Za-z][A-Za-z0-9_]*)
      | \$""",
    re.VERBOSE,
)


def template_of(text: str, line: int, argument_names: Collection[str]) -> str:
    """Turn a value into a template. `$word` stays as it is unless that variable is set, as it may be in a password."""

    def translated(found: re.Match[str]) -> str:
        name, default, bare = found["name"], found["default"], found["bare"]
        if found["unsupported"]:
            raise StepFileError(line, "An `env` value can use ${NAME} and ${NAME:-text}. For a literal ${, write $${.")
        if bare and found[0] == text and bare in argument_names:
            raise StepFileError(line, f"Write the argument {bare} as ${{{bare}}}.")
        if bare:
            return f"${{{bare}}}" if found[0] == text and bare.isupper() else f"${{{bare}-${bare}}}"
        if name is None:
            return literal("${" if found[0] == "$${" else found[0])
        if name not in argument_names and not re.fullmatch(NAME, name):
            raise StepFileError(line, f"There is no argument {name}.{did_you_mean(name, argument_names)}")
        variable = variable_for(name) if name in argument_names else name
        return f"${{{variable}}}" if default is None else f"${{{variable}:-{default}}}"

    return _PART.sub(translated, text)


def secrets_of(plan: Plan, line: int) -> list[str]:
    """Return a plan's secrets, up to a limit: each of their lines is searched for in all that the flow shows."""
    secrets: set[str] = set()
    size = lines = 0
    for secret in plan.secrets_in({}):
        if secret not in secrets:
            secrets.add(secret)
            size, lines = size + len(secret), lines + len(secret.splitlines())
        if size > _MAX_SECRETS or lines > _MAX_SECRET_LINES:
            raise StepFileError(line, "Its secrets come to more than the limit of 128 KiB or 1,000 lines.")
    return sorted(secrets)
