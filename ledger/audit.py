"""What looks wrong in the ledger, and the command that mends each thing."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from ledger import tasks
from ledger.people import People
from ledger.tasks import ACTIVE, Task
from ledger.transaction import Tx


class Severity(StrEnum):
    WARN = "warn"
    ERROR = "error"


@dataclass(frozen=True)
class _Check:
    code: str
    severity: Severity
    condition: str
    detail: str
    fix: str


_LAST_ACTIVE = "coalesce(last_event_at, started_at, created_at)"
_LEASED = "coalesce(lease_expires_at, 0) > :now"
_WITHIN_OWN_TIMEOUT = "(timeout_declared AND deadline_at > :now)"
_QUIET = f"{ACTIVE} AND status = 'running' AND {_LAST_ACTIVE} <= :running_since AND NOT {_WITHIN_OWN_TIMEOUT}"
_SWEEP = "taskbell tasks maintenance --apply"
_CANCEL = "taskbell tasks cancel {id}"
_REDELIVER = "taskbell tasks redeliver {id}"

_CHECKS = (
    _Check(
        "stale_queued",
        Severity.WARN,
        f"{ACTIVE} AND status = 'queued' AND {_LAST_ACTIVE} <= :queued_since AND NOT {_WITHIN_OWN_TIMEOUT}",
        "Queued for a long time, and nothing has started it.",
        _CANCEL,
    ),
    _Check("stale_running", Severity.WARN, f"{_QUIET} AND {_LEASED}", "Alive, but quiet for a long time.", _CANCEL),
    _Check("stale_running", Severity.ERROR, f"{_QUIET} AND NOT {_LEASED}", "Quiet, with no sign of life.", _CANCEL),
    _Check(
        "lost",
        Severity.WARN,
        "status = 'lost' AND cleanup_after > :now",
        "Its holder went away before it reported a result.",
        "taskbell tasks show {id}",
    ),
    _Check(
        "lost",
        Severity.ERROR,
        "status = 'lost' AND (cleanup_after IS NULL OR cleanup_after <= :now)",
        "Lost, and not cleaned up.",
        _SWEEP,
    ),
    _Check(
        "delivery_failed",
        Severity.WARN,
        "delivery_status = 'failed' AND notify_policy <> 'silent'",
        "No path was found for its result.",
        _REDELIVER,
    ),
    _Check(
        "delivery_stuck",
        Severity.WARN,
        f"""delivery_status IN ('pending', 'session_queued') AND notify_policy <> 'silent' AND NOT {ACTIVE}
            AND coalesce((SELECT max(created_at) FROM notices WHERE task_id = task_runs.task_id), ended_at)
                <= :ended_before""",
        "Ended, but its result has not been delivered. `taskbell doctor` checks the accounts.",
        _REDELIVER,
    ),
    _Check(
        "missing_cleanup",
        Severity.WARN,
        f"cleanup_after IS NULL AND NOT {ACTIVE} AND status <> 'lost'",
        "Ended, with no date on which it is removed.",
        _SWEEP,
    ),
    _Check(
        "inconsistent_timestamps",
        Severity.WARN,
        tasks.TIMES_DISAGREE,
        "Its times are out of order.",
        _SWEEP,
    ),
)
CODES = tuple(dict.fromkeys(check.code for check in _CHECKS))


@dataclass(frozen=True)
class Finding:
    severity: Severity
    code: str
    detail: str
    fix: str
    age: int
    task: Task

    def to_json(self, people: People) -> dict[str, Any]:
        return {
            "kind": "task",
            "severity": self.severity,
            "code": self.code,
            "detail": self.detail,
            "fix": self.fix,
            "ageMs": self.age,
            "status": self.task.status,
            "token": self.task.task_id,
            "task": self.task.to_json(people),
        }


@dataclass(frozen=True)
class Summary:
    counts: Counter[tuple[Severity, str]]

    def count(self, severity: Severity | None = None, code: str | None = None) -> int:
        return sum(
            n for (its_severity, its_code), n in self.counts.items() if _wanted(its_severity, its_code, severity, code)
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "total": self.count(),
            "warnings": self.count(Severity.WARN),
            "errors": self.count(Severity.ERROR),
            "byCode": {code: self.count(code=code) for code in CODES},
        }


def _wanted(its_severity: Severity, its_code: str, severity: Severity | None, code: str | None) -> bool:
    return severity in (None, its_severity) and code in (None, its_code)


def _limits(tx: Tx) -> dict[str, int]:
    return {
        "queued_since": tx.now - tx.timing.stale_queued,
        "running_since": tx.now - tx.timing.stale_running,
        "ended_before": tx.now - tx.timing.delivery_stuck,
    }


async def summary(tx: Tx) -> Summary:
    counts: Counter[tuple[Severity, str]] = Counter()
    for check in _CHECKS:
        found = await tx.value(f"SELECT count(*) FROM task_runs WHERE {check.condition}", **_limits(tx))
        counts[check.severity, check.code] += found
    return Summary(counts)


async def findings(
    tx: Tx, severity: Severity | None = None, code: str | None = None, limit: int | None = None
) -> list[Finding]:
    """Errors first, then the oldest."""
    found = []
    for check in _CHECKS:
        if _wanted(check.severity, check.code, severity, code):
            oldest = f"({check.condition}) ORDER BY {_LAST_ACTIVE}" + (" LIMIT :limit" if limit else "")
            for task in await tasks.select(tx, oldest, limit=limit, **_limits(tx)):
                fix = _SWEEP if task.imported else check.fix.format(id=task.task_id)
                found.append(Finding(check.severity, check.code, check.detail, fix, tx.now - task.last_active_at, task))
    return sorted(found, key=lambda finding: (finding.severity is not Severity.ERROR, -finding.age))[:limit]
