"""Find and list flows, within a caller's scope."""

from contextlib import suppress
from typing import Any

from ledger.directory import board_key
from ledger.errors import Ambiguous, NotFound
from ledger.flows import records
from ledger.flows.records import HAS_ACTIVE_TASK, LIVE, Flow, FlowStatus
from ledger.tasks import lookup as task_lookup
from ledger.tasks.listing import Counts
from ledger.tasks.lookup import EVERYTHING, NEWEST_FIRST, NOT_A_TOKENS, Scope
from ledger.tasks.records import Task
from ledger.transaction import Tx
from taskbell_client.scrubbing import printable
from taskbell_client.text import one_line

_CANDIDATES = 6
_OWNED = "board_key = :board AND :key IN (board_key, owner_key)"


async def find(tx: Tx, lookup: str, scope: Scope = EVERYTHING, *, to_change: bool = False) -> Flow:
    """Find a flow by id, its start, an approval's id or an owner's session key.

    A change never guesses among several.
    """
    lookup = printable(lookup).strip()
    key = tx.people.stored_key(lookup)
    params = {**scope.params, "typed": lookup, "lower": lookup.lower(), "after": lookup.lower() + "~", "key": key}

    async def matching(condition: str, limit: int) -> list[Flow]:
        return await records.select(
            tx, f"{condition} AND {scope.on_flows} {NEWEST_FIRST} LIMIT {limit}", board=board_key(key), **params
        )

    async def in_session(among: str) -> list[Flow]:
        owned = f"{_OWNED} AND {among}"
        return await matching(f"{owned} AND {LIVE}", _CANDIDATES if to_change else 1) or await matching(owned, 1)

    found = (
        await matching("flow_id IN (:typed, :lower)", 1)
        or await matching("flow_id = (SELECT flow_id FROM approvals WHERE approval_id = :lower)", 1)
        or (scope.own_first and await in_session(NOT_A_TOKENS))
        or await in_session("TRUE")
        or await matching("flow_id >= :lower AND flow_id < :after", _CANDIDATES if lookup else 0)
    )
    if not found:
        raise NotFound(f"There is no flow {one_line(tx.scrub(lookup), 80)}.")
    if len(found) > 1:
        listed = "; ".join(f"{flow.flow_id} ({one_line(flow.title, 30)}, {flow.status})" for flow in found)
        raise Ambiguous(
            f"{one_line(tx.scrub(lookup), 80)} matches several flows. Give one id: {listed}.",
            [flow.flow_id for flow in found],
        )
    return found[0]


async def find_task_or_flow(tx: Tx, lookup: str, scope: Scope = EVERYTHING, *, to_change: bool = False) -> Task | Flow:
    try:
        return await task_lookup.find(tx, lookup, scope, to_change=to_change)
    except NotFound:
        with suppress(NotFound):
            return await find(tx, lookup, scope, to_change=to_change)
        raise


async def page(
    tx: Tx, status: FlowStatus | None, limit: int, after: tuple[int, int] | None = None, scope: Scope = EVERYTHING
) -> list[Flow]:
    conditions = [scope.on_flows, *(["status = :status"] if status else [])]
    params: dict[str, Any] = {**scope.params, "status": status, "limit": limit}
    if after:
        conditions.append("(created_at, seq) < (:after_at, :after_seq)")
        params |= {"after_at": after[0], "after_seq": after[1]}
    return await records.select(tx, f"{' AND '.join(conditions)} {NEWEST_FIRST} LIMIT :limit", **params)


async def count(tx: Tx, status: FlowStatus | None) -> int:
    return int(
        await tx.value(f"SELECT count(*) FROM flow_runs {'WHERE status = :status' if status else ''}", status=status)
    )


async def task_counts(tx: Tx, flow: Flow) -> Counts:
    rows = await tx.rows(
        "SELECT status, runtime, count(*) FROM task_runs WHERE parent_flow_id = :id GROUP BY status, runtime",
        id=flow.flow_id,
    )
    return Counts.of((row[0], row[1], row[2]) for row in rows)


async def idle_on_board(tx: Tx, key: str) -> list[Flow]:
    """Return the session's live flows that have no active task on the board."""
    condition = f"{_OWNED} AND {LIVE} AND sync_mode = 'managed' AND NOT {HAS_ACTIVE_TASK} {NEWEST_FIRST} LIMIT 100"
    return await records.select(tx, condition, key=key, board=board_key(key))


async def with_key(tx: Tx, created_by: str, idempotency_key: str | None) -> Flow | None:
    """Return the flow that this caller already made with this key."""
    found = await records.select(tx, "created_by = :by AND idempotency_key = :key", by=created_by, key=idempotency_key)
    return next(iter(found), None)


async def queued(tx: Tx) -> list[Flow]:
    return await records.select(tx, f"{LIVE} AND status = 'queued'")


async def blocked_for_cron_job(tx: Tx, job_id: str) -> list[Flow]:
    of_this_job = "EXISTS (SELECT 1 FROM task_runs WHERE task_id = source_task_id AND source_id = :job)"
    return await records.select(tx, f"{LIVE} AND status = 'blocked' AND {of_this_job}", job=job_id)


async def step_flow_of(tx: Tx, task: Task) -> Flow | None:
    """Return the step file's flow that a task is a step of, or that does a cron run's work."""
    related = "flow_id = :flow OR (source_task_id = :task AND status <> 'cancelled')"
    found = await records.select(tx, related, flow=task.parent_flow_id, task=task.task_id)
    return next((flow for flow in found if flow.runs_steps), None)
