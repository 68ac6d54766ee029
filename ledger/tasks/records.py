"""The record of one piece of detached work."""

import secrets
import time
from collections.abc import Callable, Iterable
from enum import StrEnum
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from ledger.addresses import Origin
from ledger.directory import UNCLAIMED, People
from ledger.errors import NotFound
from ledger.store.base import Row
from ledger.transaction import KeyedRead, Tx
from taskbell_client.text import one_line

# Spelled exactly as in the partial indexes, or SQLite will not use them.
ACTIVE = "status IN ('queued', 'running')"
UNDELIVERED = f"(delivery_status IN ('pending', 'session_queued') OR delivery_status = 'failed') AND NOT {ACTIVE}"
TIMES_DISAGREE = f"(started_at < created_at OR ended_at < started_at OR ({ACTIVE} AND ended_at IS NOT NULL))"
MAX_TASK_BYTES = 256 * 1024
TITLE_WIDTH = 80
# The two makers of tasks that are not reporter tokens.
OPERATOR = "operator"
SERVICE = "service"
MAIN = "main"  # The agent that converses, and that of any task which names none.
# The kinds of key that an operation may expect: see `transaction.expects`.
TASK_ID, NEW_TASK_ID, IDEMPOTENCY_KEY = "task id", "new task id", "idempotency key"
# No look-alikes, and no vowels that could spell a word.
_ID_LETTERS = "bcdfghjkmnpqrstvwxz"
_ID_CHARACTERS = _ID_LETTERS + "23456789"
_MOMENT_NS = 20_000_000


class Runtime(StrEnum):
    ACP = "acp"
    SUBAGENT = "subagent"
    CRON = "cron"
    CLI = "cli"


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    LOST = "lost"

    @property
    def is_active(self) -> bool:
        return self in {"queued", "running"}

    @property
    def is_failure(self) -> bool:
        return self in {"failed", "timed_out", "lost"}

    @property
    def spoken(self) -> str:
        return self.replace("_", " ")


class NotifyPolicy(StrEnum):
    DONE_ONLY = "done_only"
    STATE_CHANGES = "state_changes"
    SILENT = "silent"


class ResultRecipient(StrEnum):
    """Who gets the result of work that an agent started, before any chat does."""

    AGENT = "agent"
    PARENT = "parent"
    FILES = "files"  # As AGENT, but its files are sent to the chat even though the task is silent.


class DeliveryStatus(StrEnum):
    PENDING = "pending"
    SESSION_QUEUED = "session_queued"
    DELIVERED = "delivered"
    FAILED = "failed"
    PARENT_MISSING = "parent_missing"
    NOT_APPLICABLE = "not_applicable"


class Task(NamedTuple):
    """One task.

    It is a tuple, because every operation makes several, and a frozen dataclass of this size is slow to make.
    """

    seq: int
    task_id: str
    runtime: Runtime
    status: Status
    delivery_status: DeliveryStatus
    notify_policy: NotifyPolicy
    task: str
    label: str | None
    agent_id: str
    requested_by: str
    created_by: str
    requester_session_key: str
    owner_key: str
    source_id: str | None
    run_id: str | None
    child_session_key: str | None
    parent_task_id: str | None
    parent_flow_id: str | None
    continued_as: str | None
    retried_as: str | None
    check_id: str | None
    tells: str | None
    idempotency_key: str | None
    created_at: int
    started_at: int | None
    ended_at: int | None
    last_event_at: int | None
    progress_at: int | None
    cleanup_after: int | None
    progress_summary: str | None
    percent: int | None
    percent_from_output: bool
    expected_end_at: int | None
    output_tail: str | None
    terminal_summary: str | None
    error: str | None
    last_report: str | None
    lease_holder: str | None
    lease_node: str | None
    pid: int | None
    lease_ms: int | None
    lease_expires_at: int | None
    timeout_ms: int | None
    deadline_at: int | None
    asked_in_chat: bool
    is_command: bool
    launched: bool
    imported: bool
    origin: Origin

    @property
    def ref(self) -> str:
        return self.task_id

    @property
    def noun(self) -> str:
        return "task"

    @property
    def is_live(self) -> bool:
        return self.status.is_active

    @property
    def link(self) -> dict[str, str]:
        """The column by which other tables refer to it."""
        return {"task_id": self.task_id}

    @property
    def can_be_retried(self) -> bool:
        """Whether it has ended without success, and is the service's own work, which alone can be started again."""
        is_ours = self.launched or (self.runtime is Runtime.CRON and self.created_by == SERVICE)
        return bool(is_ours) and not self.is_live and self.status is not Status.SUCCEEDED

    @property
    def is_agents_work(self) -> bool:
        """Whether an agent does it. Every task has an `agent_id`, which means something only for these."""
        return self.runtime in (Runtime.ACP, Runtime.SUBAGENT) or bool(self.launched and not self.is_command)

    @property
    def title(self) -> str:
        return one_line(self.label or self.task.strip().partition("\n")[0], TITLE_WIDTH) or "Untitled task"

    @property
    def last_active_at(self) -> int:
        return self.last_event_at or self.started_at or self.created_at

    def duration(self, now: int) -> int:
        return max(0, (self.ended_at or now) - (self.started_at or self.created_at))

    def to_json(self, people: People) -> dict[str, Any]:
        values = {name: value for name, value in zip(JSON_FIELDS, _json_values(self), strict=True) if value is not None}
        for name in _SESSION_KEYS:
            if name in values:
                values[name] = people.public_key(values[name])
        values["requestedBy"] = people.public_id(self.requested_by)
        values["requesterOrigin"] = self.origin.to_json()
        if self.requested_by == UNCLAIMED:
            del values["requestedBy"]
        if not values["requesterOrigin"]:
            del values["requesterOrigin"]
        return values


# A task's JSON, for every answer and for the API's description: each name, and the field that it shows.
JSON_FIELDS = {
    "taskId": "task_id",
    "runtime": "runtime",
    "sourceId": "source_id",
    "runId": "run_id",
    "agentId": "agent_id",
    "requestedBy": "requested_by",
    "requesterSessionKey": "requester_session_key",
    "ownerKey": "owner_key",
    "childSessionKey": "child_session_key",
    "parentTaskId": "parent_task_id",
    "parentFlowId": "parent_flow_id",
    "continuedAs": "continued_as",
    "retriedAs": "retried_as",
    "requesterOrigin": "origin",
    "label": "label",
    "task": "task",
    "status": "status",
    "deliveryStatus": "delivery_status",
    "notifyPolicy": "notify_policy",
    "createdAt": "created_at",
    "startedAt": "started_at",
    "endedAt": "ended_at",
    "lastEventAt": "last_event_at",
    "cleanupAfter": "cleanup_after",
    "progressSummary": "progress_summary",
    "percent": "percent",
    "terminalSummary": "terminal_summary",
    "error": "error",
    "host": "lease_node",
    "pid": "pid",
}
_SESSION_KEYS = ("requesterSessionKey", "ownerKey", "childSessionKey")
_json_values = itemgetter(*map(Task._fields.index, JSON_FIELDS.values()))
_COLUMNS = Task._fields[:-1]
_CHOICES = [
    (_COLUMNS.index(name), {choice.value: choice for choice in kind})
    for name, kind in Task.__annotations__.items()
    if kind in (Runtime, Status, DeliveryStatus, NotifyPolicy)
]
_POSITIONS = {name: position for position, name in enumerate(Task._fields)}
_DEFAULTS = [False if kind is bool else None for kind in Task.__annotations__.values()]
_SHOWN_TEXT = [
    _COLUMNS.index(name) for name in ("label", "task", "progress_summary", "output_tail", "terminal_summary", "error")
]


def origin_columns(origin: Origin) -> dict[str, str | None]:
    return {
        "origin_channel": origin.channel,
        "origin_to": origin.to,
        "origin_account_id": origin.account,
        "origin_thread_id": origin.thread,
    }


_ORIGIN_COLUMNS = tuple(origin_columns(Origin()))
_origin = lru_cache(maxsize=1024)(Origin)  # Most tasks come from a few places.


def origin_in(row: Row) -> Origin:
    return Origin(row["origin_channel"], row["origin_to"], row["origin_account_id"], row["origin_thread_id"])


@lru_cache
def _picker(columns: tuple[str, ...]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    """Make a function that picks a task's values from a row by position. By name, sqlite3 would search for each."""
    return itemgetter(*map(columns.index, (*_COLUMNS, *_ORIGIN_COLUMNS)))


def from_row(tx: Tx, row: Row) -> Task:
    return _from_values(tx, _picker(tuple(row.keys()))(tuple(row)))


def _from_values(tx: Tx, in_order: Iterable[Any]) -> Task:
    *values, channel, to, account, thread = in_order
    for position, choices in _CHOICES:
        values[position] = choices[values[position]]
    # Text is scrubbed before it is stored, but the process that stored it may have known fewer secrets.
    for position in _SHOWN_TEXT:
        if values[position]:
            values[position] = tx.scrub(values[position])
    values.append(_origin(channel, to, account, thread))
    return Task._make(values)


async def select(tx: Tx, condition: str, /, **params: Any) -> list[Task]:
    return [from_row(tx, row) for row in await tx.rows(f"SELECT * FROM task_runs WHERE {condition}", **params)]


BY_ID = KeyedRead("task_runs", "task_id", TASK_ID, _from_values, selected=", ".join(_COLUMNS + _ORIGIN_COLUMNS))
_ID_BY_KEY: KeyedRead[str] = KeyedRead(
    "task_runs",
    "idempotency_key",
    IDEMPOTENCY_KEY,
    lambda _, row: row["task_id"],
    selected="idempotency_key, task_id",
    condition="created_by = :among",
)


async def get(tx: Tx, task_id: str) -> Task:
    if task := await tx.fetch(BY_ID, task_id):
        return task
    raise NotFound(f"There is no task {task_id}.")


async def with_key(tx: Tx, created_by: str, idempotency_key: str) -> Task | None:
    task_id = await tx.fetch(_ID_BY_KEY, idempotency_key, among=created_by)
    task = await get(tx, task_id) if task_id else None
    return task if task and task.idempotency_key == idempotency_key else None  # A lost task gives its key up.


@lru_cache(maxsize=1)
def _shared_start(moment: int) -> bytes:
    """Draw the start of the ids of one moment. Their rows then share pages of the indexes, which shortens a commit."""
    return secrets.token_bytes(2)


def new_id(prefix: str = "") -> str:
    """Draw a random id. Ids of other things have a `prefix` that no task's can start with."""
    first, *rest = _shared_start(time.monotonic_ns() // _MOMENT_NS) + secrets.token_bytes(4)
    start = prefix or _ID_LETTERS[first % len(_ID_LETTERS)]
    return start + "".join(_ID_CHARACTERS[byte % len(_ID_CHARACTERS)] for byte in rest)


def expect_new() -> list[tuple[str, str]]:
    """The keys that an operation expects if it makes a task. The id is drawn now, to be checked with the batch's."""
    task_id = new_id()
    return [(NEW_TASK_ID, task_id), (TASK_ID, task_id)]


async def insert(tx: Tx, **values: Any) -> Task:
    """Make a task. Its row is written with the batch's others."""
    drawn = tx.batch.expected[NEW_TASK_ID]
    task_id = drawn.pop() if drawn else new_id()
    while await tx.fetch(BY_ID, task_id):
        task_id = new_id()
    reserved = tx.batch.cache("task_runs", "serials")
    if not reserved.get("seq"):
        reserved["seq"] = list(reversed(await tx.batch.next_serials("task_runs", "seq", 1 + len(drawn))))
    values["seq"], values["task_id"] = reserved["seq"].pop(), task_id
    origin = _origin(*map(values.get, _ORIGIN_COLUMNS))
    task = _with([*_DEFAULTS[:-1], origin], values)
    if task.idempotency_key is not None:
        tx.remember(_ID_BY_KEY, task.idempotency_key, task_id, among=task.created_by)
    tx.remember(BY_ID, task_id, task)
    tx.batch.put("task_runs", ("seq", task.seq), values, is_new=True)
    return task


async def update(tx: Tx, task: Task, **values: Any) -> Task:
    """Change a task's columns, other than its origin, and return it as it then stands."""
    task = _with(list(await get(tx, task.task_id)), values)
    tx.remember(BY_ID, task.task_id, task)
    tx.batch.put("task_runs", ("seq", task.seq), values, is_new=False)
    return task


def _with(fields: list[Any], columns: dict[str, Any]) -> Task:
    for name, value in columns.items():
        if name in _POSITIONS:
            fields[_POSITIONS[name]] = value
    return Task._make(fields)
