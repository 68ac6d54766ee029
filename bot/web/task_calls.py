"""The POST calls about tasks, alone or many in a batch.

They are nearly all of a fleet's traffic, so the guard hands them here without passing through FastAPI's routing.
"""

import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from bot.operations import task_reports
from bot.operations.calls import Body, Caller, Name, http_status
from bot.validation import describe
from bot.web.throttle import Throttle
from ledger.database import Ledger, Write
from ledger.errors import Ambiguous, Invalid, LedgerError, NotFound, TooLarge, TooMany, Unavailable

BATCH_PATH = "/v1/batch"
MAX_BATCH_CALLS = 500
MAX_LOOKUP = 255

Model = TypeVar("Model", bound=BaseModel)
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Action:
    """What can be said about a task that exists: `POST /v1/tasks/{lookup}/ACTION`."""

    name: str
    operation: Callable[..., Awaitable[Any]]
    body: type[Body] | None = None
    description: str = ""


ACTIONS = {
    "start": Action("start_task", task_reports.start, task_reports.Start),
    "progress": Action(
        "report_progress",
        task_reports.advance,
        task_reports.Advance,
        "An empty body renews the lease. If the answer's status is `cancelled` or `timed_out`, stop the work.",
    ),
    "finish": Action(
        "finish_task",
        task_reports.finish,
        task_reports.Finish,
        "The first terminal status stands. A later result goes into the timeline.",
    ),
    "cancel": Action("cancel_task", task_reports.cancel),
}
_PATH = re.compile(f"/v1/tasks(?:/([^/]+)/({'|'.join(ACTIONS)}))?")
_KEY = TypeAdapter[str](Name)


class Call(Body):
    path: str = Field(
        description="`/v1/tasks`, or `/v1/tasks/{lookup}/` and `start`, `progress`, `finish` or `cancel`."
    )
    body: dict[str, Any] | None = None
    idempotency_key: Name | None = None


class Calls(Body):
    calls: list[Call] = Field(max_length=MAX_BATCH_CALLS)


class _UncheckedCalls(Body):
    """A batch before its calls are validated. Each is validated alone, so that a bad one spoils no other."""

    calls: list[Any]


class Target(NamedTuple):
    """The task and the action that a call's path names. Both are None for the call that creates a task."""

    lookup: str | None
    action: str | None


class Answer(NamedTuple):
    status: int
    body: dict[str, Any]
    retry_after: int | None = None

    def to_json(self) -> dict[str, Any]:
        result = {"status": self.status, "body": self.body}
        return result | {"retryAfter": self.retry_after} if self.retry_after else result


def target_of(path: str) -> Target | None:
    found = _PATH.fullmatch(path)
    return Target(found[1], found[2]) if found else None


def refused(error: LedgerError) -> Answer:
    more = {"candidates": error.candidates} if isinstance(error, Ambiguous) else {}
    retry_after = error.retry_after if isinstance(error, TooMany) else None
    return Answer(http_status(error), {"error": str(error), **more}, retry_after)


async def answer_one(ledger: Ledger, caller: Caller, target: Target, body: dict[str, Any], key: str | None) -> Answer:
    try:
        key = None if key is None or target.action else _KEY.validate_python(key)
    except ValidationError as error:
        raise Invalid(f"idempotency-key: {describe(error.errors())}") from None
    operation, arguments = _write_for(caller, target, body, key)
    # A runner asks each second whether it should stop, which need not cost a commit.
    is_poll = target.action == "progress" and body.keys() <= {"ageMs"}
    if is_poll and target.lookup and (task := await ledger.peek(task_reports.with_fresh_lease, caller, target.lookup)):
        return _answer(ledger, target, task)
    return _answer(ledger, target, await ledger.write(operation, *arguments))


async def answer_batch(ledger: Ledger, throttle: Throttle, caller: Caller, body: dict[str, Any]) -> Answer:
    """Make the calls in order, in one commit."""
    calls = _checked(_UncheckedCalls, body).calls
    if len(calls) > MAX_BATCH_CALLS:
        raise TooLarge(f"A batch is limited to {MAX_BATCH_CALLS} calls.")
    answers: dict[int, Answer] = {}
    accepted: dict[int, tuple[Target, Write]] = {}
    still_alive: list[str] = []
    past_rate: TooMany | None = None
    for number, unchecked in enumerate(calls):
        target = None
        try:
            call = _checked(Call, unchecked)
            if not (target := target_of(unquote(call.path))):
                raise NotFound("A batch takes only the POST calls about tasks. /openapi.json lists them.")
            if past_rate:
                raise past_rate.with_traceback(None)  # Or else a later call could overtake one that was refused.
            if number:  # The request itself was counted as the first.
                throttle.count_call(caller, is_progress=target.action == "progress")
            accepted[number] = target, _write_for(caller, target, call.body or {}, call.idempotency_key)
        except LedgerError as error:
            answers[number] = refused(error)
            if isinstance(error, TooMany) and target:
                if target.lookup and target.action == "progress":
                    still_alive.append(target.lookup)
                else:
                    past_rate = error
    outcomes = await ledger.write_together([write for _, write in accepted.values()])
    _raise_if_unavailable(outcomes)
    for (number, (target, _)), outcome in zip(accepted.items(), outcomes, strict=True):
        answers[number] = _answer(ledger, target, outcome)
    await task_reports.keep_leases(ledger, caller, still_alive)
    return Answer(200, {"results": [answers[number].to_json() for number in range(len(calls))]})


def _raise_if_unavailable(outcomes: Sequence[Any]) -> None:
    if outcomes and all(isinstance(outcome, Unavailable) for outcome in outcomes):
        raise outcomes[0]


def _write_for(caller: Caller, target: Target, body: dict[str, Any], key: str | None) -> Write:
    if target.lookup is None or target.action is None:
        return task_reports.create, (caller, _checked(task_reports.Create, body), key)
    if len(target.lookup) > MAX_LOOKUP:
        raise Invalid(f"path.lookup: String should have at most {MAX_LOOKUP} characters.")
    action = ACTIONS[target.action]
    if action.body is None:
        return action.operation, (caller, target.lookup)
    return action.operation, (caller, target.lookup, _checked(action.body, body))


def _answer(ledger: Ledger, target: Target, outcome: Any) -> Answer:
    if isinstance(outcome, LedgerError):
        return refused(outcome)
    if isinstance(outcome, Exception):
        logger.error("A call in a batch failed.", exc_info=outcome)
        return Answer(500, {"error": "The call failed. The service's log says why."})
    task, is_new = (outcome, False) if target.action else outcome
    return Answer(201 if is_new else 200, task.to_json(ledger.rules().people))


def _checked(model: type[Model], value: Any) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise Invalid(describe(error.errors())) from None
