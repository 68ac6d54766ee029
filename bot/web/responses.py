"""The shapes of the API's answers, for its OpenAPI description."""

from typing import Any

from pydantic import ConfigDict

from bot.operations.task_reports import Body, OriginBody
from ledger.flows.records import FlowStatus, SyncMode
from ledger.tasks.records import DeliveryStatus, NotifyPolicy, Runtime, Status


class Task(Body):
    """Times are epoch milliseconds. A field with no value is left out."""

    task_id: str
    runtime: Runtime
    status: Status
    delivery_status: DeliveryStatus
    notify_policy: NotifyPolicy
    task: str
    agent_id: str
    requester_session_key: str
    owner_key: str
    created_at: int
    label: str | None = None
    requested_by: str | None = None
    requester_origin: OriginBody | None = None
    source_id: str | None = None
    run_id: str | None = None
    child_session_key: str | None = None
    parent_task_id: str | None = None
    parent_flow_id: str | None = None
    continued_as: str | None = None
    retried_as: str | None = None
    started_at: int | None = None
    ended_at: int | None = None
    last_event_at: int | None = None
    cleanup_after: int | None = None
    progress_summary: str | None = None
    percent: int | None = None
    terminal_summary: str | None = None
    error: str | None = None
    host: str | None = None
    pid: int | None = None


class TimelineEvent(Body):
    at: int
    kind: str
    detail: str | None = None
    repeats: int | None = None


class File(Body):
    name: str
    size: int


class StoredFile(File):
    task_id: str


class TaskInFull(Task):
    timeline: list[TimelineEvent]
    files: list[File]


class TaskPage(Body):
    count: int
    runtime: Runtime | None
    status: Status | None
    tasks: list[Task]
    next_cursor: str | None = None


class Flow(Body):
    flow_id: str
    sync_mode: SyncMode
    status: FlowStatus
    notify_policy: NotifyPolicy
    revision: int
    goal: str
    owner_key: str
    created_at: int
    updated_at: int
    tasks: list[Task]
    task_summary: dict[str, Any]
    approvals: list[dict[str, Any]]
    requested_by: str | None = None
    requester_origin: OriginBody | None = None
    controller_id: str | None = None
    current_step: str | None = None
    blocked_task_id: str | None = None
    blocked_summary: str | None = None
    summary: str | None = None
    error: str | None = None
    state_json: Any = None
    wait_json: Any = None
    signals: list[dict[str, Any]] | None = None
    cancel_requested_at: int | None = None
    ended_at: int | None = None


class FlowPage(Body):
    count: int
    status: FlowStatus | None
    flows: list[Flow]
    next_cursor: str | None = None


class Error(Body):
    model_config = ConfigDict(extra="allow")

    error: str
    candidates: list[str] | None = None


_ERRORS: dict[int | str, str] = {
    400: "The request makes no sense.",
    401: "No valid token.",
    403: "Beyond what the token may do.",
    404: "Nothing of that name is within the token's reach.",
    408: "The body stopped arriving. Repeat the call.",
    409: "The lookup matches several tasks, or the request does not fit the present state.",
    413: "Past a limit.",
    429: "Past the token's rate. Repeat the call after `Retry-After` seconds.",
    503: "The ledger cannot be used right now. Repeat the call.",
    "4XX": "Any other refusal.",
}
ERRORS: dict[int | str, dict[str, Any]] = {
    status: {"model": Error, "description": meaning} for status, meaning in _ERRORS.items()
}


def answering(model: type[Body], status: int = 200) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": model}}
