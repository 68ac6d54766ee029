"""Which of Celery's tasks are reported, and as what."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any

from taskbell_client.arguments import YEAR_SECONDS, Notify, check_timeout, checked_request
from taskbell_client.celery import identity
from taskbell_client.masking import clipped, masked
from taskbell_client.run import Run

_ARGUMENTS_WIDTH = 500  # Well short of where Celery cuts them, which may be in the middle of a secret.


@dataclass(frozen=True)
class Options:
    patterns: tuple[str, ...]
    to: str | None
    notify: Notify
    show_arguments: bool
    timeout: float
    patience: float

    def __post_init__(self) -> None:
        checked_request("Celery", self.notify)
        check_timeout(self.timeout)
        if not (self.patterns and all(isinstance(pattern, str) for pattern in self.patterns)):
            raise ValueError('only takes patterns for task names, such as "shop.reports.*".')

    def covers(self, name: str) -> bool:
        is_plumbing = name.startswith("celery.")
        return not is_plumbing and any(fnmatchcase(name, pattern) for pattern in self.patterns)

    def run_of(self, name: str, task_id: str, headers: Mapping[str, Any]) -> Run:
        """Describe the run that a message stands for.

        The key comes with the message, so the sender, each attempt and each redelivery all find one task.

        Only an attempt takes a lease: no process could renew one while the task lies in the broker.
        """
        title = name
        if self.show_arguments:
            given = (headers.get("argsrepr"), headers.get("kwargsrepr"))
            shown = (masked(text)[:_ARGUMENTS_WIDTH] for text in given if text and text not in ("()", "[]", "{}"))
            title = " ".join((name, *shown))
        request = {
            "task": clipped(title),
            "runId": task_id if task_id.isprintable() and len(task_id) <= 255 else None,
            "to": self.to,
            "notifyPolicy": self.notify,
            "timeoutSeconds": min(self.timeout + _seconds_until(headers.get("eta")), YEAR_SECONDS),
        }
        return Run(request, key=identity.key_of(task_id, headers))


def _seconds_until(eta: str | None) -> float:
    return max(0, (datetime.fromisoformat(eta).astimezone(UTC) - datetime.now(UTC)).total_seconds()) if eta else 0
