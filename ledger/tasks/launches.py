"""What the service runs for a task that it starts itself: a command, or a prompt for an agent."""

import random
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from ledger.timing import SECOND
from taskbell_client.backoff import backoff

_PROMPT_KEYS = ("agent", "text", "schema", "also_in")


@dataclass(frozen=True)
class Retry:
    attempts: int = 1
    delay: int = SECOND
    longest_delay: int = 30 * SECOND
    exponential: bool = False
    jitter: bool = False

    def pause_after(self, attempt: int) -> int:
        pause = backoff(self.delay, attempt - 1, self.longest_delay) if self.exponential else self.delay
        return round(pause * random.uniform(0.9, 1.1) if self.jitter else pause)


@dataclass(frozen=True)
class NeededApproval:
    prompt: str = ""
    approvers: list[str] | None = None  # Names of people and groups.
    self_approve: bool = True
    count: int = 1
    timeout: int | None = None


@dataclass(frozen=True, kw_only=True)
class _Options:
    timeout: int | None = None
    retry: Retry = field(default_factory=Retry)
    input_text: str | None = None
    input_task_id: str | None = None
    pipes: Literal["text", "json"] | None = None  # How later steps read its output.
    node: str = ""  # The only node that has its files.
    secrets: list[str] = field(default_factory=list)  # Those of the whole flow, since one step may print another's.


@dataclass(frozen=True)
class Command(_Options):
    command: list[str]
    cwd: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    env_templates: list[list[str]] = field(default_factory=list)  # A step file's `env`: names and templates, in order.
    job: str | None = None
    arguments: dict[str, str] = field(default_factory=dict)
    makes_files: bool = False  # It runs in an empty folder, and what it leaves there is attached.
    approval: NeededApproval | None = None


@dataclass(frozen=True)
class Prompt(_Options):
    agent: str
    text: str
    schema: Any = None
    also_in: list[str] = field(default_factory=list)  # The chats around its origin, which an `allow` may name.


Launch = Command | Prompt  # Stored with its secrets, and so never shown.


def to_json(launch: Launch) -> dict[str, Any]:
    values = asdict(launch)
    prompt = {key: values.pop(key) for key in _PROMPT_KEYS if key in values}
    return values | {"prompt": prompt or None}


def from_json(stored: dict[str, Any]) -> Launch:
    kind = Prompt if stored["prompt"] else Command
    values: dict[str, Any] = stored | (stored["prompt"] or {}) | {"retry": Retry(**stored["retry"])}
    values["approval"] = stored.get("approval") and NeededApproval(**stored["approval"])
    return kind(**{each.name: values[each.name] for each in fields(kind) if each.name in values})
