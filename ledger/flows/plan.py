"""A step file as it is stored with its flow: checked, with its arguments and sub-flows, and independent of the file."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import Any, ClassVar

from ledger.approvals import Approvers
from ledger.directory import People
from ledger.flows import environment
from ledger.flows.conditions import Condition
from ledger.flows.references import Text, Use, Variable, fixed, inside, path_in_plan, text_from_json
from ledger.tasks import launches
from ledger.tasks.attempts import Pool
from ledger.tasks.launches import Command, Launch, Prompt, Retry

MAX_ITEMS = 10_000  # In all the loops of one flow.


class OnError(StrEnum):
    STOP = "stop"
    CONTINUE = "continue"
    SKIP_REST = "skip_rest"


@dataclass(frozen=True)
class Gate:
    """A question: for an approval, or with a `schema`, for values."""

    prompt: Text = ()
    approvers: Approvers = field(default_factory=Approvers)
    timeout: int | None = None
    preview: Text = ()
    schema: Any = None
    defaults: Any = None


@dataclass(frozen=True)
class Wait:
    """A wait for a time, or for an event with that time as its limit."""

    duration: int | None = None
    event: str | None = None


@dataclass(frozen=True, kw_only=True)
class Block:
    """Steps inside a step."""

    key: ClassVar[str]
    steps: "tuple[Step, ...]" = ()
    env_templates: list[list[str]] = field(default_factory=list)
    retry: Retry = field(default_factory=Retry)
    timeout: int | None = None

    def body(self, path: str) -> str:
        """Return the path in the plan that its steps are inside."""
        return path


@dataclass(frozen=True, kw_only=True)
class Parallel(Block):
    key = "parallel"
    first_wins: bool = False


@dataclass(frozen=True, kw_only=True)
class Loop(Block):
    key = "for_each"
    items: Text = ()
    item_name: str = "item"
    index_name: str = "index"
    concurrency: int = 1
    batch_size: int = 1
    pause: int = 0

    def body(self, path: str) -> str:
        return f"{path}[]"


@dataclass(frozen=True, kw_only=True)
class SubFlow(Block):
    key = "workflow"
    file: str = ""
    arguments: dict[str, Text] = field(default_factory=dict)
    typed: dict[str, Any] = field(default_factory=dict)  # The arguments whose JSON is not their text.
    file_templates: list[list[str]] = field(default_factory=list)  # The `env` of its own file.


@dataclass(frozen=True)
class Step:
    id: str
    launch: Launch | None = None
    block: Block | None = None
    gate: Gate | None = None
    wait: Wait | None = None
    stdin: Text | None = None
    prompt: Text = ()  # For an agent.
    cwd: Text = ()  # From the launch's folder, if it depends on a result.
    variables: dict[str, Variable] = field(default_factory=dict)  # For the references in its script and its `env`.
    when: Condition | None = None
    when_written: str = ""
    skipped: bool = False  # Its condition is false, whatever other steps do.
    on_error: OnError = OnError.STOP
    always: bool = False
    description: str = ""

    @property
    def time_limit(self) -> int | None:
        """A block's timeout, or a wait's duration. A command's timeout is in its launch."""
        return self.block.timeout if self.block else self.wait.duration if self.wait else None

    @property
    def asks_for_values(self) -> bool:
        return self.gate is not None and self.gate.schema is not None

    @property
    def needs_approval(self) -> bool:
        return self.gate is not None and not self.asks_for_values

    @property
    def holds_approval(self) -> bool:
        """Whether it, or a step inside it, may ask for an approval."""
        inner = self.block.steps if self.block else ()
        return not self.skipped and (self.needs_approval or any(step.holds_approval for step in inner))

    @property
    def kinds(self) -> list[str]:
        """The keys that make it more than a command."""
        kinds = {
            self.block.key if self.block else "agent": self.block or isinstance(self.launch, Prompt),
            "input" if self.asks_for_values else "approval": self.gate,
            "wait": self.wait,
            "always": self.always,
        }
        return [kind for kind, applies in kinds.items() if applies]


@dataclass(frozen=True)
class Plan:
    name: str
    steps: tuple[Step, ...]
    env: dict[str, str] = field(default_factory=dict)
    env_templates: list[list[str]] = field(default_factory=list)  # The file's `env`, which comes before a step's.
    secrets: list[str] = field(default_factory=list)  # Those among its arguments and in every `env`.
    job: str | None = None
    arguments: dict[str, str] = field(default_factory=dict)  # The job's.
    values: dict[str, str] = field(default_factory=dict)  # The file's arguments, with its defaults.
    pool: Pool | None = None
    timeout: int | None = None
    node: str = ""  # Where it was entered, if its steps must run there.

    @cached_property
    def by_path(self) -> dict[str, Step]:
        """Every step, at any depth, in the order of the file."""

        def walk(steps: tuple[Step, ...], parent: str) -> Iterator[tuple[str, Step]]:
            for step in steps:
                yield (path := inside(parent, step.id)), step
                if step.block:
                    yield from walk(step.block.steps, step.block.body(path))

        return dict(walk(self.steps, ""))

    def step_at(self, path: str) -> Step:
        """Return the step that the run at this path does. The flow itself, and an item, are a list of steps."""
        if not path:
            return Step("", block=SubFlow(steps=self.steps, timeout=self.timeout))
        if (path := path_in_plan(path)).endswith("[]"):
            loop = self.by_path[path.removesuffix("[]")].block
            assert loop is not None
            return Step("", block=SubFlow(steps=loop.steps))
        return self.by_path[path]

    def needs_known_condition(self, path: str) -> bool:
        """Whether skipping this step skips an approval, and no later condition tests that it was given."""
        return self.step_at(path).holds_approval and path_in_plan(path) not in self._tested_approvals

    @cached_property
    def _tested_approvals(self) -> set[str]:
        used = (each for step in self.by_path.values() if step.when for each in step.when.references())
        return {reference.step for reference in used if reference.fields == ("approved",)}

    @property
    def events(self) -> list[str]:
        return list(dict.fromkeys(step.wait.event for step in self.by_path.values() if step.wait and step.wait.event))

    @cached_property
    def all_secrets(self) -> list[str]:
        """Its own, and those that its `env` takes from this process's variables, which are never stored."""
        return sorted({*self.secrets, *self.secrets_in(os.environ)})

    def secrets_in(self, outer: Mapping[str, str]) -> Iterator[str]:
        """Yield the secrets among the variables that the flow gives its steps. `outer` is the service's environment."""
        yield from environment.secrets_in(self.env)
        yield from _secrets_under(self.env_templates, self.steps, {**outer, **self.env})

    def with_steps(self, change: Callable[[str, Step], Step]) -> "Plan":
        """Change each step, at any depth. `change` gets its path too."""

        def changed(steps: tuple[Step, ...], parent: str) -> Iterator[Step]:
            for step in steps:
                path, block = inside(parent, step.id), step.block
                inner = block and replace(block, steps=tuple(changed(block.steps, block.body(path))))
                yield change(path, replace(step, block=inner))

        return replace(self, steps=tuple(changed(self.steps, "")))

    def with_approver_ids(self, people: People) -> "Plan":
        """Replace approvers' names with their ids, so that a stored plan outlasts a change of name."""

        def identified(_: str, step: Step) -> Step:
            if step.gate is None or step.gate.approvers.names is None:
                return step
            ids = people.references(step.gate.approvers.names)
            return replace(step, gate=replace(step.gate, approvers=replace(step.gate.approvers, names=ids)))

        return self.with_steps(identified)

    def to_json(self) -> str:
        return json.dumps(self, default=_stored)

    @staticmethod
    @lru_cache(maxsize=8)  # Each move of a flow needs its plan.
    def from_json(text: str) -> "Plan":
        values = json.loads(text)
        plan = Plan(**_decoded(values, steps=_steps, pool=lambda pool: Pool(**pool)))
        return plan if "secrets" in values else replace(plan, secrets=sorted(set(plan.secrets_in({}))))


def _secrets_under(templates: list[list[str]], steps: tuple[Step, ...], outer: dict[str, str]) -> Iterator[str]:
    variables = environment.expanded(templates, outer, strict=False) if templates else outer
    yield from environment.secrets_in({name: variables.get(name, "") for name, _ in templates})
    for step in steps:
        if isinstance(step.launch, Command):
            yield from _secrets_under(step.launch.env_templates, (), variables)
        elif isinstance(block := step.block, SubFlow):
            known = {name: fixed(text) or "" for name, text in block.arguments.items()}
            given = environment.argument_templates(known, {})
            yield from _secrets_under([*block.env_templates, *given, *block.file_templates], block.steps, variables)
        elif block:
            yield from _secrets_under(block.env_templates, block.steps, variables)


def _stored(value: Any) -> dict[str, Any]:
    if isinstance(value, Command | Prompt):
        return launches.to_json(value)
    assert is_dataclass(value) and not isinstance(value, type)
    if not isinstance(value, Plan | Step | Block):
        return asdict(value)
    own = {each.name: getattr(value, each.name) for each in fields(value)}
    return own | {"key": value.key} if isinstance(value, Block) else own


def _decoded(values: dict[str, Any], **decoders: Callable[[Any], Any]) -> dict[str, Any]:
    return values | {name: decode(values[name]) for name, decode in decoders.items() if values.get(name) is not None}


def _steps(stored: list[dict[str, Any]]) -> tuple[Step, ...]:
    decoders: dict[str, Callable[[Any], Any]] = {
        "launch": launches.from_json,
        "block": _block,
        "gate": _gate,
        "wait": lambda wait: Wait(**wait),
        "variables": lambda named: {name: Variable(text_from_json(v[0]), Use(v[1])) for name, v in named.items()},
        "when": Condition.from_json,
        "on_error": OnError,
        **dict.fromkeys(("stdin", "prompt", "cwd"), text_from_json),
    }
    return tuple(Step(**_decoded(values, **decoders)) for values in stored)


def _gate(values: dict[str, Any]) -> Gate:
    return Gate(**_decoded(values, prompt=text_from_json, preview=text_from_json, approvers=lambda a: Approvers(**a)))


def _block(values: dict[str, Any]) -> Block:
    kind = {each.key: each for each in (Parallel, Loop, SubFlow)}[values.pop("key")]
    decoded = _decoded(
        values,
        steps=_steps,
        retry=lambda retry: Retry(**retry),
        items=text_from_json,
        arguments=lambda named: {name: text_from_json(text) for name, text in named.items()},
    )
    return kind(**decoded)
