"""The keys of a step: which go together, and those that any kind of step can have."""

from dataclasses import replace

from bot.runtimes.step_files import conditions, values
from bot.runtimes.step_files.keys import DESCRIBING
from bot.runtimes.step_files.problems import Problems
from bot.runtimes.step_files.references import Scope
from bot.runtimes.step_files.tree import Node
from ledger.flows.conditions import holds
from ledger.flows.plan import Block, OnError, Step
from taskbell_client.durations import LONGEST
from taskbell_client.text import one_line

_ATTEMPT_KEYS = ("retry", "timeout_ms")
_WORK_KEYS = ("env", "cwd", *_ATTEMPT_KEYS, "approval")
# Each key that says what a step does, with the keys that can go with it.
_KINDS = {
    "run": ("stdin", *_WORK_KEYS),
    "command": ("stdin", *_WORK_KEYS),
    "agent": ("prompt", "schema", "stdin", *_ATTEMPT_KEYS, "approval"),
    "pipeline": ("stdin", *_ATTEMPT_KEYS, "approval"),
    "parallel": _WORK_KEYS,
    "for_each": ("steps", "item_var", "index_var", "concurrency", "batch_size", "pause_ms", *_WORK_KEYS),
    "workflow": ("workflow_args", *_WORK_KEYS),
    "input": ("stdin",),
    "wait": (),
    "approval": ("stdin",),
}
_COMMON_KEYS = ("id", "when", "condition", "on_error", "always", "output", *DESCRIBING)
STEP_KEYS = tuple(dict.fromkeys([*_COMMON_KEYS, *_KINDS, *(key for keys in _KINDS.values() for key in keys)]))


def kind_of(node: Node, keys: dict[str, Node], step_id: str, problems: Problems) -> str | None:
    """Return the key that says what a step does, and note each key that does not go with it."""
    with problems.noted():
        values.either(keys, "command", "run")
    kind = next((key for key in _KINDS if key in keys), None)
    if kind is None and node.key_lines.keys() <= {*STEP_KEYS} - {"approval"}:
        problems.add(
            node.line,
            f"The step {step_id} must have a `command`, or else one of: "
            "agent, pipeline, parallel, for_each, workflow, approval, input, wait.",
        )
    for key in keys if kind else ():
        if key not in (*_COMMON_KEYS, kind, "run", "command", *_KINDS[kind or ""]):
            needed = next((each for each, own in _KINDS.items() if key in own and key not in _KINDS), None)
            advice = f" It needs {'a `command`' if needed == 'run' else f'`{needed}`'}." if needed else ""
            problems.add(node.key_lines[key], f"`{key}` does not go with `{kind}`.{advice}")
    return kind


def with_control(node: Node, keys: dict[str, Node], step: Step, scope: Scope, problems: Problems) -> Step:
    with problems.noted():
        values.refuse_empty(node, keys, ("approval", "condition", "when"))
    with problems.noted():
        if written := values.either(keys, "condition", "when"):
            when = conditions.parse(written, scope)
            if any(when.references()):
                step = replace(step, when=when, when_written=one_line(written.text("A condition"), 200))
            else:
                step = replace(step, skipped=not holds(when, {}))
    with problems.noted():
        if "on_error" in keys:
            step = replace(step, on_error=OnError(values.choice(keys["on_error"], "`on_error`", tuple(OnError))))
    with problems.noted():
        step = replace(step, always="always" in keys and values.flag(keys["always"], "`always`"))
    if "output" in keys and keys["output"].value not in ("text", "json", "json_lines"):
        advice = "Later steps read it as $STEP.stdout or $STEP.json."
        problems.add(keys["output"].line, f"`output` only describes: text, json or json_lines. {advice}")
    described = (keys[key].value for key in ("description", "name", "title") if key in keys)
    return replace(step, description=one_line(next((each for each in described if isinstance(each, str)), ""), 200))


def with_attempts(keys: dict[str, Node], step: Step, problems: Problems) -> Step:
    work = step.launch or step.block
    with problems.noted():
        retry = values.retry(keys["retry"], problems) if "retry" in keys else None
        work = replace(work, retry=retry) if work and retry else work
    with problems.noted():
        limit = values.number(keys["timeout_ms"], "`timeout_ms`", 1, LONGEST) if "timeout_ms" in keys else None
        work = replace(work, timeout=min(limit, work.timeout or limit)) if work and limit else work
    return replace(step, block=work) if isinstance(work, Block) else replace(step, launch=work)
