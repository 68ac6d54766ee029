"""Check a whole step file with its arguments and sub-flows, before any step runs."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from bot.runtimes.step_files import arguments as args
from bot.runtimes.step_files import env, launches, piping, step_keys, tree, values
from bot.runtimes.step_files.keys import DESCRIBING, entries
from bot.runtimes.step_files.launches import Folder
from bot.runtimes.step_files.loops import loop_of
from bot.runtimes.step_files.problems import Problems
from bot.runtimes.step_files.questions import QuestionReader
from bot.runtimes.step_files.references import ID, UNKNOWN, Scope, Source, Usage
from bot.runtimes.step_files.tree import Node, StepFileError
from bot.settings import arguments
from ledger.directory import People
from ledger.errors import Invalid, LedgerError
from ledger.flows import environment
from ledger.flows.plan import Block, Loop, OnError, Parallel, Plan, Step, SubFlow
from ledger.flows.references import Text, as_text, fixed, inside
from ledger.paths import typed_path
from taskbell_client.durations import LONGEST
from taskbell_client.scrubbing import Scrubber

MAX_STEPS = 500
MAX_DEPTH = 8
_FILE_KEYS = ("args", "env", "cwd", "steps", *DESCRIBING)


def read_plan(path: Path, given: Mapping[str, str], people: People, cwd: Path, agents: Collection[str] = ()) -> Plan:
    """Read a step file, whose steps run in `cwd` by default. This blocks: the service calls `loading.load_plan`."""
    problems = Problems(Scrubber(environment.secrets_in(given)))
    problems.path, plan = path, None
    try:
        with problems.noted():
            plan = _Reader(people, agents, problems).read(path, given, cwd)
    except RecursionError:
        raise Invalid(f"{path} is nested too deeply, once its aliases are expanded.") from None
    problems.refuse_if_any()
    assert plan is not None
    return plan


@dataclass(frozen=True)
class _Place:
    """Where a step stands."""

    files: tuple[Path, ...]  # The files that call this one, and then the step's own.
    scope: Scope
    folder: Folder
    parent: str = ""
    depth: int = 0
    loop: str = ""  # The innermost one. A step in it may reuse the id of a step outside.


class _Reader:
    def __init__(self, people: People, agents: Collection[str], problems: Problems) -> None:
        self._people = people
        self._agents = agents
        self._problems = problems
        self._noted = problems.noted
        self._usage = Usage()
        self._steps_read = 0
        self._size_read = 0

    def read(self, path: Path, given: Mapping[str, str], cwd: Path) -> Plan:
        root = tree.parse(tree.read_text(path), self._problems.add)
        keys = entries(root, "A step file", _FILE_KEYS, self._problems)
        declared = args.declared_in(keys.get("args"), self._problems)
        defaults = {name: each.default for name, each in declared.items()}
        try:
            texts = arguments.checked(given, defaults, path.name)
            known: dict[str, Text] = {name: (text,) for name, text in texts.items()}
        except LedgerError as error:
            self._problems.add(0, str(error))
            texts, known = {}, dict.fromkeys(declared, UNKNOWN)
        steps, templates = self._file(
            root, keys, _Place((path,), Scope(self._usage, self._problems, known), Folder(cwd))
        )
        name = keys["name"].text("`name`") if "name" in keys else ""
        typed = args.typed(texts, {name: each.type for name, each in declared.items()})
        variables = environment.argument_variables(texts, typed)
        plan = piping.with_pipes(Plan(name.strip() or path.stem, steps, variables, templates), self._usage.outputs)
        return replace(plan, values=texts, secrets=env.secrets_of(plan, root.line))

    def _file(self, root: Node, keys: dict[str, Node], place: _Place) -> tuple[tuple[Step, ...], list[list[str]]]:
        """Return a file's steps, and the templates of its `env`."""
        scope = replace(place.scope, all_ids=frozenset(_ids_in(keys.get("steps"))))
        place = self._with_folder(keys, replace(place, scope=scope))
        templates = launches.env_templates(keys.get("env"), scope, {}, self._problems)
        return self._sequence(keys.get("steps", root), place, is_listed="steps" in keys), templates

    def _with_folder(self, keys: dict[str, Node], place: _Place) -> _Place:
        with self._noted():
            if "cwd" in keys:
                return replace(place, folder=launches.folder(keys["cwd"], place.scope, place.files[-1]))
        return place

    def _nodes(self, node: Node, what: str, place: _Place, *, is_listed: bool = True) -> list[Node]:
        nodes = node.items(what) if is_listed else []
        self._steps_read += len(nodes)
        if not nodes or self._steps_read > MAX_STEPS:
            self._problems.add(
                node.line,
                f"A flow has from 1 to {MAX_STEPS} steps, with those inside others, and this has {self._steps_read}."
                if nodes
                else f"{what} must list at least one step.",
            )
            if nodes:
                self._problems.refuse_if_any()
        if place.depth > MAX_DEPTH:
            raise StepFileError(node.line, f"Branches, loops and sub-flows are nested at most {MAX_DEPTH} deep.")
        return nodes

    def _sequence(self, node: Node, place: _Place, *, is_listed: bool = True) -> tuple[Step, ...]:
        """Read steps that run in order. Each can refer to those before it."""
        steps: list[Step] = []
        place, skips_at = replace(place, scope=place.scope.inner()), None
        for each in (nodes := self._nodes(node, "`steps`", place, is_listed=is_listed)):
            if step := self._named_step(each, place, place.scope.sources):
                steps.append(step)
                if each is nodes[-1] and not place.depth and step.needs_approval and (step.launch or step.block):
                    self._problems.add(
                        each.line,
                        "The last step is an approval, which would ask only after its own work has run. "
                        "Put the approval in a step before it.",
                    )
                skips_at = skips_at or (each.key_lines["on_error"] if step.on_error is OnError.SKIP_REST else None)
                if place.depth and skips_at and step.holds_approval:
                    self._problems.add(
                        skips_at, f"Here `skip_rest` would let the flow go on without the approval of {step.id}."
                    )
        return tuple(steps)

    def _named_step(self, node: Node, place: _Place, sources: dict[str, Source]) -> Step | None:
        """Read a step, and add its name, with those of its branches, to `sources`."""
        with self._noted():
            keys = entries(node, "A step", step_keys.STEP_KEYS, self._problems)
            step_id = keys["id"].text("`id`").strip() if "id" in keys else ""
            if not re.fullmatch(ID, step_id):
                self._problems.add(node.line, "A step needs an `id` of letters, digits, - and _.")
            elif step_id in sources and sources[step_id].path.startswith(place.loop):
                self._problems.add(keys["id"].line, f"There is already a step {step_id}.")
            path, before = inside(place.parent, step_id), self._problems.count
            step = self._step(node, keys, Step(step_id), place, sources)
            is_sound = self._problems.count == before
            sources[step_id] = Source(path, step if is_sound else None, is_model_call="pipeline" in keys)
            return step
        return None

    def _step(self, node: Node, keys: dict[str, Node], step: Step, place: _Place, sources: dict[str, Source]) -> Step:
        kind = step_keys.kind_of(node, keys, step.id, self._problems)
        step = step_keys.with_control(node, keys, step, place.scope, self._problems)
        scope = replace(place.scope, is_certain=place.scope.is_certain and not (step.when or step.skipped))
        place, questions = replace(place, scope=scope), QuestionReader(self._people, self._problems, scope)
        with self._noted():
            if "stdin" in keys:
                is_text = isinstance(keys["stdin"].value, str)
                stdin = scope.whole(keys["stdin"], "`stdin`") if is_text else (as_text(keys["stdin"].as_json()),)
                step = replace(step, stdin=stdin)
        with self._noted():
            if kind in ("run", "command"):
                templates = launches.env_templates(keys.get("env"), scope, step.variables, self._problems)
                step = launches.command(step, keys[kind], scope, self._with_folder(keys, place).folder, templates)
            elif kind in ("agent", "pipeline"):
                step = launches.agent(step, keys, scope, self._agents)
            elif kind in ("parallel", "for_each", "workflow"):
                step = replace(step, block=self._block(kind, keys, step, place, sources))
                if (most := _most_at_once(step)) > MAX_STEPS:
                    raise StepFileError(
                        node.line, f"{most:,} steps could be active in it at once. The limit is {MAX_STEPS}."
                    )
            elif kind == "input":
                step = replace(step, gate=questions.input(keys[kind]))
            elif kind == "wait":
                step = replace(step, wait=questions.wait(keys[kind]))
        with self._noted():
            if "approval" in keys:
                if step.launch or step.block:  # Its question comes after its work, and may speak of the result.
                    own = Source(inside(place.parent, step.id), step)
                    scope = replace(scope, sources=sources | scope.sources | {step.id: own})
                gate = QuestionReader(self._people, self._problems, scope).approval(keys["approval"])
                if gate is None and kind == "approval":
                    raise StepFileError(node.line, f"The step {step.id} must have a `command`, since it does not ask.")
                step = replace(step, gate=gate or step.gate)
        if step.on_error is OnError.CONTINUE and replace(step, skipped=False).holds_approval:
            self._problems.add(
                node.key_lines["on_error"],
                "`on_error: continue` would skip this step's approval. Use `stop`, or ask in a step of its own.",
            )
        return step_keys.with_attempts(keys, step, self._problems)

    def _block(self, kind: str, keys: dict[str, Node], step: Step, place: _Place, sources: dict[str, Source]) -> Block:
        path, outer = inside(place.parent, step.id), place.scope
        place = replace(place, parent=path, depth=place.depth + 1)
        if kind == "for_each":
            loop = loop_of(keys, outer, self._problems)
            named = {loop.item_name: "item", loop.index_name: "index"}
            scope = outer.inner(**{name: Source(loop.body(path), loop_value=own) for name, own in named.items()})
            place = replace(place, scope=scope, parent=loop.body(path), loop=loop.body(path))
        place = self._with_folder(keys, place)
        templates = launches.env_templates(keys.get("env"), place.scope, step.variables, self._problems)
        if kind == "for_each":
            steps = self._sequence(keys.get("steps", keys[kind]), place, is_listed="steps" in keys)
            return replace(loop, steps=steps, env_templates=templates)
        block = self._parallel(keys[kind], place, sources) if kind == "parallel" else self._sub_flow(keys, place)
        return replace(block, env_templates=templates)

    def _parallel(self, node: Node, place: _Place, sources: dict[str, Source]) -> Parallel:
        if isinstance(node.value, list):
            raise StepFileError(node.line, "`parallel` is a mapping. Put this list under its key `branches`.")
        keys = entries(node, "`parallel`", ("branches", "wait", "timeout_ms", "description"), self._problems)
        block, steps = Parallel(), []
        with self._noted():
            block = Parallel(
                first_wins="wait" in keys and values.choice(keys["wait"], "`wait`", ("all", "any")) == "any"
            )
        with self._noted():
            if "timeout_ms" in keys:
                block = replace(block, timeout=values.number(keys["timeout_ms"], "`timeout_ms`", 1, LONGEST))
        # Branches see only what came before them all.
        place = replace(place, scope=place.scope.inner())
        for each in self._nodes(keys.get("branches", node), "`branches`", place, is_listed="branches" in keys):
            if step := self._named_step(each, place, sources):
                steps.append(step)
                if step.holds_approval and (block.first_wins or step.on_error is OnError.SKIP_REST):
                    what = "`wait: any`" if block.first_wins else "`skip_rest`"
                    self._problems.add(
                        each.line, f"With {what}, the flow could go on without the approval of {step.id}."
                    )
        return replace(block, steps=tuple(steps))

    def _sub_flow(self, keys: dict[str, Node], place: _Place) -> SubFlow:
        node, caller = keys["workflow"], place.files[-1]
        written = place.scope.fixed_text(node, "The path of a `workflow`").strip()
        path = caller.parent / typed_path(written)
        given = keys["workflow_args"].mapping("`workflow_args`") if "workflow_args" in keys else {}
        texts: dict[str, Text] = {}
        for name, value in given.items():
            texts[name] = UNKNOWN
            with self._noted():
                texts[name] = place.scope.text(value, name) if isinstance(value.value, str) else (args.text_of(value),)
        try:
            source = tree.read_text(path)
        except Invalid as error:
            raise StepFileError(node.line, str(error)) from None
        if any(map(path.samefile, place.files)):
            raise StepFileError(node.line, f"{written} would run itself, directly or through other files.")
        self._size_read += len(source)
        if self._size_read > tree.MAX_SIZE:
            self._problems.add(node.line, "Its sub-flows come to more than the limit of 1 MiB.")
            self._problems.refuse_if_any()
        with self._problems.in_file(path), self._noted():
            root = tree.parse(source, self._problems.add)
            own = entries(root, "A step file", _FILE_KEYS, self._problems)
            declared = args.declared_in(own.get("args"), self._problems)
            with self._problems.in_file(caller):
                known = args.passed(node, texts, declared, source, self._problems)
            types = {name: args.type_of(given[name]) if name in given else declared[name].type for name in known}
            typed = args.typed({name: fixed(text) or "" for name, text in known.items()}, types)
            scope = Scope(self._usage, self._problems, known, is_certain=place.scope.is_certain)
            steps, templates = self._file(root, own, replace(place, files=(*place.files, path), scope=scope))
            return SubFlow(file=written, steps=steps, arguments=known, typed=typed, file_templates=templates)
        return SubFlow(file=written)


def _most_at_once(step: Step) -> int:
    if (block := step.block) is None:
        return 1
    inner = list(map(_most_at_once, block.steps))
    if isinstance(block, Parallel):
        return sum(inner)
    return max(inner, default=0) * (block.concurrency if isinstance(block, Loop) else 1)


def _ids_in(node: Node | None) -> Iterator[str]:
    """Yield the id of every step of a file, at any depth."""
    if node and isinstance(node.value, list):
        for each in node.value:
            yield from _ids_in(each)
    elif node and isinstance(node.value, dict):
        if "id" in node.value and isinstance(own := node.value["id"].value, str):
            yield own
        for key in ("steps", "parallel", "branches"):
            yield from _ids_in(node.value.get(key))
