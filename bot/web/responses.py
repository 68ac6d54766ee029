"""The shapes of the API's answers, for its OpenAPI description."""

from typing import TYPE_CHECKING, Any, get_args

from pydantic import ConfigDict, Field, create_model
from pydantic.alias_generators import to_snake

from bot.operations.calls import Body, OriginBody
from ledger.flows.records import FlowStatus, SyncMode
from ledger.tasks import records
from ledger.tasks.records import NotifyPolicy, Runtime, Status


def _task_fields() -> dict[str, Any]:
    types = {name: records.Task.__annotations__[field] for name, field in records.JSON_FIELDS.items()}
    types |= {"requestedBy": str | None, "requesterOrigin": OriginBody | None}  # As `Task.to_json` shows them.
    return {to_snake(name): (kind, None if type(None) in get_args(kind) else ...) for name, kind in types.items()}


if TYPE_CHECKING:
    Task = Body
else:
    Task = create_model(
        "Task",
        __base__=Body,
        __doc__="Times are epoch milliseconds. A field with no value is left out.",
        **_task_fields(),
    )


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
    steps: list[dict[str, Any]]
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


class BatchResult(Body):
    status: int
    body: Task | Error
    retry_after: int | None = Field(None, description="With status 429, the seconds to wait before a repeat.")


class BatchResults(Body):
    results: list[BatchResult]


_ERRORS: dict[int | str, str] = {
    400: "The request is invalid, or has an unknown field.",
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
