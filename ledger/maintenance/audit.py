"""What looks wrong in the ledger, and the command that mends each thing."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from ledger.directory import People
from ledger.flows import records as flows
from ledger.flows.records import HAS_ACTIVE_TASK, LIVE, Flow
from ledger.tasks import attempts
from ledger.tasks import records as tasks
from ledger.tasks.records import ACTIVE, UNDELIVERED, Task
from ledger.transaction import Tx
from taskbell_client.outcome_unknown import EXIT_UNKNOWN


class Severity(StrEnum):
    WARN = "warn"
    ERROR = "error"


class SubjectKind(StrEnum):
    TASK = "task"
    FLOW = "task_flow"


@dataclass(frozen=True)
class _Check:
    of: SubjectKind
    code: str
    severity: Severity
    condition: str
    detail: str
    fix: str


_WARN, _ERROR = Severity.WARN, Severity.ERROR
_SWEEP = "taskbell tasks maintenance --apply"
# A followed process always ends as `lost`, and nothing is wrong with that.
_WENT_MISSING = f"status = 'lost' AND coalesce(error, '') <> '{EXIT_UNKNOWN}'"
_CANCEL = "taskbell tasks cancel {ref}"
_REDELIVER = "taskbell tasks redeliver {ref}"
_CANCEL_FLOW = "taskbell tasks flow cancel {ref}"

_TABLES = {SubjectKind.TASK: "task_runs", SubjectKind.FLOW: "flow_runs"}
_STEP_ACTIVE_AT = (
    f"(SELECT max(last_event_at) FROM task_runs WHERE parent_flow_id = flow_runs.flow_id AND task_runs.{ACTIVE})"
)
_LAST_ACTIVE = {
    SubjectKind.TASK: "coalesce(last_event_at, started_at, created_at)",
    SubjectKind.FLOW: f"CASE WHEN {_STEP_ACTIVE_AT} > updated_at THEN {_STEP_ACTIVE_AT} ELSE updated_at END",
}
_LEASED = "coalesce(lease_expires_at, 0) > :now"
_EXCUSED = f"""((timeout_declared AND coalesce(deadline_at, 0) > :now) OR {attempts.IS_WAITING_ITS_TURN}
    OR EXISTS (SELECT 1 FROM flow_runs AS work WHERE work.source_task_id = task_runs.task_id AND work.{LIVE}))"""
_QUIET = f"{ACTIVE} AND status = 'running' AND {_LAST_ACTIVE[SubjectKind.TASK]} <= :running_since AND NOT {_EXCUSED}"
_STALE_QUEUED = (
    f"{ACTIVE} AND status = 'queued' AND {_LAST_ACTIVE[SubjectKind.TASK]} <= :queued_since AND NOT {_EXCUSED}"
)
_STUCK = f"""{UNDELIVERED} AND delivery_status <> 'failed' AND :ended_before >=
    coalesce((SELECT max(created_at) FROM notices WHERE task_id = task_runs.task_id), ended_at)"""


def _has_task(condition: str) -> str:
    return f"EXISTS (SELECT 1 FROM task_runs WHERE parent_flow_id = flow_runs.flow_id AND {condition})"


_STALE_FLOW = f"""{LIVE} AND {_LAST_ACTIVE[SubjectKind.FLOW]} <= :running_since
    AND NOT (status = 'waiting' AND coalesce(wake_at, 0) > :now)
    AND NOT (status = 'queued' AND pool IS NOT NULL) AND NOT {_has_task(f"task_runs.{ACTIVE} AND {_EXCUSED}")}"""
_FLOW_RUNNING = f"{_STALE_FLOW} AND status = 'running'"
_STEP_LEASED = _has_task(f"task_runs.{ACTIVE} AND {_LEASED}")
_EMPTY_FLOW = (
    f"{_STALE_FLOW} AND sync_mode = 'managed' AND wait_json IS NULL AND status <> 'blocked' AND NOT {_has_task('TRUE')}"
)
_CANCEL_STUCK = f"{LIVE} AND cancel_requested_at <= :cancelled_before AND NOT {HAS_ACTIVE_TASK}"
_BLOCKER_GONE = (
    f"{LIVE} AND blocked_task_id IS NOT NULL AND NOT EXISTS (SELECT 1 FROM task_runs WHERE task_id = blocked_task_id)"
)

_QUIET_BUT_ALIVE = "Alive, but quiet for a long time."
_NO_SIGN = "Quiet, with no sign of life."
_NO_TASKS = "It has no tasks, and waits for nothing."
_OUT_OF_ORDER = "Its times are out of order."
_TASK_CHECKS = (
    ("stale_queued", _WARN, _STALE_QUEUED, "Queued for a long time, and nothing has started it.", _CANCEL),
    ("stale_running", _WARN, f"{_QUIET} AND {_LEASED}", _QUIET_BUT_ALIVE, _CANCEL),
    ("stale_running", _ERROR, f"{_QUIET} AND NOT {_LEASED}", _NO_SIGN, _CANCEL),
    ("lost", _WARN, f"{_WENT_MISSING} AND cleanup_after > :now", "Its holder went away.", "taskbell tasks show {ref}"),
    ("lost", _ERROR, "status = 'lost' AND coalesce(cleanup_after, 0) <= :now", "Lost, and not cleaned up.", _SWEEP),
    (
        "delivery_failed",
        _WARN,
        f"{UNDELIVERED} AND delivery_status = 'failed' AND NOT (imported AND notify_policy = 'silent')",
        "No path was found for its result.",
        _REDELIVER,
    ),
    (
        "delivery_stuck",
        _WARN,
        _STUCK,
        "Its result is not delivered. `taskbell doctor` checks the accounts.",
        _REDELIVER,
    ),
    (
        "missing_cleanup",
        _WARN,
        f"cleanup_after IS NULL AND NOT {ACTIVE} AND status <> 'lost'",
        "Ended, with no date of removal.",
        _SWEEP,
    ),
    ("inconsistent_timestamps", _WARN, tasks.TIMES_DISAGREE, _OUT_OF_ORDER, _SWEEP),
)
_FLOW_CHECKS = (
    ("restore_failed", _ERROR, "flow_id IN :unreadable", "Its stored JSON cannot be read.", _CANCEL_FLOW),
    ("stale_running", _WARN, f"{_FLOW_RUNNING} AND {_STEP_LEASED}", _QUIET_BUT_ALIVE, _CANCEL_FLOW),
    ("stale_running", _ERROR, f"{_FLOW_RUNNING} AND NOT {_STEP_LEASED}", _NO_SIGN, _CANCEL_FLOW),
    (
        "stale_waiting",
        _WARN,
        f"{_STALE_FLOW} AND status = 'waiting'",
        "Waiting for a long time, with no deadline.",
        _CANCEL_FLOW,
    ),
    ("stale_blocked", _WARN, f"{_STALE_FLOW} AND status = 'blocked'", "Blocked for a long time.", _CANCEL_FLOW),
    ("cancel_stuck", _WARN, _CANCEL_STUCK, "Its cancel was never finished.", _SWEEP),
    ("missing_linked_tasks", _ERROR, f"{_EMPTY_FLOW} AND status = 'running'", _NO_TASKS, _CANCEL_FLOW),
    ("missing_linked_tasks", _WARN, f"{_EMPTY_FLOW} AND status <> 'running'", _NO_TASKS, _CANCEL_FLOW),
    ("blocked_task_missing", _WARN, _BLOCKER_GONE, "The task that blocks it does not exist.", _CANCEL_FLOW),
    ("inconsistent_timestamps", _WARN, flows.TIMES_DISAGREE, _OUT_OF_ORDER, _SWEEP),
)
_CHECKS = (
    *(_Check(SubjectKind.TASK, *check) for check in _TASK_CHECKS),
    *(_Check(SubjectKind.FLOW, *check) for check in _FLOW_CHECKS),
)
CODES = tuple(dict.fromkeys(check.code for check in _CHECKS))


@dataclass(frozen=True)
class Finding:
    of: SubjectKind
    severity: Severity
    code: str
    detail: str
    fix: str
    age: int
    subject: Task | Flow

    def to_json(self, people: People) -> dict[str, Any]:
        return {
            "kind": self.of,
            "severity": self.severity,
            "code": self.code,
            "detail": self.detail,
            "fix": self.fix,
            "ageMs": self.age,
            "status": self.subject.status,
            "token": self.subject.ref,
            self.subject.noun: self.subject.to_json(people),
        }


@dataclass(frozen=True)
class Summary:
    counts: Counter[_Check]

    def count(self, severity: Severity | None = None, code: str | None = None, of: SubjectKind | None = None) -> int:
        return sum(
            found
            for check, found in self.counts.items()
            if _is_wanted(check, severity, code) and of in (None, check.of)
        )

    def to_json(self, of: SubjectKind | None = None) -> dict[str, Any]:
        return {
            "total": self.count(of=of),
            "warnings": self.count(Severity.WARN, of=of),
            "errors": self.count(Severity.ERROR, of=of),
            "byCode": {check.code: self.count(code=check.code, of=of) for check in _CHECKS if of in (None, check.of)},
        }

    def to_json_by_kind(self) -> dict[str, Any]:
        """Return the tasks' figures, with those of flows and of both beside them."""
        return self.to_json(SubjectKind.TASK) | {
            "taskFlows": self.to_json(SubjectKind.FLOW),
            "combined": self.to_json(),
        }


def _is_wanted(check: _Check, severity: Severity | None, code: str | None) -> bool:
    return severity in (None, check.severity) and code in (None, check.code)


async def _limits(tx: Tx) -> dict[str, Any]:
    rows = await tx.rows(f"SELECT flow_id, {', '.join(flows.JSON_COLUMNS)} FROM flow_runs WHERE {LIVE}")
    return {
        "queued_since": tx.now - tx.timing.stale_queued,
        "running_since": tx.now - tx.timing.stale_running,
        "ended_before": tx.now - tx.timing.delivery_stuck,
        "cancelled_before": tx.now - tx.timing.cancel_stuck,
        "command_limit": tx.limits.commands,
        "unreadable": [
            row["flow_id"] for row in rows if not all(flows.is_json(row[name]) for name in flows.JSON_COLUMNS)
        ],
    }


async def summary(tx: Tx) -> Summary:
    limits = await _limits(tx)
    counts = {
        check: await tx.value(f"SELECT count(*) FROM {_TABLES[check.of]} WHERE {check.condition}", **limits)
        for check in _CHECKS
    }
    return Summary(Counter(counts))


async def findings(
    tx: Tx, severity: Severity | None = None, code: str | None = None, limit: int | None = None
) -> list[Finding]:
    """Return what looks wrong: errors first, then the oldest."""
    limits, found = await _limits(tx), []
    for check in (check for check in _CHECKS if _is_wanted(check, severity, code)):
        oldest = f"""SELECT *, {_LAST_ACTIVE[check.of]} AS active_at FROM {_TABLES[check.of]}
            WHERE {check.condition} ORDER BY active_at"""
        for row in await tx.rows(oldest + (" LIMIT :limit" if limit else ""), limit=limit, **limits):
            subject = tasks.from_row(tx, row) if check.of is SubjectKind.TASK else flows.from_row(tx, row)
            fix, age = _fix(check, subject), tx.now - row["active_at"]
            found.append(Finding(check.of, check.severity, check.code, check.detail, fix, age, subject))
    return sorted(found, key=lambda finding: (finding.severity is not Severity.ERROR, -finding.age))[:limit]


def _fix(check: _Check, subject: Task | Flow) -> str:
    if subject.imported and check.fix in (_CANCEL, _REDELIVER):
        return _SWEEP
    if subject.can_be_retried and check.code in ("lost", "stale_blocked") and check.fix != _SWEEP:
        return f"taskbell tasks {'' if check.of is SubjectKind.TASK else 'flow '}retry {subject.ref}"
    return check.fix.format(ref=subject.ref)
