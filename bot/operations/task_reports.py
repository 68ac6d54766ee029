"""What a reporter can say about its work. The HTTP API and `taskbell run` both call these operations."""

from collections.abc import Collection
from contextlib import suppress
from typing import IO, Annotated, Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from bot.operations import cancel as cancelling
from bot.operations.calls import Body, Caller, Dated, Name, Placed, Seconds, reported_task, requester_of
from ledger import errors, file_transfers
from ledger.agents import sessions as agent_sessions
from ledger.checks import enrolment
from ledger.database import Ledger
from ledger.errors import Conflict, Forbidden, Invalid, LedgerError
from ledger.flows import lookup as flow_lookup
from ledger.flows import runs as flow_runs
from ledger.flows import task_hooks
from ledger.flows.records import Flow, SyncMode
from ledger.people import quotas
from ledger.tasks import creation, files, leases, lookup, transitions
from ledger.tasks import records as tasks
from ledger.tasks.creation import Lease, NewTask
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import NotifyPolicy, Runtime, Status, Task
from ledger.tasks.transitions import Progress
from ledger.timing import SECOND
from ledger.transaction import Tx, expects
from taskbell_client.durations import LONGEST
from taskbell_client.text import clip, clip_start

_OUTPUT_WIDTH = 8000
_RENEW_AFTER = 10 * SECOND
_WIDTH_PAST_QUOTA = 1000

AgentId = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]


class Start(Dated):
    pid: int | None = Field(None, ge=1, lt=2**31, description="For a command: its result is then shown as output.")


class Create(Start, Placed):
    task: str = Field(description="What the work is, up to 256 KiB. Its first line is the title if there is no label.")
    label: str | None = None
    runtime: Runtime = Runtime.CLI
    run_id: Name | None = None
    agent_id: AgentId | None = Field(None, description="The agent that the task is counted for. `main` by default.")
    source_id: Name | None = Field(None, description="Ties the runs of recurring work together, in place of the label.")
    parent_flow_id: Name | None = None
    check: Name | None = Field(None, description="The check that this is a run of. It is added if there is none.")
    only_failures: bool = Field(False, description="Make it a silent run of the check of its label.")
    expect_every_seconds: float | None = Field(None, ge=0, le=LONGEST // SECOND, description="0 ends the schedule.")
    child_session_key: Name | None = None
    parent_task_id: Name | None = None
    notify_policy: NotifyPolicy | None = None
    lease_seconds: Seconds | None = Field(None, description="A promise to report progress at least this often.")
    timeout_seconds: Seconds | None = Field(None, description="24 hours by default, and none for work with a lease.")
    host: Name | None = Field(None, description="The machine that does the work.")
    ephemeral_host: bool = Field(False, description="The host gets a new name each run, as a CI runner does.")
    status: Status = Field(Status.QUEUED, description="For work that is already running, or has ended.")
    summary: str | None = Field(None, description="With a status that has ended.")
    error: str | None = Field(None, description="With a status that has ended.")
    duration_ms: int = Field(0, ge=0, le=LONGEST, description="With a status that has ended: how long the work took.")
    silent: bool = Field(False, description="With a status that has ended: tell nobody of it.")


class Advance(Dated):
    text: str | None = None
    percent: float | None = Field(None, ge=0, le=100)
    from_output: bool = Field(
        False, description="`percent` was read from output. Without one, the last such is cleared."
    )
    seconds_left: float | None = Field(
        None, ge=0, le=LONGEST // SECOND, description="With `fromOutput`, if it is known."
    )
    output: str | None = Field(None, description="The end of the log so far.")
    lease_seconds: Seconds | Literal[0] | None = Field(None, description="The lease from now on. 0 gives it up.")
    host: Name | None = Field(None, description="The machine that holds that lease.")


class Finish(Dated):
    status: Literal["succeeded", "failed", "timed_out", "cancelled", "lost"]
    summary: str | None = None
    error: str | None = None
    silent: bool = Field(False, description="Tell nobody of this end, whatever the task's policy.")
    # These come only from the service's own supervisors.
    attempt: SkipJsonSchema[int | None] = None
    printed_secrets: SkipJsonSchema[tuple[str, ...]] = ()


def _keys_of_new(caller: Caller, body: Create, key: str | None) -> list[tuple[str, str]]:
    return tasks.expect_new() + ([(tasks.IDEMPOTENCY_KEY, key)] if key else [])


def _keys_of_named(caller: Caller, name: str, body: Body | None = None) -> list[tuple[str, str]]:
    return [(tasks.TASK_ID, name)] if name.isalnum() else []


@expects(_keys_of_new)
async def create(tx: Tx, caller: Caller, body: Create, key: str | None) -> tuple[Task, bool]:
    """Return the task, and whether this call made it. A repeat still reports its `status`."""
    if body.status.is_active and (body.summary or body.error or body.duration_ms):
        raise Invalid("`summary`, `error` and `durationMs` need a `status` that has ended, such as `succeeded`.")
    if body.status is Status.QUEUED and body.pid:
        raise Invalid("`pid` needs a `status` that has started, such as `running`.")
    # With no age, work that took some time has just ended.
    began_at = tx.now - max(body.age_ms, body.duration_ms)
    earlier = await creation.with_key(tx, caller.creator, key)
    task = earlier or await creation.create(tx, await _new_task(tx, caller, body, key, began_at))
    if body.status is not Status.QUEUED:
        task = await transitions.start(tx, await creation.continuation(tx, task), began_at, body.pid)
    if not body.status.is_active:
        outcome = Outcome(body.status, body.summary, body.error)
        task = await _silenced(tx, task) if body.silent else task
        task = await _finish(tx, caller, task, outcome, began_at + body.duration_ms)
    return task, earlier is None


async def _new_task(tx: Tx, caller: Caller, body: Create, key: str | None, at: int) -> NewTask:
    requester = await requester_of(tx, caller, body, key)
    if caller.token and body.child_session_key and await agent_sessions.find(tx, body.child_session_key):
        raise Forbidden("A reporter token cannot put a task in the session of one of the service's agents.")
    lease = Lease(round(body.lease_seconds * SECOND), caller.creator, body.host) if body.lease_seconds else None
    new = NewTask(
        body.task,
        requester,
        label=body.label,
        runtime=body.runtime,
        notify_policy=body.notify_policy,
        parent=await reported_task(tx, caller, body.parent_task_id) if body.parent_task_id else None,
        flow=await _open_flow(tx, caller, body.parent_flow_id) if body.parent_flow_id else None,
        source_id=body.source_id,
        run_id=body.run_id,
        agent_id=body.agent_id or NewTask.agent_id,
        child_session_key=body.child_session_key,
        lease=lease,
        timeout=round(body.timeout_seconds * SECOND) if body.timeout_seconds else None,
        host=body.host,
        ephemeral_host=body.ephemeral_host,
        at=at,
    )
    expect_every = None if body.expect_every_seconds is None else round(body.expect_every_seconds * SECOND)
    if body.check:
        return await enrolment.by_name(tx, new, body.check, expect_every, caller.token)
    return await enrolment.by_label(
        tx, new, only_failures=body.only_failures, expect_every=expect_every, token=caller.token
    )


@expects(_keys_of_named)
async def start(tx: Tx, caller: Caller, name: str, body: Start) -> Task:
    return await transitions.start(tx, await reported_task(tx, caller, name), tx.now - body.age_ms, body.pid)


@expects(_keys_of_named)
async def advance(tx: Tx, caller: Caller, name: str, body: Advance) -> Task:
    task = await reported_task(tx, caller, name)
    is_back = task.status is Status.LOST and task.last_report is None and body.lease_seconds != 0
    has_room = await _has_room(tx, caller)
    if is_back and has_room and not (task.imported or task.launched):
        task = await creation.continue_lost(tx, task, await task_hooks.live_managed_flow(tx, task))
    if body.lease_seconds is not None:
        task = await leases.set_lease(tx, task, round(body.lease_seconds * SECOND), body.host)
    percent = None if body.percent is None else int(body.percent)
    width = _OUTPUT_WIDTH if has_room else _WIDTH_PAST_QUOTA
    output = clip_start(tx.scrub(body.output), width) if body.output else None
    time_left = None if body.seconds_left is None else round(body.seconds_left * SECOND)
    progress = Progress(body.text, percent, output, body.from_output, time_left)
    return await transitions.advance(tx, task, progress, tx.now - body.age_ms)


async def with_fresh_lease(tx: Tx, caller: Caller, name: str) -> Task | None:
    """Find the task if an empty progress report need not be written, because its lease was renewed a moment ago."""
    task = await reported_task(tx, caller, name)
    if task.status.is_active and task.lease_ms and task.lease_expires_at:
        age = tx.now - (task.lease_expires_at - task.lease_ms)
        return task if 0 <= age < min(_RENEW_AFTER, task.lease_ms // 3) else None
    return None


async def keep_leases(ledger: Ledger, caller: Caller, names: Collection[str]) -> None:
    """Renew the ageing leases of reports that were refused for their rate. They still show that the work is alive."""

    async def ageing(tx: Tx) -> list[str]:
        found = []
        for name in dict.fromkeys(names):
            with suppress(errors.NotFound, Conflict):
                task = await reported_task(tx, caller, name)
                if task.status.is_active and task.lease_ms and task.lease_expires_at:
                    age = tx.now - (task.lease_expires_at - task.lease_ms)
                    found += [task.task_id] if age > max(SECOND, task.lease_ms // 3) else []
        return found

    if names:
        with suppress(LedgerError):
            renewal = Advance.model_validate({})
            await ledger.write_together(
                [(advance, (caller, task_id, renewal)) for task_id in await ledger.read(ageing)]
            )


@expects(_keys_of_named)
async def finish(tx: Tx, caller: Caller, name: str, body: Finish) -> Task:
    outcome = Outcome(Status(body.status), body.summary, body.error)
    task = await reported_task(tx, caller, name)
    task = await _silenced(tx, task) if body.silent else task
    if body.printed_secrets and task.launched and task.parent_flow_id:
        await flow_runs.add_secrets(tx, task.parent_flow_id, body.printed_secrets)
    return await _finish(tx, caller, task, outcome, tx.now - body.age_ms, body.attempt)


async def _silenced(tx: Tx, task: Task) -> Task:
    return await transitions.set_notify_policy(tx, task, NotifyPolicy.SILENT) if task.status.is_active else task


async def _finish(tx: Tx, caller: Caller, task: Task, outcome: Outcome, at: int, attempt: int | None = None) -> Task:
    if not await _has_room(tx, caller):
        if task.last_report:
            return task  # A repeat, or one more result for a task that has had one.
        outcome = Outcome(outcome.status, _shortened(tx, outcome.summary), _shortened(tx, outcome.error))
    if task.launched and attempt:
        return await leases.end_attempt(tx, task, attempt, outcome, at)
    return await transitions.finish(tx, task, outcome, at)


@expects(_keys_of_named)
async def cancel(tx: Tx, caller: Caller, name: str) -> Task:
    return (await cancelling.cancel(tx, caller.access, name, lookup.find)).subject


async def store_file(ledger: Ledger, caller: Caller, name: str, file_name: str, source: IO[bytes]) -> files.StoredFile:
    """Store a log, an attachment or a step's piped output, over many short commits."""
    task = await ledger.read(reported_task, caller, name)
    return await file_transfers.store(ledger, task.task_id, file_name, source)


async def _has_room(tx: Tx, caller: Caller) -> bool:
    return caller.token is None or await quotas.has_room_for_text(tx, caller.creator)


def _shortened(tx: Tx, text: str | None) -> str | None:
    if text is None or len(text) <= _WIDTH_PAST_QUOTA:
        return text
    return f"{clip(tx.scrub(text), _WIDTH_PAST_QUOTA)}\n(Cut, because the token's storage quota is used up.)"


async def _open_flow(tx: Tx, caller: Caller, name: str) -> Flow:
    flow = await flow_lookup.find(tx, name, caller.scope, to_change=True)
    if flow.runs_steps or flow.sync_mode is SyncMode.TASK_MIRRORED:
        raise Conflict(f"Flow {flow.flow_id} is driven by Taskbell, so no task can be added to it.")
    return flow
