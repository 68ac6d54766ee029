"""Make a task, and settle whose it is and where its result belongs."""

from dataclasses import dataclass, field

from ledger import chat_moves, live_cards, tasks, timeline, transitions
from ledger.addresses import Origin
from ledger.errors import Conflict, Invalid, TooLarge
from ledger.people import board_key, direct_session
from ledger.tasks import MAX_TASK_BYTES, NotifyPolicy, Runtime, Status, Task
from ledger.text import one_line
from ledger.transaction import Tx

OPERATOR = "operator"
MAX_DEPTH = 32


@dataclass(frozen=True)
class Lease:
    """A promise to report at least this often, by a holder that may name its machine and its command's pid."""

    duration: int
    holder: str | None = None
    node: str | None = None
    pid: int | None = None


@dataclass(frozen=True)
class NewTask:
    task: str
    label: str | None = None
    runtime: Runtime = Runtime.CLI
    origin: Origin = field(default_factory=Origin)
    session_key: str | None = None
    requester: str | None = None
    notify_policy: NotifyPolicy | None = None
    parent: Task | None = None
    source_id: str | None = None
    run_id: str | None = None
    agent_id: str = "main"
    child_session_key: str | None = None
    lease: Lease | None = None
    timeout: int | None = None
    created_by: str = OPERATOR
    idempotency_key: str | None = None
    asked_in_chat: bool = False
    at: int | None = None


async def with_key(tx: Tx, created_by: str, idempotency_key: str | None) -> Task | None:
    """The task that this caller already made with this key."""
    if idempotency_key is None:
        return None
    found = await tasks.select(tx, "created_by = :by AND idempotency_key = :key", by=created_by, key=idempotency_key)
    return next(iter(found), None)


async def create(tx: Tx, new: NewTask) -> Task:
    if len(new.task.encode(errors="replace")) > MAX_TASK_BYTES:
        raise TooLarge("A task's text is limited to 256 KiB.")
    if not (text := tx.scrub(new.task).strip()):
        raise Invalid("A task needs some text that says what it is.")
    if earlier := await with_key(tx, new.created_by, new.idempotency_key):
        return earlier
    parent = new.parent
    if parent:
        await _check_parent(tx, parent)
    requester = new.requester or (parent.requested_by if parent else tx.people.owner)
    origin = await chat_moves.current_origin(tx, new.origin)
    if new.session_key:
        session_key = await chat_moves.current_session(tx, new.session_key)
    elif origin.names_a_place:
        session_key = tx.people.session_at(origin.as_address())
    else:
        session_key = parent.requester_session_key if parent else direct_session(requester)
    owner_key = parent.owner_key if parent else session_key
    policy = new.notify_policy or _default_policy(new)
    at = new.at or tx.now
    timeout = new.timeout or (None if new.lease else tx.timing.unleased_timeout)
    lease = new.lease or Lease(0)
    task = await tasks.insert(
        tx,
        runtime=new.runtime,
        status=Status.QUEUED,
        notify_policy=policy,
        delivery_status=transitions.first_delivery_status(policy),
        task=text,
        label=one_line(tx.scrub(new.label or ""), 200) or None,
        agent_id=new.agent_id,
        requested_by=requester,
        created_by=new.created_by,
        requester_session_key=session_key,
        owner_key=owner_key,
        board_key=board_key(owner_key),
        source_id=new.source_id,
        run_id=new.run_id,
        child_session_key=new.child_session_key,
        parent_task_id=parent.task_id if parent else None,
        idempotency_key=new.idempotency_key,
        asked_in_chat=new.asked_in_chat,
        created_at=at,
        last_event_at=at,
        timeout_ms=timeout,
        timeout_declared=new.timeout is not None,
        deadline_at=at + timeout if timeout else None,
        lease_ms=lease.duration or None,
        lease_expires_at=tx.now + lease.duration if lease.duration else None,
        lease_holder=lease.holder,
        lease_node=lease.node,
        pid=lease.pid,
        **tasks.origin_columns(origin or (parent.origin if parent and not new.session_key else Origin())),
    )
    await timeline.record(tx, task.task_id, "created", at=at)
    await live_cards.mark_outdated(tx, task)
    return task


async def continuation(tx: Tx, task: Task) -> Task:
    """The task that carries this one's work now: itself, unless it was lost and its reporter came back."""
    while task.continued_as:
        task = await tasks.get(tx, task.continued_as)
    return task


async def continue_lost(tx: Tx, lost: Task) -> Task:
    """The work of a lost task turns out to be alive. The first status stands, so it goes on as a new task."""
    await tasks.update(tx, lost, idempotency_key=None)
    lease = Lease(lost.lease_ms, lost.lease_holder, lost.lease_node, lost.pid) if lost.lease_ms else None
    new = NewTask(
        task=lost.task,
        label=lost.label,
        runtime=lost.runtime,
        notify_policy=lost.notify_policy,
        origin=lost.origin,
        session_key=lost.requester_session_key,
        parent=lost,
        source_id=lost.source_id,
        run_id=lost.run_id,
        agent_id=lost.agent_id,
        child_session_key=lost.child_session_key,
        lease=lease,
        timeout=max(1, lost.deadline_at - tx.now) if lost.deadline_at else None,
        created_by=lost.created_by,
        idempotency_key=lost.idempotency_key,
        asked_in_chat=bool(lost.asked_in_chat),
    )
    task = await transitions.start(tx, await create(tx, new))
    await tasks.update(tx, lost, continued_as=task.task_id)
    await timeline.record(tx, lost.task_id, "continued", f"its reporter came back, and goes on as {task.task_id}")
    return task


def _default_policy(new: NewTask) -> NotifyPolicy:
    if new.runtime in (Runtime.ACP, Runtime.SUBAGENT):
        return NotifyPolicy.DONE_ONLY
    names_a_place = (
        new.origin or new.session_key or (new.parent and new.parent.notify_policy is not NotifyPolicy.SILENT)
    )
    return NotifyPolicy.DONE_ONLY if names_a_place and new.runtime is Runtime.CLI else NotifyPolicy.SILENT


async def _check_parent(tx: Tx, parent: Task) -> None:
    if parent.status in (Status.CANCELLED, Status.TIMED_OUT):
        raise Conflict(f"The parent task {parent.task_id} was {parent.status.spoken}, so it takes no new children.")
    # A lost task's continuation is not a level of nesting, so any number of those may follow each other.
    depth = await tx.value(
        """WITH RECURSIVE line AS (
               SELECT parent_task_id, continued_as FROM task_runs WHERE task_id = :id
               UNION ALL SELECT above.parent_task_id, above.continued_as
               FROM task_runs above JOIN line ON above.task_id = line.parent_task_id)
           SELECT count(*) FROM (SELECT * FROM line LIMIT 1000) AS levels WHERE continued_as IS NULL""",
        id=parent.task_id,
    )
    if depth >= MAX_DEPTH and parent.status is not Status.LOST:
        raise TooLarge(f"Tasks can be nested {MAX_DEPTH} deep at most.")
