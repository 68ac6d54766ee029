"""Read the results of a flow's steps, for the references in later ones."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ledger.errors import Invalid
from ledger.flows import conditions, environment, runs
from ledger.flows.conditions import Condition
from ledger.flows.plan import Loop, Parallel, Plan, Step
from ledger.flows.records import Flow
from ledger.flows.references import MISSING, Reference, Text, as_text, parsed, part_of, sole_reference
from ledger.flows.runs import Run, RunStatus
from ledger.tasks import files
from ledger.transaction import Tx
from taskbell_client.text import one_line

MAX_BYTES = 4 * 1024 * 1024
_OUTPUT = ("stdout", "json")
_LONG = (*_OUTPUT, "item")
_NAMES_SHOWN = 10
_MAX_REMEMBERED = 16 * 1024  # Characters, for one loop.
_WITHOUT_OUTPUT = {RunStatus.FAILED: "failed", RunStatus.BLOCKED: "failed", RunStatus.SKIPPED: "was skipped"}

_Read = Callable[[Reference, str], Awaitable[Any]]


class Results:
    """Reads results within one transaction.

    Each method takes the reading run's path, and raises `Invalid` to stop it.
    """

    def __init__(self, tx: Tx, flow: Flow, plan: Plan) -> None:
        self._tx = tx
        self._flow = flow
        self._plan = plan
        self._outputs: dict[tuple[str, int | None, str | None], dict[str, Any]] = {}
        self.characters_handled = 0  # Of outputs read and texts filled in. The time of a move follows this.

    async def text(self, text: Text, path: str, *, masked: bool = False) -> str:
        """Fill in a text. If `masked`, a field whose name says that it is secret is not shown."""
        pieces, size = [], 0
        for part in text:
            piece = part if isinstance(part, str) else as_text(await self._required(part, path))
            if masked and isinstance(part, Reference):
                (piece,) = environment.shown({part.name: piece}).values()
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_BYTES:
                raise Invalid("With its references filled in, a text is longer than the limit of 4 MiB.")
        self.characters_handled += size
        return "".join(pieces)

    async def value(self, text: Text, path: str) -> Any:
        """Return the value itself of a reference that stands alone, or else the text."""
        reference = sole_reference(text)
        return await self._required(reference, path) if reference else await self.text(text, path)

    async def holds(self, condition: Condition, path: str) -> bool:
        values: dict[Reference, Any] = {}
        read = self._before_approval if self._plan.needs_known_condition(path) else self._in_condition
        for reference in set(condition.references()):
            try:
                values[reference] = await read(reference, path)
            except Invalid as error:
                values[reference] = error
        return conditions.holds(condition, values)

    async def missing_in(self, condition: Condition, path: str) -> str:
        """Name a field that a condition reads, and that is not in the output of a step that succeeded."""
        for reference in (each for each in condition.references() if each.fields[0] in ("json", "item")):
            run = await self._source(reference, path)
            if run and (run.is_item or run.status is RunStatus.SUCCEEDED):
                with suppress(Invalid):  # It did not decide the condition.
                    if await self._in_condition(reference, path) is MISSING:
                        return f"{reference.written} is missing"
        return ""

    async def piped_task(self, text: Text | None, path: str) -> str | None:
        """Return the task whose whole output a `stdin` is. That is passed on as it was printed, at any size."""
        reference = sole_reference(text)
        if reference is None or reference.fields not in (("stdout",), ("json",)):
            return None
        run = await self._source(reference, path)
        if run is None or run.status is not RunStatus.SUCCEEDED or run.task_id is None:
            return None
        launch = self._plan.step_at(run.path).launch
        if reference.fields == ("json",) and launch and launch.pipes != "json":
            await self._required(reference, path)
        return run.task_id

    async def subject(self, run: Run) -> Any:
        """Return what an `input` step shows: its `stdin`, or else the result of the step before it."""
        step = self._plan.step_at(run.path)
        if step.stdin is not None:
            return await self.value(step.stdin, run.path)
        parent = await runs.get(self._tx, run.flow_id, run.parent or runs.ROOT)
        if isinstance(self._plan.step_at(parent.path).block, Parallel):
            return None
        done = [each for each in await self._completed(parent) if each.position < run.position]
        value = await self._result(done[-1]) if done else None
        return None if value is MISSING else value

    async def _source(self, reference: Reference, path: str) -> Run | None:
        return await runs.find(self._tx, self._flow.flow_id, reference.seen_from(path))

    async def _once_a_loop(self, read: _Read, reference: Reference, path: str) -> Any:
        """Read what comes from outside a loop only for its first item, since it often holds the list of them all."""
        loop_path = path.rpartition("[")[0]
        if not loop_path or reference.fields[0] not in _LONG or reference.seen_from(path).startswith(f"{loop_path}["):
            return await read(reference, path)
        loop = await runs.get(self._tx, self._flow.flow_id, loop_path)
        known, key = loop.details.get("read", {}), " ".join((read.__name__, reference.step, *reference.fields))
        if key in known:
            return known[key][0] if known[key] else MISSING
        value = await read(reference, path)
        if isinstance(value, str) and len(value) > _MAX_REMEMBERED:
            return value
        known = known | {key: [] if value is MISSING else [value]}
        if len(json.dumps(known)) <= _MAX_REMEMBERED:
            await runs.update(self._tx, loop, details=loop.details | {"read": known})
        return value

    async def _required(self, reference: Reference, path: str) -> Any:
        return await self._once_a_loop(self._present, reference, path)

    async def _in_condition(self, reference: Reference, path: str) -> Any:
        return await self._once_a_loop(self._optional, reference, path)

    async def _before_approval(self, reference: Reference, path: str) -> Any:
        """Read a value for a condition that guards an approval.

        A misspelled field, or a check that failed, must not be why nobody is asked.
        """
        run = await self._source(reference, path)
        has_run = run is not None and run.status not in (RunStatus.SKIPPED, RunStatus.CANCELLED)
        read = self._required if has_run and reference.fields[0] in _OUTPUT else self._in_condition
        return await read(reference, path)

    async def _optional(self, reference: Reference, path: str) -> Any:
        """Read a field that may be missing. Output that is not JSON at all must not decide anything, though."""
        run = await self._source(reference, path)
        value = await self._field(run, reference.fields[0])
        if value is MISSING and reference.fields[0] == "json":
            printed = await self._field(run, "stdout")
            if printed is not MISSING and printed.strip():
                raise Invalid(f"{reference.written} cannot be read: {_why_missing(reference, run)}.")
        for field in reference.fields[1:]:
            value = part_of(value, field)
        return value

    async def _present(self, reference: Reference, path: str) -> Any:
        run = await self._source(reference, path)
        if run and run.path == path and reference.fields[0] in _OUTPUT:  # Its own question speaks of its output.
            run = replace(run, status=RunStatus.SUCCEEDED)
        value = await self._field(run, reference.fields[0])
        if value is MISSING:
            raise Invalid(f"{reference.written} is missing: {_why_missing(reference, run)}.")
        for field in reference.fields[1:]:
            whole, value = value, part_of(value, field)
            if value is MISSING:
                raise Invalid(f"{reference.written} is missing: there is no {field} in {_described(whole)}.")
        return value

    async def _field(self, run: Run | None, field: str) -> Any:
        if field == "initiatedBy":
            return self._tx.people.name_of(self._flow.requested_by)
        if field in ("item", "index") and run:
            value = run.position if field == "index" else json.loads(await runs.value_of(self._tx, run) or "null")
            return {"json": value, "stdout": "null" if value is None else as_text(value)}
        has_failed = run is not None and run.status in (RunStatus.FAILED, RunStatus.BLOCKED)
        if field == "errorMessage":
            cause = await runs.find(self._tx, run.flow_id, run.cause or run.path) if run and has_failed else None
            return (cause and cause.error) or ""
        if run is None or run.status is not RunStatus.SUCCEEDED:
            return {"error": has_failed, "skipped": not has_failed, "approved": False}.get(field, MISSING)
        if field == "stdout" and run.task_id:
            return await self._printed(run)  # Without the cost of parsing it.
        if field in _OUTPUT:
            return (await self._output(run)).get(field, MISSING)
        if field == "response":
            return json.loads(await runs.value_of(self._tx, run) or "null")
        if field == "subject":
            return await self.subject(run)
        return {"error": False, "skipped": False, "approved": True, "approvedBy": run.details.get("by", "")}[field]

    async def _output(self, run: Run) -> dict[str, Any]:
        """Return the `stdout` and `json` of a run that succeeded, where it has them."""
        key = run.path, run.ended_at, run.task_id
        if key not in self._outputs:
            if sum(len(each.get("stdout", "")) for each in self._outputs.values()) > MAX_BYTES:
                self._outputs.clear()  # Parsed, JSON takes ten times its size.
            self._outputs[key] = await self.output_now(run)
        return self._outputs[key]

    async def output_now(self, run: Run) -> dict[str, Any]:
        """Return the output of a run whose work is done, though its question may be open."""
        step = self._plan.step_at(run.path)
        if step.block:
            if kept := await runs.value_of(self._tx, run):
                self.characters_handled += len(kept)
                return dict(json.loads(kept))
            output = await self._output_of_block(run, step)
            await runs.keep_value(self._tx, run, json.dumps(output))
            return output
        if run.task_id:
            return {} if (printed := await self._printed(run)) is MISSING else _of_value(printed)
        if step.needs_approval and step.stdin is not None:
            return _of_value(await self.value(step.stdin, run.path))
        return {}

    async def _printed(self, run: Run) -> Any:
        if (file := await files.piped(self._tx, run.task_id or "")) is None:
            return MISSING
        if file.size > MAX_BYTES:
            raise _too_long(run)
        self.characters_handled += file.size
        return (await files.contents(self._tx, file)).decode(errors="replace")

    async def _output_of_block(self, run: Run, step: Step) -> dict[str, Any]:
        block, done = step.block, await self._completed(run)
        if isinstance(block, Loop):
            entries, size = [], 0
            for item in done:
                own = {block.item_name: (await self._field(item, "item"))["json"], block.index_name: item.position}
                for inner in await self._completed(item):
                    if (result := await self._result(inner)) is not MISSING:
                        own[self._plan.step_at(inner.path).id] = result
                entries.append(own)
                if (size := size + len(as_text(own))) > MAX_BYTES:
                    raise _too_long(run)
            return _of_value(entries)
        if isinstance(block, Parallel):
            outputs, size = {}, 0
            for branch in done[:1] if block.first_wins else done:
                if "json" in (output := await self._output(branch)) or block.first_wins:
                    outputs[self._plan.step_at(branch.path).id] = output
                    size += len(output.get("stdout", ""))
                if size > MAX_BYTES:
                    raise _too_long(run)
            merged = _of_value({name: output["json"] for name, output in outputs.items() if "json" in output})
            winner = next(iter(outputs.values()), {}) if block.first_wins else merged
            return merged | {"stdout": winner.get("stdout", "")}
        done = [each for each in done if not self._plan.step_at(each.path).always] or done
        result = await self._result(done[-1]) if done else MISSING
        items = result if isinstance(result, list) else [] if result in (MISSING, "") else [result]
        value = items[0] if len(items) == 1 else items
        return {"json": value, "stdout": as_text(value) if items else ""}

    async def _completed(self, parent: Run) -> list[Run]:
        return [run for run in await runs.children(self._tx, parent) if run.status is RunStatus.SUCCEEDED]

    async def _result(self, run: Run) -> Any:
        """Return a run's answer, or else its JSON, or else its text."""
        if self._plan.step_at(run.path).asks_for_values:
            return await self._field(run, "response")
        output = await self._output(run)
        return output.get("json", output.get("stdout", MISSING))


def _of_value(value: Any) -> dict[str, Any]:
    output = {"stdout": as_text(value), "json": parsed(value) if isinstance(value, str) else value}
    return {name: each for name, each in output.items() if each is not MISSING}


def _too_long(run: Run) -> Invalid:
    return Invalid(
        f"The output of {run.path} is over the limit of 4 MiB for a reference. "
        "Only a command's whole output, as `stdin`, can be longer."
    )


def _why_missing(reference: Reference, run: Run | None) -> str:
    if run and run.status is RunStatus.SUCCEEDED:
        return f"the step {run.path} gave no {'valid JSON' if reference.fields[0] == 'json' else 'output'}"
    why = _WITHOUT_OUTPUT.get(run.status) if run else None
    return f"the step {run.path if run else reference.step} {why or 'did not run'}"


def _described(value: Any) -> str:
    if isinstance(value, dict):
        names = ", ".join(one_line(as_text(name), 40) for name in list(value)[:_NAMES_SHOWN])
        return f"a mapping that has {names or 'no fields'}{', …' if len(value) > _NAMES_SHOWN else ''}"
    return f"a list of {len(value)}" if isinstance(value, list) else kind_of(value)


def kind_of(value: Any) -> str:
    kinds = {dict: "a mapping", list: "a list", str: "a text", bool: "a flag", type(None): "null"}
    return kinds.get(type(value), "a number")
