"""List and count checks, and find the one that someone means."""

from collections.abc import Sequence
from typing import NamedTuple

from ledger.checks import records
from ledger.checks.records import STATE_IN_SQL, Check, State
from ledger.directory import board_key
from ledger.tasks.lookup import EVERYTHING, Scope
from ledger.transaction import Tx
from taskbell_client.scrubbing import printable

_DUE_AT = "coalesce(expected_at, (SELECT next_run_at FROM cron_jobs WHERE job_id = checks.job_id))"
# Of those that are down, the ones that nobody has taken come first.
_TROUBLE = f"""CASE WHEN down_since IS NULL THEN CASE {STATE_IN_SQL} WHEN 'late' THEN 2 ELSE 3 END
    WHEN acknowledged_by IS NULL AND muted_until IS NULL THEN 0 ELSE 1 END"""
_ORDER = f"ORDER BY {_TROUBLE}, {_DUE_AT} NULLS LAST, slug, check_id"
_ALL = 2**31


class Counts(NamedTuple):
    by_state: dict[State, int]
    muted: int
    acknowledged: int

    @property
    def total(self) -> int:
        return sum(self.by_state.values())

    def to_json(self) -> dict[str, int]:
        return {"total": self.total, **self.by_state, "muted": self.muted, "acknowledged": self.acknowledged}  # type: ignore[dict-item]

    def __str__(self) -> str:
        return " · ".join(f"{count} {state}" for state, count in self.by_state.items() if count)


def of_chat(session_key: str, dm_of: str | None = None) -> Scope:
    """The checks of a chat, those that are down and have alerted it, and in a DM those of its person."""
    condition = """(requester_session_key IN :keys OR requested_by = :person OR check_id IN (
        SELECT check_id FROM check_alerts JOIN notices ON notices.id = notice_id
        WHERE is_open AND session_key IN :keys))"""
    return Scope(condition, {"keys": [session_key, board_key(session_key)], "person": dm_of})


async def page(
    tx: Tx, scope: Scope = EVERYTHING, state: State | None = None, limit: int | None = None, skip: int = 0
) -> list[Check]:
    """List checks, trouble first and then by their next run."""
    condition = scope.condition + (f" AND {STATE_IN_SQL} = '{state}'" if state else "")
    chosen = f"SELECT check_id FROM checks WHERE {condition} {_ORDER} LIMIT {limit or _ALL} OFFSET {skip}"
    return await records.select(tx, f"check_id IN ({chosen}) {_ORDER}", **scope.params)


async def counts(tx: Tx, scope: Scope = EVERYTHING) -> Counts:
    rows = await tx.rows(
        f"""SELECT {STATE_IN_SQL}, count(*), count(CASE WHEN muted_until > :now THEN 1 END), count(acknowledged_by)
            FROM checks WHERE {scope.condition} GROUP BY 1""",
        **scope.params,
    )
    by_state = dict.fromkeys(State, 0) | {State(row[0]): row[1] for row in rows}
    return Counts(by_state, sum(row[2] for row in rows), sum(row[3] for row in rows))


async def matching(tx: Tx, lookup: str, scope: Scope = EVERYTHING) -> Sequence[Check]:
    """Find the checks that have this name, or else this id. Different people's may share a name."""
    slug = records.slug_of(printable(lookup))
    by_name = await records.select(tx, f"slug = :slug AND {scope.condition} LIMIT 20", slug=slug, **scope.params)
    by_id = f"(check_id = :slug OR job_id = :slug) AND {scope.condition}"
    return by_name or await records.select(tx, by_id, slug=slug, **scope.params)


async def ids_in(tx: Tx, scope: Scope) -> set[str]:
    return set(await tx.column(f"SELECT check_id FROM checks WHERE {scope.condition}", **scope.params))


async def muted(tx: Tx, scope: Scope, limit: int) -> Sequence[Check]:
    return await records.select(tx, f"muted_until IS NOT NULL AND {scope.condition} LIMIT {limit}", **scope.params)


async def kept_tasks(tx: Tx, found: Sequence[Check]) -> set[str]:
    """Give the ids of these checks' runs whose tasks have not been pruned."""
    ids = [run.task_id for check in found for run in check.runs]
    return set(await tx.column("SELECT task_id FROM task_runs WHERE task_id IN :ids", ids=ids))
