"""The record of a flow."""

import json
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import lru_cache
from typing import Any

from ledger.addresses import Origin
from ledger.directory import UNCLAIMED, People
from ledger.errors import NotFound
from ledger.flows.plan import Plan
from ledger.store.base import Row
from ledger.tasks import records as tasks
from ledger.tasks.lookup import EVERYTHING, Scope
from ledger.tasks.records import TITLE_WIDTH, NotifyPolicy
from ledger.transaction import Tx
from taskbell_client.text import one_line

# Spelled exactly as in the partial index, or SQLite will not use it.
LIVE = "status IN ('queued', 'running', 'waiting', 'blocked')"
HAS_ACTIVE_TASK = (
    f"EXISTS (SELECT 1 FROM task_runs WHERE parent_flow_id = flow_runs.flow_id AND task_runs.{tasks.ACTIVE})"
)
TIMES_DISAGREE = (
    f"(updated_at < created_at OR ended_at < created_at OR ended_at < updated_at OR ({LIVE} AND ended_at IS NOT NULL))"
)
ID_PREFIX = "fl"
STEP_CONTROLLER = "taskbell/steps"
JSON_COLUMNS = ("state_json", "wait_json", "plan_json", "signals_json")


class FlowStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    BLOCKED = "blocked"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    LOST = "lost"

    @property
    def is_live(self) -> bool:
        return self in (FlowStatus.QUEUED, FlowStatus.RUNNING, FlowStatus.WAITING, FlowStatus.BLOCKED)


class SyncMode(StrEnum):
    MANAGED = "managed"
    TASK_MIRRORED = "task_mirrored"


@dataclass(frozen=True)
class Flow:
    """A flow. Its JSON stays text until it is asked for, so one with damaged JSON can still be listed and cancelled."""

    seq: int
    flow_id: str
    sync_mode: SyncMode
    status: FlowStatus
    notify_policy: NotifyPolicy
    goal: str
    requested_by: str
    created_by: str
    requester_session_key: str
    owner_key: str
    origin: Origin
    controller_id: str | None
    revision: int
    current_step: str | None
    blocked_task_id: str | None
    blocked_summary: str | None
    summary: str | None
    error: str | None
    state_json: str | None
    wait_json: str | None
    plan_json: str | None
    signals_json: str | None
    source_task_id: str | None  # The cron run that this flow is the work of.
    pool: str | None
    wake_at: int | None
    cancel_requested_at: int | None
    created_at: int
    updated_at: int
    ended_at: int | None
    asked_in_chat: bool
    imported: bool

    @property
    def ref(self) -> str:
        return self.flow_id

    @property
    def noun(self) -> str:
        return "flow"

    @property
    def is_live(self) -> bool:
        return self.status.is_live

    @property
    def link(self) -> dict[str, str]:
        return {"flow_id": self.flow_id}

    @property
    def title(self) -> str:
        return one_line(self.goal.strip().partition("\n")[0], TITLE_WIDTH) or "Untitled flow"

    @property
    def runs_steps(self) -> bool:
        return self.plan_json is not None

    @property
    def can_be_retried(self) -> bool:
        return self.runs_steps and self.status in (FlowStatus.FAILED, FlowStatus.BLOCKED, FlowStatus.LOST)

    @property
    def is_readable(self) -> bool:
        others = (getattr(self, column) for column in JSON_COLUMNS if column != "plan_json")
        return _is_plan_json(self.plan_json) and all(map(is_json, others))

    @property
    def plan(self) -> Plan | None:
        """The stored step file. None if an outside controller drives the flow, or if its JSON is damaged."""
        return Plan.from_json(self.plan_json) if self.plan_json and self.is_readable else None

    @property
    def state(self) -> Any:
        return _parsed(self.state_json)

    @property
    def wait(self) -> dict[str, Any]:
        return wait if isinstance(wait := _parsed(self.wait_json), dict) else {}

    @property
    def signals(self) -> list[dict[str, Any]]:
        return _parsed(self.signals_json) or []

    def duration(self, now: int) -> int:
        return max(0, (self.ended_at or now) - self.created_at)

    def to_json(self, people: People) -> dict[str, Any]:
        values = {
            "flowId": self.flow_id,
            "syncMode": self.sync_mode,
            "ownerKey": people.public_key(self.owner_key),
            "requestedBy": None if self.requested_by == UNCLAIMED else people.public_id(self.requested_by),
            "requesterOrigin": self.origin.to_json() or None,
            "controllerId": self.controller_id,
            "revision": self.revision,
            "status": self.status,
            "notifyPolicy": self.notify_policy,
            "goal": self.goal,
            "currentStep": self.current_step,
            "blockedTaskId": self.blocked_task_id,
            "blockedSummary": self.blocked_summary,
            "summary": self.summary,
            "error": self.error,
            "stateJson": self.state,
            "waitJson": _parsed(self.wait_json),
            "signals": self.signals or None,
            "cancelRequestedAt": self.cancel_requested_at,
            "createdAt": self.created_at,
            "updatedAt": self.updated_at,
            "endedAt": self.ended_at,
        }
        return {name: value for name, value in values.items() if value is not None}


_COLUMNS = tuple(field.name for field in fields(Flow) if field.name != "origin")
_SHOWN_TEXT = ("goal", "current_step", "blocked_summary", "summary", "error")


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def is_json(text: str | None) -> bool:
    try:
        json.loads(text or "null", parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        return False
    return True


_is_plan_json = lru_cache(maxsize=8)(is_json)  # Each move of a flow asks, and a plan can be long.


def _parsed(text: str | None) -> Any:
    return json.loads(text) if text and is_json(text) else None


def from_row(tx: Tx, row: Row) -> Flow:
    values = {name: row[name] for name in _COLUMNS}
    values |= {name: tx.scrub(values[name]) for name in _SHOWN_TEXT if values[name]}
    values |= {
        "sync_mode": SyncMode(row["sync_mode"]),
        "status": FlowStatus(row["status"]),
        "notify_policy": NotifyPolicy(row["notify_policy"]),
    }
    return Flow(origin=tasks.origin_in(row), **values)


async def select(tx: Tx, condition: str, /, **params: Any) -> list[Flow]:
    return [from_row(tx, row) for row in await tx.rows(f"SELECT * FROM flow_runs WHERE {condition}", **params)]


async def plan_of_step(tx: Tx, task_id: str) -> Plan | None:
    """Return the step file that a task is a step of, if any."""
    flow_id = (await tasks.get(tx, task_id)).parent_flow_id
    return (await get(tx, flow_id)).plan if flow_id else None


async def get(tx: Tx, flow_id: str) -> Flow:
    for flow in await select(tx, "flow_id = :flow_id", flow_id=flow_id):
        return flow
    raise NotFound(f"There is no flow {flow_id}.")


async def insert(tx: Tx, **values: Any) -> Flow:
    while True:
        values = {"revision": 0, "created_at": tx.now, "updated_at": tx.now, **values}
        if row := await tx.insert_new("flow_runs", flow_id=tasks.new_id(ID_PREFIX), **values):
            return from_row(tx, row)


async def update(tx: Tx, flow: Flow, **values: Any) -> Flow:
    """Write a flow's columns, and raise its revision."""
    values = {"revision": flow.revision + 1, "updated_at": tx.now, **values}
    row = await tx.update("flow_runs", {"seq": flow.seq, "revision": flow.revision}, **values)
    assert row is not None, "the flow was written since it was read"
    return from_row(tx, row)


async def wake(tx: Tx, flow_id: str, at: int | None) -> None:
    """Set when the service next looks at a flow. That changes nothing that a controller sees."""
    await tx.update("flow_runs", {"flow_id": flow_id}, wake_at=at)


async def tasks_of(tx: Tx, flow: Flow, scope: Scope = EVERYTHING) -> list[tasks.Task]:
    own = f"parent_flow_id = :id AND {scope.on_tasks} ORDER BY created_at, seq"
    return await tasks.select(tx, own, id=flow.flow_id, **scope.params)
