"""Decide which commands' output is kept for later steps, and so stays out of the chat."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ledger.flows.plan import OnError, Parallel, Plan, Step, SubFlow
from ledger.flows.references import inside


def with_pipes(plan: Plan, outputs: Mapping[str, bool]) -> Plan:
    """Mark the commands whose output is kept for later steps.

    `outputs` has the path of each step whose output a reference reads, and whether that must be JSON.
    """
    read = {*outputs, *_subjects(plan.steps, "")}
    for path, step in plan.by_path.items():  # A block comes before the steps in it.
        if step.gate:
            read.add(path)
        if block := step.block:
            body = block.body(path)
            read.update(() if isinstance(block, Parallel) else _subjects(block.steps, body))
            if path in read:
                giving = _possibly_last(block.steps) if isinstance(block, SubFlow) else block.steps
                read.update(inside(body, inner.id) for inner in giving)

    def piped(path: str, step: Step) -> Step:
        if step.launch is None or path not in read:
            return step
        is_json = outputs.get(path) or step.launch.pipes == "json"
        return replace(step, launch=replace(step.launch, pipes="json" if is_json else "text"))

    return plan.with_steps(piped)


def _subjects(steps: Sequence[Step], parent: str) -> Iterator[str]:
    """Yield the steps whose result an `input` with no `stdin` may show."""
    for position, step in enumerate(steps):
        if step.asks_for_values and step.stdin is None:
            yield from (inside(parent, earlier.id) for earlier in _possibly_last(steps[:position]))


def _possibly_last(steps: Sequence[Step]) -> Sequence[Step]:
    """Return the steps that may be the last to succeed."""
    if any(step.on_error is OnError.SKIP_REST for step in steps):
        return steps
    for position in reversed(range(len(steps))):
        step = steps[position]
        if not (step.when or step.skipped or step.always) and step.on_error is OnError.STOP:
            return steps[position:]
    return steps
