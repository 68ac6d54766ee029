"""A step file as it is stored with its flow: checked, with its arguments filled in, and independent of the file."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from ledger.approvals import Approvers
from ledger.launches import Launch, Pool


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
    job: str | None = None
    arguments: dict[str, str] = field(default_factory=dict)
    pool: Pool | None = None
    timeout: int | None = None
    node: str = ""  # Where it was entered, if its steps must run there.

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Plan":
        values = json.loads(text)
        return cls(
            **values | {"steps": tuple(map(_step, values["steps"])), "pool": values["pool"] and Pool(**values["pool"])}
        )


def _step(values: dict[str, Any]) -> Step:
    gate = values["gate"]
    return Step(
        id=values["id"],
        launch=values["launch"] and Launch.from_json(values["launch"]),
        input_step=values["input_step"],
        gate=gate and Gate(gate["prompt"], Approvers(**gate["approvers"]), gate["timeout"]),
        wait=values["wait"] and Wait(**values["wait"]),
        skipped=values["skipped"],
    )
