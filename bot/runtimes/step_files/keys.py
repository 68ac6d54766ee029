"""Check the keys of a mapping in a step file. One that would do nothing is refused, with the key to use."""

import re
from collections.abc import Collection

from bot.errors import did_you_mean
from bot.runtimes.step_files.problems import Problems
from bot.runtimes.step_files.tree import Node

DESCRIBING = ("name", "description", "version", "author", "title", "license", "tags", "notes", "metadata")
# What people write, the key that they need, and how to use it if that is not plain.
_MEANT = {
    "on_fail": ("on_error", ", or `always: true` on a step that cleans up"),
    "on_failure": ("on_error", ", or `always: true` on a step that cleans up"),
    "continue_on_error": ("on_error", " with `continue`"),
    "ignore_errors": ("on_error", " with `continue`"),
    "on_success": ("when", " on the step that should follow"),
    "if": ("when", ""),
    "finally": ("always", " on a step that cleans up"),
    "timeout": ("timeout_ms", ", in milliseconds"),
    "retries": ("retry", ""),
    "attempts": ("max", ""),
    "max_attempts": ("max", ""),
    "foreach": ("for_each", ""),
    "loop": ("for_each", ""),
    "script": ("run", ""),
    "shell": ("run", ""),
    "args": ("run", " with the arguments written in the command, or `workflow_args` for a `workflow`"),
    "inputs": ("args", ""),
    "params": ("args", ""),
    "schema": ("responseSchema", ""),
    **dict.fromkeys(("max_parallel", "parallelism", "max_concurrency", "max_concurrent"), ("concurrency", "")),
    **dict.fromkeys(("working_directory", "working_dir", "workdir", "dir", "directory"), ("cwd", "")),
    **dict.fromkeys(("environment", "vars", "variables"), ("env", "")),
    **dict.fromkeys(("do", "tasks", "jobs"), ("steps", "")),
    **dict.fromkeys(("message", "question"), ("prompt", "")),
    **dict.fromkeys(("min_approvals", "required_approvals", "approvals", "quorum"), ("count", "")),
    **dict.fromkeys(("cmd", "exec"), ("run", "")),
    **dict.fromkeys(("with", "arguments"), ("workflow_args", "")),
    **dict.fromkeys(("timeout_s", "timeout_seconds"), ("timeout_ms", ", in milliseconds")),
    "timeout_ms": ("timeout", ", with a duration such as 30m"),
    "as": ("item_var", ""),
}
_NEEDLESS = {
    "output": "A flow's result is the output of its last step, so print it there.",
    "initiated_by": "Leave it out: the ledger knows who started the flow.",
    "cost_limit": "Taskbell does not price model calls. Set a limit with the model's provider.",
    "depends_on": "Steps run in order. Use `parallel` for those that may run together.",
    "needs": "Steps run in order. Use `parallel` for those that may run together.",
}


def entries(node: Node, what: str, keys: Collection[str], problems: Problems) -> dict[str, Node]:
    """Return the entries with these keys. An empty one counts as absent. A key that starts with `x-` is passed over."""
    found = node.mapping(what)
    for key in found:
        if key not in keys and not key.startswith("x-"):
            problems.add(node.key_lines[key], f"{what} has no key {key[:64]!r}.{_advice(key, keys)}")
    return {key: value for key, value in found.items() if key in keys and value.value is not None}


def _advice(key: str, keys: Collection[str]) -> str:
    plain = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", key).lower()
    meant, how = (plain, "") if plain in keys else _MEANT.get(plain, ("", ""))
    if meant in keys:
        return f" Use `{meant}`{how}."
    if needless := _NEEDLESS.get(plain.removesuffix("s"), _NEEDLESS.get(plain)):
        return f" {needless}"
    return did_you_mean(key, keys) or f" It takes {', '.join(each for each in keys if each not in DESCRIBING)}."
