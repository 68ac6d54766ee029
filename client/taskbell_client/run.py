"""All that must be known to tell a run's result, even to a ledger that has never heard of it."""

import time
import uuid
from dataclasses import dataclass, field

from taskbell_client.transport import Json


def now() -> int:
    return time.time_ns() // 1_000_000


def age_of(moment: int) -> Json:
    """Reports say how long ago, not when, so the two machines' clocks need not agree."""
    return {"ageMs": max(0, now() - moment)}


@dataclass(frozen=True)
class Endpoint:
    url: str
    token: str = field(repr=False)


@dataclass
class Run:
    request: Json
    service: Endpoint | None = None  # None for the ledger of the state folder that holds the spool.
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    task_id: str | None = None  # Set, with `attempt`, for a task that the service made and offered.
    attempt: int | None = None
    began_at: int = field(default_factory=now)
    pid: int | None = None
    ended_at: int | None = None
    result: Json | None = None  # With no status, it is the last progress of a run that another process will go on with.
    files: dict[str, str] = field(default_factory=dict)
    is_flow: bool = False
    outlives_its_process: bool = False  # A broker hands it out again, so its process's death is no result.

    @property
    def is_set_aside(self) -> bool:
        return self.result is not None and "status" not in self.result

    @classmethod
    def from_json(cls, values: Json) -> "Run":
        return cls(**{**values, "service": values["service"] and Endpoint(**values["service"])})
