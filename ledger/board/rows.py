"""The rows of a session's board, a page at a time: what waits for a person, what is at work, and what has ended."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ledger import approvals
from ledger.approvals import Approval
from ledger.directory import board_key
from ledger.flows import lookup
from ledger.flows import records as flows
from ledger.flows.records import Flow, FlowStatus
from ledger.tasks import listing, newest, related, search
from ledger.tasks import records as tasks
from ledger.tasks.listing import Filter
from ledger.tasks.lookup import Scope
from ledger.tasks.records import ACTIVE, Status, Task
from ledger.timing import MINUTE
from ledger.transaction import Tx

PAGE_SIZE = 5
_MAX_QUESTIONS = 100
_MAX_ENDED_FLOWS = 100
_MAX_SEARCHED_ACTIVE = 5000
_ON_BOARD = "board_key = :board AND :key IN (board_key, owner_key)"
_FAILED = "status IN ('failed', 'timed_out', 'lost')"  # Spelled exactly as in the partial index.
# As in its partial index. A cron run or an agent's task stands for its own flow.
_UNSUCCESSFUL_FLOW = "status IN ('failed', 'cancelled', 'lost') AND sync_mode = 'managed' AND source_task_id IS NULL"
_LAST_ENDED = "ended_at DESC, seq DESC"
_NEWEST = "created_at DESC, seq DESC"
_COUNTED_SPAN = 10 * MINUTE  # The time that one row of `board_counts` covers.
_STILL_SHOWN = f"NOT {ACTIVE} AND (cleanup_after IS NULL OR cleanup_after > :now)"
# Tasks are counted one by one only in a span of which some may be too old to show.
_COUNT_RECENT = f"""SELECT sum(CASE WHEN ended_from >= :since AND first_cleanup > :now THEN tasks ELSE (
        SELECT count(*) FROM task_runs WHERE board_key = :board AND {_STILL_SHOWN}
        AND ended_at >= CASE WHEN ended_from > :since THEN ended_from ELSE :since END
        AND ended_at < ended_from + {_COUNTED_SPAN}) END)
    FROM board_counts WHERE board_key = :board AND ended_from > CAST(:since AS BIGINT) - {_COUNTED_SPAN}"""


@dataclass(frozen=True)
class Row:
    subject: Task | Flow | None  # None for a question that none of this board's work asks.
    question: Approval | None = None
    cron_run: Task | None = None  # The active run whose work this flow does. It has no row of its own.

    @property
    def needs_a_person(self) -> bool:
        return self.question is not None or (
            isinstance(self.subject, Flow) and self.subject.status is FlowStatus.BLOCKED
        )

    @property
    def has_failed(self) -> bool:
        return self.subject is not None and self.subject.status in ("failed", "timed_out", "lost")

    @property
    def texts(self) -> list[str | None]:
        """What a search looks in."""
        texts: list[str | None] = [self.question.title, self.question.prompt] if self.question else []
        if self.cron_run:
            texts += Row(self.cron_run).texts
        if isinstance(task := self.subject, Task):
            return [*texts, task.task_id, task.run_id, task.label, task.task, task.progress_summary]
        return [*texts, task.flow_id, task.goal] if task else texts


class Totals(NamedTuple):
    waiting: int  # For a person. They are not counted as active.
    active: int
    ended: int


@dataclass(frozen=True)
class Page:
    rows: list[Row]
    start: int  # How many rows come before it.
    has_older: bool
    totals: Totals | None = None  # A narrowed board is not counted, since that would read all of its history.

    @property
    def subjects(self) -> list[Task | Flow]:
        return list({row.subject.ref: row.subject for row in self.rows if row.subject}.values())

    @property
    def more(self) -> int:
        """How many rows follow it, if they were counted."""
        return max(0, sum(self.totals) - self.start - len(self.rows)) if self.totals and self.has_older else 0


async def recent(tx: Tx, session_key: str, start: int = 0) -> Page:
    """Return a page of the board, which keeps ended tasks for `timing.board_recent`."""
    return await _unnarrowed(tx, session_key, start, tx.timing.board_recent, failures_lead=False)


async def status(tx: Tx, session_key: str, start: int = 0) -> Page:
    """Return a page of what is going on or has just ended. With nothing going on, failures come first."""
    return await _unnarrowed(tx, session_key, start, tx.timing.status_recent, failures_lead=True)


async def failed(tx: Tx, session_key: str, start: int = 0) -> Page:
    """Return a page of all the failures that are still kept."""
    condition = f"{_ON_BOARD} AND {_FAILED} AND {_STILL_SHOWN}"
    ended = await _first(tx, condition, _LAST_ENDED, start, _keys(session_key))
    return _page(
        _last_ended_first(ended + [row for row in await _ended_flows(tx, session_key) if row.has_failed]), start
    )


async def matching(tx: Tx, session_key: str, start: int, words: str) -> Page:
    """Return a page of all that is still kept and has each of the words."""
    live = [row for row in await _live(tx, session_key, _MAX_SEARCHED_ACTIVE) if search.matches(words, *row.texts)]
    on_board = Scope(f"{_ended_in(session_key)} AND {_STILL_SHOWN}", _keys(session_key))
    ended = await listing.last_ended(tx, Filter(session=session_key, scope=on_board, text=words), start + PAGE_SIZE + 1)
    of_flows = [row for row in await _ended_flows(tx, session_key) if search.matches(words, *row.texts)]
    return _page(live + _last_ended_first([*map(Row, ended), *of_flows]), start)


async def _unnarrowed(tx: Tx, key: str, start: int, recent_for: int, *, failures_lead: bool) -> Page:
    params = _keys(key) | {"since": tx.now - recent_for}
    live = await _live(tx, key, start)
    is_recent = f"{_ended_in(key)} AND ended_at >= :since AND {_STILL_SHOWN}"
    order = f"{_FAILED} DESC, {_LAST_ENDED}" if failures_lead and not live else _LAST_ENDED
    of_flows = await _ended_flows(tx, key, params["since"])
    ended = _last_ended_first(await _first(tx, is_recent, order, start, params) + of_flows)
    if failures_lead and not live:
        ended.sort(key=lambda row: not row.has_failed)
    active_tasks = await tx.value(f"SELECT count(*) FROM task_runs WHERE {_ON_BOARD} AND {ACTIVE}", **params)
    counting = _COUNT_RECENT if key == board_key(key) else f"SELECT count(*) FROM task_runs WHERE {is_recent}"
    waiting = [row for row in live if row.needs_a_person]
    totals = Totals(
        len(waiting),
        active_tasks
        - len({row.subject.ref for row in waiting if isinstance(row.subject, Task)})
        - len({row.cron_run.task_id for row in live if row.cron_run})
        + sum(isinstance(row.subject, Flow) and not row.needs_a_person for row in live),
        int(await tx.value(counting, **params) or 0) + len(of_flows),
    )
    return _page(live + ended, start, totals)


async def _live(tx: Tx, key: str, start: int) -> list[Row]:
    """Return what has not ended, in the board's order, as far as the page at `start` needs it."""
    params = _keys(key)
    questions = await approvals.select(
        tx,
        f"""decision IS NULL AND (EXISTS (SELECT 1 FROM task_runs WHERE task_id = approvals.task_id AND {_ON_BOARD})
                OR EXISTS (SELECT 1 FROM flow_runs WHERE flow_id = approvals.flow_id AND {_ON_BOARD}))
            ORDER BY deadline_at LIMIT {_MAX_QUESTIONS}""",
        **params,
    )
    waiting = [
        Row(await (flows.get(tx, each.flow_id) if each.flow_id else tasks.get(tx, each.task_id or "")), each)
        for each in questions
    ]
    listed = {row.subject.ref for row in waiting if row.subject}
    own = {each.approval_id for each in questions}
    waiting += [
        Row(None, each) for each in await approvals.open_at(tx, key, _MAX_QUESTIONS) if each.approval_id not in own
    ]
    idle = [Row(flow) for flow in await lookup.idle_on_board(tx, key) if flow.ref not in listed]
    waiting, idle = await _with_cron_runs(tx, waiting), await _with_cron_runs(tx, idle)
    listed |= {row.cron_run.ref for row in (*waiting, *idle) if row.cron_run}
    at_work: list[Row] = []
    for state in (Status.RUNNING, Status.QUEUED):  # Spelled so that the board's own index is the one to read.
        condition = f"{_ON_BOARD} AND {ACTIVE} AND status || '' = '{state}'"
        at_work += await _first(tx, condition, _NEWEST, start + len(listed), params)
    others = [row for row in (*at_work, *idle) if row.subject and row.subject.ref not in listed]
    return waiting + sorted(others, key=lambda row: not row.needs_a_person)


async def _with_cron_runs(tx: Tx, rows: list[Row]) -> list[Row]:
    ids = [row.subject.source_task_id if isinstance(row.subject, Flow) else None for row in rows]
    runs = {run.task_id: run for run in await related.with_ids(tx, ids) if run.is_live} if any(ids) else {}
    return [replace(row, cron_run=runs.get(run_id or "")) for row, run_id in zip(rows, ids, strict=True)]


async def _ended_flows(tx: Tx, key: str, since: int = 0) -> list[Row]:
    """Return the latest flows that ended badly with no task to show for it, such as one that was rejected."""
    found = await flows.select(
        tx,
        f"""flow_id IN (SELECT flow_id FROM flow_runs WHERE {_ON_BOARD} AND {_UNSUCCESSFUL_FLOW} AND ended_at >= :since
                ORDER BY ended_at DESC LIMIT {_MAX_ENDED_FLOWS})
            AND NOT EXISTS (SELECT 1 FROM task_runs WHERE parent_flow_id = flow_runs.flow_id
                AND task_runs.status || '' IN ('failed', 'timed_out', 'lost', flow_runs.status))""",
        since=since,
        **_keys(key),
    )
    return list(map(Row, found))


def _last_ended_first(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: -((row.subject and row.subject.ended_at) or 0))


async def _first(tx: Tx, condition: str, order: str, start: int, params: dict[str, Any]) -> list[Row]:
    """Return enough tasks to fill the page at `start`, and one more to tell whether another page follows."""
    query = f"{condition} ORDER BY {order} LIMIT :limit"
    return list(map(Row, await tasks.select(tx, query, limit=start + PAGE_SIZE + 1, **params)))


def _page(rows: list[Row], start: int, totals: Totals | None = None) -> Page:
    """Cut a page. If the board has shrunk since its button was made, that is its last page."""
    if start >= len(rows):
        start = max(0, len(rows) - 1) // PAGE_SIZE * PAGE_SIZE
    return Page(rows[start : start + PAGE_SIZE], start, len(rows) > start + PAGE_SIZE, totals)


def _keys(session_key: str) -> dict[str, Any]:
    return {"key": session_key, "board": board_key(session_key)}


def _ended_in(session_key: str) -> str:
    return _ON_BOARD if session_key == board_key(session_key) else newest.IN_THREAD
