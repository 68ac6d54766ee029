"""All that must be known to report a run's result, even to a ledger that has never heard of it."""

from __future__ import annotations

import os
import time
from typing import NamedTuple

from taskbell_client.transport import Json


def now() -> int:
    return time.time_ns() // 1_000_000


def age_of(moment: int) -> Json:
    """Give a report's age field.

    Reports say how long ago, not when, so the two machines' clocks need not agree.
    """
    return {"ageMs": max(0, now() - moment)}


def new_key() -> str:
    return os.urandom(16).hex()


class Endpoint(NamedTuple):
    url: str
    token: str

    def __repr__(self) -> str:
        return f"Endpoint({self.url!r})"


class Run:
    """One run's request, files and result.

    Not a dataclass, since importing that module would take a sixth of a short command's time.
    """

    def __init__(
        self,
        request: Json,
        service: Endpoint | None = None,
        *,
        key: str | None = None,
        task_id: str | None = None,
        attempt: int | None = None,
        ended_at: int | None = None,
        result: Json | None = None,
        is_flow: bool = False,
    ) -> None:
        self.request = request
        self.service = service  # None for the ledger of the state folder that holds the spool.
        self.key = key or new_key()
        self.task_id = task_id  # Set, with `attempt`, for a task that the service made and offered.
        self.attempt = attempt
        self.began_at = now()
        self.pid: int | None = None
        self.ended_at = ended_at
        self.result = result  # With no status, it is the last progress of a run that another process will go on with.
        self.files: dict[str, str] = {}
        self.is_flow = is_flow
        self.outlives_its_process = False  # A broker hands it out again, so its process's death is no result.

    @property
    def is_set_aside(self) -> bool:
        return self.result is not None and "status" not in self.result

    @property
    def is_message(self) -> bool:
        return "message" in self.request

    def to_json(self) -> Json:
        return vars(self) | {"service": self.service and self.service._asdict()}

    @classmethod
    def from_json(cls, values: Json) -> Run:
        run = cls(values["request"])
        vars(run).update(values, service=values["service"] and Endpoint(**values["service"]))
        return run
