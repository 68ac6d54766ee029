"""Make a task, and settle whose it is and where its result belongs."""

from dataclasses import dataclass, replace

from ledger.errors import Conflict, Invalid, TooLarge
from ledger.tasks import attempts, hooks, ownership, timeline, transitions
from ledger.tasks import records as tasks
from ledger.tasks.attempts import Pool
from ledger.tasks.launches import Command, Launch
from ledger.tasks.ownership import Requester
from ledger.tasks.records import MAIN, MAX_TASK_BYTES, SERVICE, NotifyPolicy, ResultRecipient, Runtime, Status, Task
from ledger.tasks.subject import Subject
from ledger.transaction import Tx
from taskbell_client.text import one_line

MAX_DEPTH = 32


@dataclass(frozen=True)
class Lease:
    """A promise to report at least this often, by a holder that may name its machine and its command's pid."""

    duration: int
    holder: str | None = None
    node: str | None = None
    pid: int | None = None


_NO_LEASE = Lease(0)


@dataclass
class NewTask:
    """What to make a task from. It is not frozen, because a frozen class of this size is slow to make."""

    task: str
    requester: Requester
    label: str | None = None
    runtime: Runtime = Runtime.CLI
    notify_policy: NotifyPolicy | None = None
    parent: Task | None = None
    flow: Subject | None = None
    follows: Task | None = None  # The ended task that this one retries or continues.
    source_id: str | None = None
    run_id: str | None = None
    agent_id: str = MAIN
    child_session_key: str | None = None
    lease: Lease | None = None
    timeout: int | None = None
    launch: tuple[Launch, Pool] | None = None
    tells: ResultRecipient | None = None
    check_id: str | None = None  # The check that it is a run of.
    host: str | None = None  # The machine that does the work, if the lease does not name it.
    ephemeral_host: bool = False  # It has another name at the next run, as a CI runner does.
    at: int | None = None


async def with_key(tx: Tx, created_by: str, idempotency_key: str | None) -> Task | None:
    """The task that this caller already made with this key."""
    return None if idempotency_key is None else await tasks.with_key(tx, created_by, idempotency_key)


async def create(tx: Tx, new: NewTask) -> Task:
    if len(new.task.encode(errors="replace")) > MAX_TASK_BYTES:
        raise TooLarge("A task's text is limited to 256 KiB.")
    if not (text := tx.scrub(new.task).strip()):
        raise Invalid("A task needs some text that says what it is.")
    if earlier := await with_key(tx, new.requester.created_by, new.requester.idempotency_key):
        return earlier
    await _check_parents(tx, new)
    policy = new.notify_policy or _default_policy(new)
    at, lease, parent = new.at or tx.now, new.lease or _NO_LEASE, new.parent or new.follows
    is_held = new.lease or new.requester.created_by == SERVICE
    timeout = new.timeout or (None if is_held else tx.timing.unleased_timeout)
    whose = await ownership.columns(tx, new.requester, new.flow or parent)
    label = one_line(tx.scrub(new.label or ""), 200) or None
    task = await tasks.insert(
        tx,
        **whose,
        runtime=new.runtime,
        status=Status.QUEUED,
        notify_policy=policy,
        delivery_status=transitions.first_delivery_status(policy),
        task=text,
        label=label,
        agent_id=new.agent_id,
        source_id=new.source_id,
        run_id=new.run_id,
        child_session_key=new.child_session_key,
        parent_task_id=parent.task_id if parent else None,
        parent_flow_id=new.flow.ref if new.flow else None,
        check_id=new.check_id or (new.follows.check_id if new.follows else None),
        tells=new.tells,
        created_at=at,
        last_event_at=at,
        timeout_ms=timeout,
        timeout_declared=new.timeout is not None,
        deadline_at=at + timeout if timeout else None,
        lease_ms=lease.duration or None,
        lease_expires_at=tx.now + lease.duration if lease.duration else None,
        lease_holder=lease.holder,
        lease_node=lease.node or new.host,
        pid=lease.pid,
        is_command=bool(lease.pid or (new.launch and isinstance(new.launch[0], Command))),
        launched=new.launch is not None,
    )
    await timeline.record(tx, task.task_id, "created", at=at)
    if new.launch:
        await attempts.add(tx, task, *new.launch)
    for hook in hooks.created:
        task = await hook(tx, task, new)
    return task


async def continuation(tx: Tx, task: Task) -> Task:
    """The task that carries this one's work now: itself, unless it was lost and its reporter came back."""
    while task.continued_as:
        task = await tasks.get(tx, task.continued_as)
    return task


def like(task: Task, requester: Requester) -> NewTask:
    """The same work once more, linked to the ended task, and with its origin unless `requester` names another."""
    return NewTask(
        task.task,
        requester,
        task.label,
        task.runtime,
        task.notify_policy,
        follows=task,
        source_id=task.source_id,
        agent_id=task.agent_id,
        child_session_key=task.child_session_key,
    )


async def continue_lost(tx: Tx, lost: Task, flow: Subject | None = None) -> Task:
    """The work of a lost task turns out to be alive. The first status stands, so it goes on as a new task."""
    await tasks.update(tx, lost, idempotency_key=None)
    lease = Lease(lost.lease_ms, lost.lease_holder, lost.lease_node, lost.pid) if lost.lease_ms else None
    new = replace(
        like(lost, Requester(created_by=lost.created_by, idempotency_key=lost.idempotency_key)),
        flow=flow,
        run_id=lost.run_id,
        lease=lease,
        timeout=max(1, lost.deadline_at - tx.now) if lost.deadline_at else None,
    )
    task = await transitions.start(tx, await create(tx, new))
    await tasks.update(tx, lost, continued_as=task.task_id)
    await tx.run(
        "UPDATE task_runs SET parent_task_id = :new WHERE parent_task_id = :old AND task_id <> :new",
        old=lost.task_id,
        new=task.task_id,
    )
    await timeline.record(tx, lost.task_id, "continued", f"its reporter came back, and goes on as {task.task_id}")
    return task


def _default_policy(new: NewTask) -> NotifyPolicy:
    if new.runtime in (Runtime.ACP, Runtime.SUBAGENT):
        return NotifyPolicy.DONE_ONLY
    names_a_place = new.requester.names_a_place or (new.parent and new.parent.notify_policy is not NotifyPolicy.SILENT)
    return NotifyPolicy.DONE_ONLY if names_a_place and new.runtime is Runtime.CLI else NotifyPolicy.SILENT


async def _check_parents(tx: Tx, new: NewTask) -> None:
    if new.parent is None:
        return
    if new.parent.status in (Status.CANCELLED, Status.TIMED_OUT):
        raise Conflict(
            f"The parent task {new.parent.task_id} was {new.parent.status.spoken}, so it takes no new children."
        )
    # A task that was retried or continued is no level of nesting.
    depth = await tx.value(
        """WITH RECURSIVE line AS (
               SELECT parent_task_id, continued_as, retried_as FROM task_runs WHERE task_id = :id
               UNION SELECT above.parent_task_id, above.continued_as, above.retried_as
               FROM task_runs above JOIN line ON above.task_id = line.parent_task_id)
           SELECT count(*) FROM line WHERE continued_as IS NULL AND retried_as IS NULL""",
        id=new.parent.task_id,
    )
    if depth >= MAX_DEPTH:
        raise TooLarge(f"Tasks can be nested {MAX_DEPTH} deep at most.")
