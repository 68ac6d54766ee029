"""Turn a step file's `env` into templates, which are filled in when a command starts."""

import re
from collections.abc import Collection

from bot.errors import did_you_mean
from bot.runtimes.arguments import variable_for
from bot.runtimes.step_files.tree import Mistake
from ledger.flows.environment import literal

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_PART = re.compile(
    r"""\$\$\{?
      | \$\{(?P<name>[\w-]++)(?::-(?P<default>[^{}$]*+))?\}
      | (?P<unsupported>\$\{\#?[\w-]++(?::[-=?+]?|[\#%/=?+}]))
      | \$(?P<bare>[A-Za-z][A-Za-z0-9_]*)
      | \$""",
    re.VERBOSE,
)


def template_of(text: str, line: int, argument_names: Collection[str]) -> str:
    """A password may hold a dollar sign, so `$word` within a value stays as it is unless that variable is set."""

    def translated(found: re.Match[str]) -> str:
        name, default, bare = found["name"], found["default"], found["bare"]
        if found["unsupported"]:
            raise Mistake(line, "An `env` value can use ${NAME} and ${NAME:-text}. For a literal ${, write $${.")
        if bare and found[0] == text and bare in argument_names:
            raise Mistake(line, f"Write the argument {bare} as ${{{bare}}}.")
        if bare:
            return f"${{{bare}}}" if found[0] == text and bare.isupper() else f"${{{bare}-${bare}}}"
        if name is None:
            return literal("${" if found[0] == "$${" else found[0])
        if name not in argument_names and not re.fullmatch(NAME, name):
            raise Mistake(line, f"There is no argument {name}.{did_you_mean(name, argument_names)}")
        variable = variable_for(name) if name in argument_names else name
        return f"${{{variable}}}" if default is None else f"${{{variable}:-{default}}}"

    return _PART.sub(translated, text)
