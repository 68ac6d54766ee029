"""Draw a plan as a tree, for `--check`."""

import re
from collections.abc import Iterator

from ledger.flows.plan import Loop, OnError, Parallel, Plan, Step, SubFlow
from ledger.flows.references import Text, fixed
from ledger.tasks.launches import Prompt
from ledger.timing import spell_duration
from taskbell_client.text import one_line, plural


def outline(plan: Plan) -> str:
    lines = [f"{one_line(plan.name, 80)} is valid: {plural(len(plan.by_path), 'step')}", *_lines(plan.steps, "")]
    lines += (
        f"Note: the argument {name} is the text {one_line(value, 60)}, and no shell will expand it. "
        "To read a variable, use it in `env`."
        for name, value in plan.values.items()
        if re.fullmatch(r"\$\{[A-Z_]\w*(:?-.*)?\}", value)
    )
    return "\n".join(lines)


def _lines(steps: tuple[Step, ...], indent: str) -> Iterator[str]:
    for step in steps:
        is_last = step is steps[-1]
        yield f"{indent}{'└─' if is_last else '├─'} {step.id}  {' · '.join(_facts(step))}".rstrip()
        if step.block:
            yield from _lines(step.block.steps, indent + ("   " if is_last else "│  "))


def _facts(step: Step) -> Iterator[str]:
    block, work = step.block, step.launch or step.block
    if isinstance(step.launch, Prompt):
        yield f"agent {step.launch.agent}"
    elif isinstance(block, Parallel):
        yield "parallel, the first to succeed" if block.first_wins else "parallel"
    elif isinstance(block, Loop):
        yield f"for each of {_written(block.items)}" + (
            f", {block.concurrency} at once" if block.concurrency > 1 else ""
        )
    elif isinstance(block, SubFlow):
        yield f"workflow {block.file}"
    elif step.wait:
        yield f"wait for {step.wait.event or spell_duration(step.wait.duration or 0)}"
    if gate := step.gate:
        who = f" from {', '.join(gate.approvers.names)}" if gate.approvers.names else ""
        count = gate.approvers.count
        yield ("input" if step.asks_for_values else "approval" if count == 1 else f"{count} approvals") + who
    if step.stdin and fixed(step.stdin) is None:
        yield f"stdin {_written(step.stdin)}"
    if step.skipped or step.when_written:
        yield "skipped" if step.skipped else f"when {step.when_written}"
    if work and work.retry.attempts > 1:
        yield f"{work.retry.attempts} attempts"
    if work and work.timeout:
        yield f"timeout {spell_duration(work.timeout)}"
    if step.on_error is not OnError.STOP:
        yield f"on error {step.on_error}"
    if step.always:
        yield "always"


def _written(text: Text) -> str:
    return one_line("".join(part if isinstance(part, str) else part.written for part in text), 60)
