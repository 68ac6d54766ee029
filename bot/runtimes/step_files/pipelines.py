"""Read Lobster's `pipeline`. One that is a single call to a model is an agent's step, and no other is run."""

import json
import re
from typing import Any, NamedTuple

from bot.errors import did_you_mean
from bot.runtimes.step_files.tree import Node, StepFileError

_MODEL_CALLS = ("llm.invoke", "llm_task.invoke")
# The agent's own settings decide these.
_TUNING = (
    *("model", "provider", "token", "temperature", "max-output-tokens", "max-validation-retries"),
    *("metadata-json", "schema-version", "state-key", "disable-cache", "refresh"),
)
_FLAGS = ("prompt", "output-schema", "artifacts-json", *_TUNING)
_TOKEN = re.compile(r"""\||(?:"(?:[^"\\]|\\.)*+"|'[^']*+'|[^\s|"'])++|["']""", re.DOTALL)
_QUOTED = re.compile(r""""((?:[^"\\]|\\.)*+)"|'([^']*+)'""", re.DOTALL)
_AS_COMMAND = {
    "exec": "the command itself",
    "where": "jq 'map(select(.state == \"open\"))'",
    "pick": "jq 'map({id, title})'",
    "head": "jq '.[:5]'",
    "sort": "jq 'sort_by(.name)'",
    "dedupe": "jq 'unique_by(.id)'",
    "groupBy": "jq 'group_by(.name)'",
    "map": "jq 'map(...)'",
    "template": "jq -r '.[] | \"\\(.name)\"'",
    "json": "jq '.'",
    "table": "jq -r '.[] | [.[]] | @tsv'",
    "state.get": "cat FILE",
    "state.set": "tee FILE",
    "diff.last": "diff FILE -",
}
_AS_STEP = {
    "approve": "`approval`",
    "ask": "`input`",
    **dict.fromkeys(_MODEL_CALLS, "only that call as its `pipeline`"),
}


class ModelCall(NamedTuple):
    prompt: str
    schema: Any


def model_call(node: Node) -> ModelCall:
    stages = _stages(node)
    if len(stages) > 1 or stages[0][0] not in _MODEL_CALLS:
        names = list(dict.fromkeys(stage[0][:40] for stage in stages))
        raise StepFileError(
            node.line,
            f"A `pipeline` can only be one llm.invoke or llm_task.invoke, and this has {', '.join(names)}. "
            + " ".join(map(_instead_of, names)),
        )
    flags, loose = _flags(stages[0][1:], node.line)
    if not (prompt := flags.get("prompt") or " ".join(loose)).strip():
        raise StepFileError(node.line, f"{stages[0][0]} needs a --prompt.")
    if artifacts := flags.get("artifacts-json"):
        prompt += f"\n\nIt comes with this data:\n{artifacts}"
    try:
        return ModelCall(prompt, json.loads(flags["output-schema"]) if "output-schema" in flags else None)
    except ValueError as error:
        raise StepFileError(node.line, f"--output-schema is not JSON: {error}.") from None


def _instead_of(name: str) -> str:
    if name in _AS_STEP:
        return f"For {name}, write a step with {_AS_STEP[name]}."
    command = _AS_COMMAND.get(name) or f"lobster run '{name} ...'"
    return f"For {name}, write `run:` with {command}."


def _stages(node: Node) -> list[list[str]]:
    def unquoted(found: re.Match[str]) -> str:
        return found[2] if found[1] is None else re.sub(r'\\(["\\$`])', r"\1", found[1].replace("\\\n", ""))

    stages: list[list[str]] = [[]]
    for token in _TOKEN.findall(node.text("`pipeline`")):
        if token in "'\"":
            raise StepFileError(node.line, "The `pipeline` has a quote that is not closed.")
        if token == "|":
            stages.append([])
        elif token != "\\":
            stages[-1].append(_QUOTED.sub(unquoted, token))
    if not all(stages):
        raise StepFileError(node.line, "The `pipeline` has an empty stage.")
    return stages


def _flags(words: list[str], line: int) -> tuple[dict[str, str], list[str]]:
    flags, loose, rest = {}, [], words[::-1]
    while rest:
        if not (word := rest.pop()).startswith("--"):
            loose.append(word)
            continue
        name, has_value, value = word[2:].partition("=")
        if name not in _FLAGS:
            raise StepFileError(line, f"A model call has no flag --{name[:40]}.{did_you_mean(name, _FLAGS)}")
        flags[name] = value if has_value or not rest or rest[-1].startswith("--") else rest.pop()
    return flags, loose
