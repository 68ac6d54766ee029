"""The run of each step that a flow has reached. The flow itself, at the empty path, and each item have one too."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from typing import Any

from ledger.store.base import Row
from ledger.transaction import Tx

ROOT = ""
ACTIVE = "status IN ('running', 'waiting')"  # Spelled exactly as in the partial index.


class RunStatus(StrEnum):
    PENDING = "pending"  # An item that has not begun, or a run that a retry will take up again.
    RUNNING = "running"
    WAITING = "waiting"
    SUCCEEDED = "succeeded"
    SKIPPED = "skipped"
    FAILED = "failed"
    BLOCKED = "blocked"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Run:
    flow_id: str
    path: str
    parent: str | None
    position: int
    status: RunStatus = RunStatus.PENDING
    task_id: str | None = None
    approval_id: str | None = None
    attempt: int = 1
    started_at: int | None = None
    ended_at: int | None = None
    deadline_at: int | None = None  # The end of its wait, or of its time.
    not_before: int | None = None  # The end of a pause.
    cause: str | None = None  # The path of the run whose failure it ended with. That one has the `error`.
    error: str | None = None
    halted: str | None = None  # Why it may start nothing more but clean-up.
    caught: bool = False  # It failed, and its `on_error` lets the flow go on.
    cleans_up: bool = False  # It ran only because of `always`.
    unapproved: bool = False  # It failed before an approval in it was given.
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def is_active(self) -> bool:
        return self.status in (RunStatus.RUNNING, RunStatus.WAITING)

    @property
    def is_over(self) -> bool:
        return not self.is_active and self.status is not RunStatus.PENDING

    @property
    def has_passed(self) -> bool:
        """Whether it is over, and holds nothing up."""
        return self.caught or self.status in (RunStatus.SUCCEEDED, RunStatus.SKIPPED)

    @property
    def is_item(self) -> bool:
        return self.path.endswith("]")


_COLUMNS = tuple(each.name for each in fields(Run))
_FLAGS = ("caught", "cleans_up", "unapproved")


def _from_row(row: Row) -> Run:
    values = dict(zip(_COLUMNS, row, strict=True))
    values |= {name: bool(values[name]) for name in _FLAGS}
    values |= {"status": RunStatus(values["status"]), "details": json.loads(values["details"])}
    return Run(**values)


def _columns(values: dict[str, Any]) -> dict[str, Any]:
    return values | {"details": json.dumps(values["details"])} if "details" in values else values


async def select(tx: Tx, flow_id: str, condition: str, /, **params: Any) -> list[Run]:
    sql = f"SELECT {', '.join(_COLUMNS)} FROM flow_steps WHERE flow_id = :flow_id AND {condition}"
    return list(map(_from_row, await tx.rows(sql, flow_id=flow_id, **params)))


async def find(tx: Tx, flow_id: str, path: str) -> Run | None:
    return next(iter(await select(tx, flow_id, "path = :path", path=path)), None)


async def get(tx: Tx, flow_id: str, path: str) -> Run:
    run = await find(tx, flow_id, path)
    assert run is not None, f"flow {flow_id} has no run at {path!r}"
    return run


async def children(tx: Tx, run: Run) -> list[Run]:
    found = await select(tx, run.flow_id, "parent = :parent", parent=run.path)
    return sorted(found, key=lambda child: child.position)


async def first_children(tx: Tx, run: Run, status: RunStatus, limit: int) -> list[Run]:
    condition = f"parent = :parent AND status = :status ORDER BY position LIMIT {limit}"
    return await select(tx, run.flow_id, condition, parent=run.path, status=status)


async def count_children(tx: Tx, run: Run) -> dict[RunStatus, int]:
    sql = "SELECT status, count(*) FROM flow_steps WHERE flow_id = :id AND parent = :parent GROUP BY status"
    return {RunStatus(row[0]): row[1] for row in await tx.rows(sql, id=run.flow_id, parent=run.path)}


async def active(tx: Tx, flow_id: str, condition: str = "TRUE") -> list[Run]:
    found = await select(tx, flow_id, f"{ACTIVE} AND {condition}")
    return sorted(found, key=lambda run: (run.started_at or 0, run.position, run.path))


async def failures(tx: Tx, flow_id: str) -> list[Run]:
    """Return the runs that went wrong themselves, and not through one inside them, oldest first."""
    found = await select(tx, flow_id, "error IS NOT NULL")
    return sorted(found, key=lambda run: (run.ended_at or 0, run.position, run.path))


async def failed_paths(tx: Tx, flow_id: str) -> list[str]:
    return await tx.column("SELECT path FROM flow_steps WHERE flow_id = :id AND error IS NOT NULL", id=flow_id)


async def add(tx: Tx, run: Run, value: str | None = None) -> Run:
    await tx.add("flow_steps", **_columns({name: getattr(run, name) for name in _COLUMNS}), value=value)
    return run


async def update(tx: Tx, run: Run, **values: Any) -> Run:
    if changes := {name: value for name, value in values.items() if getattr(run, name) != value}:
        columns = ", ".join(f"{name} = :{name}" for name in changes)
        sql = f"UPDATE flow_steps SET {columns} WHERE flow_id = :flow_id AND path = :path"
        await tx.run(sql, flow_id=run.flow_id, path=run.path, **_columns(changes))
    return replace(run, **values)


async def add_secrets(tx: Tx, flow_id: str, secrets: Iterable[str]) -> None:
    """Have a flow mask values that its plan does not know, since a person gave them or a step printed them."""
    if root := await find(tx, flow_id, ROOT):
        await update(tx, root, details=root.details | {"secrets": sorted({*root.details.get("secrets", ()), *secrets})})


async def value_of(tx: Tx, run: Run) -> str | None:
    """Return the JSON that is kept with a run: its item, its answer, or a block's result. It can be long."""
    sql = "SELECT value FROM flow_steps WHERE flow_id = :id AND path = :path"
    value: str | None = await tx.value(sql, id=run.flow_id, path=run.path)
    return value


async def keep_value(tx: Tx, run: Run, value: str | None) -> None:
    sql = "UPDATE flow_steps SET value = :value WHERE flow_id = :id AND path = :path"
    await tx.run(sql, id=run.flow_id, path=run.path, value=value)


async def remove(tx: Tx, run: Run) -> None:
    for child in await children(tx, run):
        await remove(tx, child)
    await tx.run("DELETE FROM flow_steps WHERE flow_id = :id AND path = :path", id=run.flow_id, path=run.path)


async def close_all(tx: Tx, flow_id: str, status: RunStatus) -> None:
    """End the runs of a flow that was stopped from outside."""
    sql = f"UPDATE flow_steps SET status = :status, ended_at = :now WHERE flow_id = :id AND {ACTIVE}"
    await tx.run(sql, id=flow_id, status=status)
