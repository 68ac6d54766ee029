"""Many tasks at once: the list in pages, the counts, and a session's board."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from ledger.directory import board_key
from ledger.scrubbing import printable
from ledger.tasks import newest
from ledger.tasks import records as tasks
from ledger.tasks.lookup import EVERYTHING, NEWEST_FIRST, Scope
from ledger.tasks.newest import Time
from ledger.tasks.records import ACTIVE, UNSUCCESSFUL, Runtime, Status, Task
from ledger.timing import MINUTE
from ledger.transaction import Tx

BOARD_SIZE = 5
_ON_BOARD = "board_key = :board AND :key IN (board_key, owner_key)"
_COUNTED_SPAN = 10 * MINUTE  # That of a row of `board_counts`.
_STILL_SHOWN = f"NOT {ACTIVE} AND (cleanup_after IS NULL OR cleanup_after > :now)"
# Tasks are counted one by one only in a span of which some may be too old to show.
_COUNT_RECENT = f"""SELECT sum(CASE WHEN ended_from >= :since AND first_cleanup > :now THEN tasks ELSE (
        SELECT count(*) FROM task_runs WHERE board_key = :board AND {_STILL_SHOWN}
        AND ended_at >= CASE WHEN ended_from > :since THEN ended_from ELSE :since END
        AND ended_at < ended_from + {_COUNTED_SPAN}) END)
    FROM board_counts WHERE board_key = :board AND ended_from > CAST(:since AS BIGINT) - {_COUNTED_SPAN}"""
_SEARCHED = ("task_id", "run_id", "label", "task", "progress_summary", "terminal_summary", "error")
_HAS_TEXT = " OR ".join(f"lower({column}) LIKE :pattern ESCAPE '!'" for column in _SEARCHED)


@dataclass(frozen=True)
class Filter:
    runtime: Runtime | None = None
    status: Status | None = None
    session: str | None = None
    since: int | None = None
    scope: Scope = EVERYTHING
    among: tuple[Status, ...] = ()
    text: str = ""
    ended_since: int | None = None  # Bounds `last_ended` alone.

    @property
    def statuses(self) -> tuple[Status, ...]:
        return (self.status,) if self.status else self.among or tuple(Status)

    @property
    def is_only_active(self) -> bool:
        return all(status.is_active for status in self.statuses)

    @property
    def is_only_unsuccessful(self) -> bool:
        return not any(status.is_active or status is Status.SUCCEEDED for status in self.statuses)


@dataclass(frozen=True)
class Counts:
    by_status: dict[Status, int]
    by_runtime: dict[Runtime, int]

    @classmethod
    def of(cls, groups: Iterable[tuple[str, str, int]]) -> "Counts":
        """Add up groups, each a status, a runtime and a number of tasks."""
        counts = cls(dict.fromkeys(Status, 0), dict.fromkeys(Runtime, 0))
        for status, runtime, number in groups:
            counts.by_status[Status(status)] += number
            counts.by_runtime[Runtime(runtime)] += number
        return counts

    @property
    def total(self) -> int:
        return sum(self.by_status.values())

    @property
    def active(self) -> int:
        return sum(count for status, count in self.by_status.items() if status.is_active)

    @property
    def failures(self) -> int:
        return sum(count for status, count in self.by_status.items() if status.is_failure)

    def to_json(self) -> dict[str, Any]:
        return {
            "total": self.total,
            "active": self.active,
            "terminal": self.total - self.active,
            "failures": self.failures,
            "byStatus": self.by_status,
            "byRuntime": self.by_runtime,
        }


@dataclass(frozen=True)
class AgentCounts:
    agent_id: str
    active: int = 0
    total: int = 0


@dataclass(frozen=True)
class Board:
    shown: list[Task]
    active: int
    recent: int

    @property
    def more(self) -> int:
        return max(0, self.active + self.recent - len(self.shown))


def _where(tx: Tx, wanted: Filter) -> tuple[str, dict[str, Any]]:
    key = tx.people.stored_key(wanted.session or "")
    conditions = {
        wanted.scope.on_tasks: True,
        "runtime = :runtime": wanted.runtime,
        "status = :status": wanted.status,
        "status IN :among": wanted.among,
        ACTIVE: wanted.is_only_active,
        UNSUCCESSFUL: wanted.is_only_unsuccessful,
        newest.IN_SESSION: key,
        "created_at >= :since": wanted.since,
        f"({_HAS_TEXT})": wanted.text,
    }
    params = {"runtime": wanted.runtime, "status": wanted.status, "since": wanted.since, **wanted.scope.params}
    params |= {"key": key, "among": list(wanted.among), "pattern": _containing(wanted.text)}
    return " AND ".join(condition for condition, used in conditions.items() if used), params


def _parts(wanted: Filter, by: Time) -> tuple[str, ...]:
    # Active tasks are few, so their own index is the one to read.
    return newest.IN_SESSION_BY[by] if wanted.session and not wanted.is_only_active else ("TRUE",)


def _containing(text: str) -> str:
    # Both stores fold the case of ASCII letters only, so the pattern must too.
    folded = printable(text).encode(errors="replace").lower().decode()
    return "%" + re.sub("[!%_]", r"!\g<0>", folded) + "%"


async def page(tx: Tx, wanted: Filter, limit: int, after: tuple[int, int] | None = None) -> list[Task]:
    """Return one page, newest first. `after` is the creation time and `seq` of the last task of the page before."""
    return await _page_by(tx, "created_at", wanted, limit, after)


async def last_ended(tx: Tx, wanted: Filter, limit: int, after: tuple[int, int] | None = None) -> list[Task]:
    """Return one page of ended tasks, sorted by when they ended."""
    return await _page_by(tx, "ended_at", wanted, limit, after)


async def _page_by(tx: Tx, by: Time, wanted: Filter, limit: int, after: tuple[int, int] | None) -> list[Task]:
    condition, params = _where(tx, wanted)
    if by == "ended_at":
        condition += f" AND ended_at IS NOT NULL AND NOT {ACTIVE}"
        if wanted.ended_since:
            condition += " AND ended_at >= :ended_since"
            params["ended_since"] = wanted.ended_since
    if after:
        condition += f" AND ({by}, seq) < (:after_at, :after_seq)"
        params |= {"after_at": after[0], "after_seq": after[1]}
    return await newest.of_any(tx, _parts(wanted, by), condition, by, limit, **params)


async def end_of_nth_last(tx: Tx, number: int) -> int | None:
    """Return when the task ended that has `number` later ones, if there are so many."""
    ends = "SELECT ended_at FROM task_runs WHERE ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT 1 OFFSET :number"
    at: int | None = await tx.value(ends, number=number)
    return at


async def active_first(tx: Tx, wanted: Filter, limit: int) -> list[Task]:
    """Return the active tasks, and then those that ended last."""
    if wanted.status:
        return await (page if wanted.status.is_active else last_ended)(tx, wanted, limit)
    active = await page(tx, replace(wanted, among=tuple(status for status in Status if status.is_active)), limit)
    return active + await last_ended(tx, wanted, limit - len(active))


async def count(tx: Tx, wanted: Filter) -> int:
    if replace(wanted, status=None, runtime=None) == Filter():
        return sum(
            number
            for status, runtime, number in await groups(tx)
            if wanted.status in (None, status) and wanted.runtime in (None, runtime)
        )
    condition, params = _where(tx, wanted)
    parts = " OR ".join(_parts(wanted, "created_at"))
    return int(await tx.value(f"SELECT count(*) FROM task_runs WHERE ({parts}) AND {condition}", **params))


async def groups(tx: Tx) -> list[tuple[str, str, int]]:
    """Count the tasks of each status and runtime."""
    rows = await tx.rows("SELECT status, runtime, tasks FROM task_counts WHERE tasks > 0")
    return [(row[0], row[1], row[2]) for row in rows]


async def counts(tx: Tx) -> Counts:
    return Counts.of(await groups(tx))


async def agent_counts(tx: Tx, session_key: str) -> AgentCounts:
    """Count the tasks, in any session, of the agent that a key of the form `agent:ID:…` names."""
    agent_id = session_key.split(":")[1]
    row = await tx.row("SELECT active, total FROM agent_counts WHERE agent_id = :id", id=agent_id)
    return AgentCounts(agent_id, *row or ())


async def board(tx: Tx, session_key: str) -> Board:
    """Return a session's board: active tasks first, then those that ended lately, each newest first."""
    return await _board(tx, session_key, tx.timing.board_recent, failures_first=False)


async def snapshot(tx: Tx, session_key: str) -> Board:
    """Return a session's status: its active tasks or, with none of those, the failures that have just happened."""
    return await _board(tx, session_key, tx.timing.status_recent, failures_first=True)


async def _board(tx: Tx, key: str, recent_for: int, *, failures_first: bool) -> Board:
    params = {"key": key, "board": board_key(key), "since": tx.now - recent_for}
    is_active = f"{_ON_BOARD} AND {ACTIVE}"
    is_thread = key != board_key(key)
    is_recent = f"{newest.IN_THREAD if is_thread else _ON_BOARD} AND ended_at >= :since AND {_STILL_SHOWN}"
    active = await tasks.select(tx, f"{is_active} {NEWEST_FIRST} LIMIT {BOARD_SIZE}", **params)
    lead = "status IN ('failed', 'timed_out', 'lost') DESC, " if failures_first and not active else ""
    recent = await tasks.select(tx, f"{is_recent} ORDER BY {lead}ended_at DESC, seq DESC LIMIT {BOARD_SIZE}", **params)
    active_count = await tx.value(f"SELECT count(*) FROM task_runs WHERE {is_active}", **params)
    counting = f"SELECT count(*) FROM task_runs WHERE {is_recent}" if is_thread else _COUNT_RECENT
    return Board((active + recent)[:BOARD_SIZE], active_count, int(await tx.value(counting, **params) or 0))
