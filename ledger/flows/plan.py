"""A step file as it is stored with its flow: checked, with its arguments filled in, and independent of the file."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ledger.approvals import Approvers
from ledger.directory import People
from ledger.flows import environment
from ledger.tasks import launches
from ledger.tasks.attempts import Pool
from ledger.tasks.launches import Command, Launch


@dataclass(frozen=True)
class Gate:
    prompt: str = ""
    approvers: Approvers = field(default_factory=Approvers)
    timeout: int | None = None


@dataclass(frozen=True)
class Wait:
    """For a time, or for an event with that time as its limit."""

    duration: int | None = None
    event: str | None = None


@dataclass(frozen=True)
class Step:
    id: str
    launch: Launch | None = None
    input_step: str | None = None
    gate: Gate | None = None
    wait: Wait | None = None
    skipped: bool = False


@dataclass(frozen=True)
class Plan:
    name: str
    steps: tuple[Step, ...]
    env: dict[str, str] = field(default_factory=dict)
    env_templates: list[list[str]] = field(default_factory=list)  # The file's `env`, which comes before a step's.
    secrets: list[str] = field(default_factory=list)  # Those among its arguments and in every `env`.
    job: str | None = None
    arguments: dict[str, str] = field(default_factory=dict)
    pool: Pool | None = None
    timeout: int | None = None
    node: str = ""  # Where it was entered, if its steps must run there.

    def secrets_of(self, steps: Iterable[Step], outer: Mapping[str, str]) -> Iterator[str]:
        """Yield the secrets among the variables that the flow gives these steps.

        `outer` is the service's environment.
        """
        shared = environment.expanded(self.env_templates, {**outer, **self.env}, strict=False)
        yield from _secrets_among(shared, self.env, self.env_templates)
        for launch in (step.launch for step in steps if isinstance(step.launch, Command)):
            own = environment.expanded(launch.env_templates, shared | launch.env, strict=False)
            yield from _secrets_among(own, launch.env, launch.env_templates)

    def with_approver_ids(self, people: People) -> "Plan":
        """Replace approvers' names with their ids, so that a stored plan outlasts a change of name."""

        def identified(step: Step) -> Step:
            if step.gate is None or step.gate.approvers.names is None:
                return step
            ids = [people.require(name).id for name in step.gate.approvers.names]
            return replace(step, gate=replace(step.gate, approvers=replace(step.gate.approvers, names=ids)))

        return replace(self, steps=tuple(map(identified, self.steps)))

    def to_json(self) -> str:
        steps = [asdict(step) | {"launch": step.launch and launches.to_json(step.launch)} for step in self.steps]
        return json.dumps(asdict(replace(self, steps=())) | {"steps": steps})

    @classmethod
    def from_json(cls, text: str) -> "Plan":
        values = json.loads(text)
        steps = tuple(map(_step, values["steps"]))
        plan = cls(**values | {"steps": steps, "pool": values["pool"] and Pool(**values["pool"])})
        return plan if "secrets" in values else replace(plan, secrets=sorted(set(plan.secrets_of(steps, {}))))


def _secrets_among(variables: dict[str, str], env: dict[str, str], templates: list[list[str]]) -> list[str]:
    names = [*env, *(name for name, _ in templates)]
    return environment.secrets_in({name: variables.get(name, "") for name in names})


def _step(values: dict[str, Any]) -> Step:
    gate = values["gate"]
    return Step(
        id=values["id"],
        launch=values["launch"] and launches.from_json(values["launch"]),
        input_step=values["input_step"],
        gate=gate and Gate(gate["prompt"], Approvers(**gate["approvers"]), gate["timeout"]),
        wait=values["wait"] and Wait(**values["wait"]),
        skipped=values["skipped"],
    )
