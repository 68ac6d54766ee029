"""Many tasks at once: the list in pages, and the counts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ledger.tasks import newest, search
from ledger.tasks.lookup import EVERYTHING, Scope
from ledger.tasks.newest import Time
from ledger.tasks.records import ACTIVE, Runtime, Status, Task
from ledger.transaction import Tx

# Spelled exactly as in their partial indexes.
_IS_OVER = "status <> 'queued' AND status <> 'running'"
UNTOLD = f"delivery_status <> 'delivered' AND delivery_status <> 'not_applicable' AND NOT {ACTIVE}"
MOST_COUNTED = 1000  # Where counting stops, in a list for which no count is kept.


@dataclass(frozen=True)
class Filter:
    runtime: Runtime | None = None
    status: Status | None = None
    session: str | None = None
    since: int | None = None
    scope: Scope = EVERYTHING
    among: tuple[Status, ...] = ()
    text: str = ""
    undelivered: bool = False  # Only ended tasks whose result has reached nobody.

    @property
    def statuses(self) -> tuple[Status, ...]:
        return (self.status,) if self.status else self.among or tuple(Status)

    @property
    def is_only_active(self) -> bool:
        return all(status.is_active for status in self.statuses)

    def admits(self, status: str, runtime: str) -> bool:
        return status in self.statuses and self.runtime in (None, runtime)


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


def _where(tx: Tx, wanted: Filter) -> tuple[str, dict[str, Any]]:
    key = tx.people.stored_key(wanted.session or "")
    conditions = {
        wanted.scope.on_tasks: True,
        "runtime = :runtime": wanted.runtime,
        "status = :status": wanted.status,
        "status IN :among": wanted.among,
        ACTIVE: wanted.is_only_active,
        UNTOLD: wanted.undelivered,
        newest.IN_SESSION: key,
        "created_at >= :since": wanted.since,
    }
    params = {"runtime": wanted.runtime, "status": wanted.status, "since": wanted.since, **wanted.scope.params}
    params |= {"key": key, "among": list(wanted.among)}
    return " AND ".join(condition for condition, used in conditions.items() if used), params


async def _parts(tx: Tx, wanted: Filter, by: Time) -> Sequence[str]:
    """Split a list into parts that each have an index in its order, so that few rows are read in vain."""
    if wanted.is_only_active or wanted.undelivered:  # These are few, and have indexes of their own.
        return ("TRUE",)
    otherwise = newest.IN_SESSION_BY[by] if wanted.session else ("TRUE",)
    if not (wanted.runtime or wanted.status or wanted.among):
        return otherwise
    ended = [group for group in await groups(tx) if not Status(group[0]).is_active]
    admitted = [group for group in ended if wanted.admits(*group[:2])]
    others = await _ended_on_board(tx, wanted.session) if wanted.session else Counts.of(ended).total
    if Counts.of(admitted).total >= others and admitted:
        return otherwise
    kinds = [
        f"status = '{Status(status)}' AND runtime = '{Runtime(runtime)}' AND {_IS_OVER}"
        for status, runtime, _ in admitted
    ]
    return [*kinds, ACTIVE] if by == "created_at" and any(status.is_active for status in wanted.statuses) else kinds


async def _ended_on_board(tx: Tx, session: str) -> int:
    spans = "SELECT sum(tasks) FROM board_counts WHERE board_key = :key"
    return int(await tx.value(spans, key=tx.people.stored_key(session)) or 0)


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
    if after:
        condition += f" AND ({by}, seq) < (:after_at, :after_seq)"
        params |= {"after_at": after[0], "after_seq": after[1]}
    parts = await _parts(tx, wanted, by)
    if words := search.words_of(wanted.text):
        return await newest.at(tx, await search.Search(words, condition, params, by, limit).places(tx, parts))
    return await newest.at(tx, await newest.places(tx, parts, condition, by, limit, **params))


async def active_first(tx: Tx, wanted: Filter, limit: int) -> list[Task]:
    """Return the running tasks, then the queued, and then those that ended last."""
    if wanted.status:
        return await (page if wanted.status.is_active else last_ended)(tx, wanted, limit)
    active = await page(tx, replace(wanted, status=Status.RUNNING), limit)
    active += await page(tx, replace(wanted, status=Status.QUEUED), limit - len(active))
    return active + await last_ended(tx, wanted, limit - len(active))


async def count(tx: Tx, wanted: Filter) -> int:
    """Count a list. Unless `is_count_kept`, it stops at `MOST_COUNTED`."""
    if not is_count_kept(wanted):
        condition, params = _where(tx, wanted)
        parts = await _parts(tx, wanted, "created_at")
        return len(await newest.places(tx, parts, condition, "created_at", MOST_COUNTED, **params))
    if not wanted.session:
        return sum(number for status, runtime, number in await groups(tx) if wanted.admits(status, runtime))
    # What the board's counts leave out: its active tasks, and the session's tasks on other boards.
    others = (
        f"board_key = :key AND {ACTIVE}",
        newest.IN_THREAD,
        "nullif(requester_session_key, owner_key) = :key AND board_key <> :key",
    )
    counting = " + ".join(f"(SELECT count(*) FROM task_runs WHERE {part})" for part in others)
    uncounted = await tx.value(f"SELECT {counting}", key=tx.people.stored_key(wanted.session))
    return int(uncounted) + await _ended_on_board(tx, wanted.session)


def is_count_kept(wanted: Filter) -> bool:
    """True if the ledger keeps a count of this list: that of a status and a runtime, or that of a whole session."""
    return Filter() in (replace(wanted, status=None, among=(), runtime=None), replace(wanted, session=None))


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
