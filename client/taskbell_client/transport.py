"""The calls through which work is reported, and the two ways in which they fail."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, Literal, Protocol

Json = dict[str, Any]
Action = Literal["start", "progress", "finish", "cancel", "alert", "outlook", "claim"]

MOST_IN_A_BATCH = 200
# Statuses of a `Refused`. Importing `http` for them would slow every command's start.
UNAUTHORIZED = 401
NOT_FOUND = 404


class ReportError(Exception):
    pass


class Unreachable(ReportError):
    """The ledger did not take the report, but may later."""


class NoAnswer(Unreachable):
    """No service answered."""


class BadSettings(Unreachable):
    """No service is running, and the settings that name the ledger cannot be used."""


class RateLimited(Unreachable):
    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds  # Until the service takes calls again.


class Refused(ReportError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Transport(Protocol):
    """A way to reach the ledger. Bodies and answers are those of the HTTP API. Every call is safe to repeat."""

    def create(self, body: Json, key: str) -> Json: ...

    def create_many(self, requests: Sequence[tuple[Json, str]]) -> list[bool]:
        """As `create` for each body and key, in one commit. Says which were taken."""

    def report(self, task_id: str, action: Action, body: Json) -> Json: ...

    def upload(self, task_id: str, name: str, path: Path) -> None: ...

    def download_input(self, task_id: str, holder: str, target: IO[bytes]) -> None:
        """Write what an earlier step printed for this one. `holder` is that of the step's claim."""

    def create_flow(self, body: Json, key: str) -> Json: ...

    def patch_flow(self, flow_id: str, body: Json) -> Json: ...

    def send_message(self, body: Json, key: str) -> Json: ...

    def upload_for_message(self, name: str, path: Path) -> Json: ...

    def ask(self, body: Json, key: str) -> Json: ...

    def read_question(self, question_id: str, wait: float) -> Json:
        """Renew its lease, and wait up to this many seconds for it to be settled."""

    def withdraw_question(self, question_id: str, body: Json) -> Json: ...

    def close(self) -> None: ...
