"""Queue and claim the attempts at work that the service starts itself.

An attempt begins when its holder claims it, so offering it twice is harmless. It keeps its place in its pool until its
holder says that it is over, even after a cancel, so two attempts never overlap. A command also needs one of its node's
`limits.commands` places. An agent's task needs none, so that it cannot wait for a place that it holds itself.
"""

import json
from dataclasses import dataclass

from ledger import nodes
from ledger.errors import Conflict
from ledger.store.base import Row
from ledger.tasks import files, launches, timeline
from ledger.tasks import records as tasks
from ledger.tasks.launches import Command, Launch, Prompt
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import Status, Task
from ledger.timing import MINUTE, SECOND
from ledger.transaction import Tx

LEASE = 30 * SECOND
MAX_WAITING = 100
_OPEN = "state <> 'over'"
_AHEAD_IN_POOL = f"""(
    SELECT count(*) FROM task_launches AS other WHERE other.{_OPEN} AND other.pool = task_launches.pool
    AND NOT other.stepped_aside AND (other.state = 'claimed' OR other.position < task_launches.position))"""
_HAS_ROOM = f"pool_size > {_AHEAD_IN_POOL}"
_WITH_TASKS = f"SELECT task_runs.*, attempt FROM task_launches JOIN task_runs USING (task_id) WHERE {_OPEN}"
_OFFER_LASTS = 10 * SECOND
_MAY_RUN_HERE = f"(node IS NULL OR node = :node OR (NOT pinned AND offered_at + {_OFFER_LASTS} < :now))"
# The holder enforces the timeout. The ledger's own deadline is only for a holder that fails to.
_DEADLINE_MARGIN = MINUTE


@dataclass(frozen=True)
class Pool:
    """Work that shares a limit on how much of it runs at once."""

    name: str
    size: int = 1


@dataclass(frozen=True)
class Attempt:
    task_id: str
    number: int
    launch: Launch
    pool: Pool
    state: str
    node: str | None

    @property
    def command(self) -> Command | None:
        return self.launch if isinstance(self.launch, Command) else None

    @property
    def prompt(self) -> Prompt | None:
        return self.launch if isinstance(self.launch, Prompt) else None


def _from_row(row: Row) -> Attempt:
    launch = launches.from_json(json.loads(row["spec"]))
    return Attempt(
        row["task_id"], row["attempt"], launch, Pool(row["pool"], row["pool_size"]), row["state"], row["node"]
    )


async def check_room(tx: Tx, pool: Pool) -> None:
    if (
        await tx.value(f"SELECT count(*) FROM task_launches WHERE {_OPEN} AND pool = :pool", pool=pool.name)
        >= MAX_WAITING + pool.size
    ):
        raise Conflict(f"{MAX_WAITING} runs of it are already waiting, so no more are taken.")


async def add(tx: Tx, task: Task, launch: Launch, pool: Pool) -> None:
    node = await nodes.pin_to(tx, launch.node) if launch.node else ""
    await tx.insert(
        "task_launches",
        task_id=task.task_id,
        state="waiting",
        spec=json.dumps(launches.to_json(launch)),
        pool=pool.name,
        pool_size=pool.size,
        position=task.seq,
        not_before=tx.now,
        node=node or None,
        pinned=bool(node),
        uncapped=not isinstance(launch, Command),
    )
    if node and await nodes.is_away(tx, node):
        await timeline.record(tx, task.task_id, "waiting", f"for the node {node}, which is away")


async def of(tx: Tx, task_id: str) -> Attempt | None:
    row = await tx.row("SELECT * FROM task_launches WHERE task_id = :id", id=task_id)
    return _from_row(row) if row else None


async def ready(tx: Tx) -> list[Attempt]:
    """Return what may start here now.

    Where commands compete for places, the pool with the fewest running goes first.
    """
    may_start = f"""SELECT * FROM task_launches WHERE {_OPEN} AND state = 'waiting' AND not_before <= :now
        AND {_MAY_RUN_HERE} AND {_HAS_ROOM}"""
    rows = await tx.rows(f"{may_start} AND uncapped ORDER BY position", node=tx.node)
    if free := await _free_places(tx):
        rows += await tx.rows(
            f"{may_start} AND NOT uncapped ORDER BY {_AHEAD_IN_POOL}, position LIMIT :free", node=tx.node, free=free
        )
    return list(map(_from_row, rows))


async def is_full(tx: Tx) -> bool:
    """Whether this node runs as many commands as it may."""
    return not await _free_places(tx)


async def _free_places(tx: Tx) -> int:
    running = (
        f"SELECT count(*) FROM task_launches WHERE {_OPEN} AND state = 'claimed' AND NOT uncapped AND node = :node"
    )
    return max(0, tx.limits.commands - int(await tx.value(running, node=tx.node)))


async def give_up_place(tx: Tx, task_id: str) -> None:
    """Stop counting a running command against its node's cap. It waits for other work, which may need the place."""
    await tx.update("task_launches", {"task_id": task_id, "state": "claimed"}, uncapped=True)


async def offer(tx: Tx, task_id: str) -> bool:
    """Keep other nodes from starting a supervisor for it too, for a while."""
    return bool(
        await tx.value(
            f"""UPDATE task_launches SET node = :node, offered_at = :now
                WHERE task_id = :id AND state = 'waiting' AND {_MAY_RUN_HERE} RETURNING 1""",
            id=task_id,
            node=tx.node,
        )
    )


async def waiting(tx: Tx) -> list[Attempt]:
    return await _in_state(tx, "waiting")


async def claimed(tx: Tx) -> list[Attempt]:
    return await _in_state(tx, "claimed")


async def _in_state(tx: Tx, state: str) -> list[Attempt]:
    rows = await tx.rows(f"SELECT * FROM task_launches WHERE {_OPEN} AND state = '{state}' ORDER BY position")
    return list(map(_from_row, rows))


async def release_slot(tx: Tx, task_id: str) -> None:
    await tx.update("task_launches", {"task_id": task_id}, stepped_aside=True)


async def has_free_slot(tx: Tx, attempt: Attempt) -> bool:
    busy = (
        f"SELECT count(*) FROM task_launches WHERE {_OPEN} AND pool = :pool AND state = 'claimed' AND NOT stepped_aside"
    )
    return bool(await tx.value(busy, pool=attempt.pool.name) < attempt.pool.size)


async def retake_slot(tx: Tx, task_id: str) -> None:
    await tx.update("task_launches", {"task_id": task_id}, stepped_aside=False)


async def next_retry_at(tx: Tx) -> int | None:
    at: int | None = await tx.value(f"SELECT min(not_before) FROM task_launches WHERE {_OPEN} AND not_before > :now")
    return at


async def claim(tx: Tx, task_id: str, number: int, host: str, holder: str | None = None) -> Attempt | None:
    """Claim an attempt. None if it is taken or no longer wanted. With a unique `holder` it is safe to repeat."""
    held = holder and await tasks.select(tx, "task_id = :id AND lease_holder = :holder", id=task_id, holder=holder)
    if held:
        if not held[0].status.is_active:  # Nothing has started, so its place is free at once.
            await tx.update("task_launches", {"task_id": task_id}, state="over")
        own = await of(tx, task_id)
        return own if own and (own.state, own.number) == ("claimed", number) else None
    row = await tx.row(
        f"""UPDATE task_launches SET state = 'claimed', stepped_aside = FALSE, attempt = :number, node = :node
            WHERE task_id = :id AND (NOT pinned OR node = :node) AND (uncapped OR :free > 0)
            AND state = 'waiting' AND attempt + 1 = :number AND not_before <= :now AND {_HAS_ROOM} RETURNING *""",
        id=task_id,
        number=number,
        free=await _free_places(tx),
        node=tx.node,
    )
    if row is None:
        return None
    attempt = _from_row(row)
    timeout = attempt.launch.timeout
    await tx.update(
        "task_runs",
        {"task_id": task_id},
        lease_ms=LEASE,
        lease_expires_at=tx.now + LEASE,
        lease_holder=holder,
        lease_node=host,
        last_event_at=tx.now,
        timeout_ms=timeout,
        timeout_declared=timeout is not None,
        deadline_at=timeout and tx.now + timeout + tx.timing.kill_after + _DEADLINE_MARGIN,
    )
    return attempt


async def attempt_ended(tx: Tx, task: Task, number: int, outcome: Outcome) -> bool:
    """Record that an attempt's processes are gone. Return True if the task ends with it, and is not tried again."""
    attempt = await of(tx, task.task_id)
    if attempt is None or attempt.number != number or attempt.state == "waiting":
        return False
    retry = attempt.launch.retry
    may_still_run = outcome.status is Status.LOST and attempt.node != tx.node  # Only its own node can stop it.
    if may_still_run or not (task.status.is_active and outcome.status.is_failure and number < retry.attempts):
        await tx.update("task_launches", task.link, state="over")
        return True
    pause, failure = retry.pause_after(number), tx.scrub(f"{outcome.status.spoken}: {outcome.cause}")
    again = {"not_before": tx.now + pause, "setback": failure, "uncapped": attempt.command is None}
    await tx.update("task_launches", task.link, state="waiting", **again)
    await files.abandon_all_but_log(tx, task.task_id)
    await tasks.update(
        tx,
        task,
        progress_summary=f"Attempt {number} of {retry.attempts} {outcome.status.spoken}. Trying again.",
        progress_at=tx.now,
        last_event_at=tx.now,
        **dict.fromkeys(("percent", "pid", "output_tail", "lease_ms", "lease_expires_at", "deadline_at")),
    )
    await timeline.record(tx, task.task_id, "attempt_failed", outcome.error)
    return False


async def task_ended(tx: Tx, task: Task) -> Task:
    """Drop the waiting attempt of a task that has ended."""
    if task.launched:
        await tx.update("task_launches", {**task.link, "state": "waiting"}, state="over")
    return task


async def earlier_attempt(tx: Tx, task: Task) -> str:
    """Say how the attempt before a task's last one ended, if there was one."""
    if not task.launched:
        return ""
    row = await tx.row("SELECT * FROM task_launches WHERE task_id = :id", id=task.task_id)
    if row is None or row["attempt"] < 2 or task.status is Status.CANCELLED:
        return ""
    return f"This was attempt {row['attempt']}. The one before {row['setback']}"


async def stalled(tx: Tx) -> list[tuple[Task, int]]:
    """Return this node's attempts whose holders have stopped reporting. The caller must stop their processes."""
    return await _silent(tx, [tx.node])


async def on_gone_nodes(tx: Tx) -> list[tuple[Task, int]]:
    """Return the attempts of nodes that are gone, and the waiting work that only they could start."""
    gone = await nodes.gone_nodes(tx)
    rows = await tx.rows(
        f"""{_WITH_TASKS} AND state = 'waiting' AND pinned AND not_before < :since
            AND (node IN :gone OR node NOT IN (SELECT node FROM services))""",
        gone=gone,
        since=tx.now - tx.timing.lost_after,
    )
    return await _silent(tx, gone) + [(tasks.from_row(tx, row), row["attempt"]) for row in rows]


async def _silent(tx: Tx, on_nodes: list[str]) -> list[tuple[Task, int]]:
    rows = await tx.rows(
        f"""{_WITH_TASKS} AND state = 'claimed' AND node IN :nodes
            AND (ended_at < :ended_before OR lease_expires_at < (SELECT max(seen_at) FROM services) - :lost_after)""",
        nodes=on_nodes,
        ended_before=tx.now - tx.timing.kill_after - _DEADLINE_MARGIN,
        lost_after=tx.timing.lost_after,
    )
    return [(tasks.from_row(tx, row), row["attempt"]) for row in rows]


# Commands are running or being started, and more want a place than there are.
_CAPPED = f"FROM task_launches WHERE {_OPEN} AND NOT uncapped"
_IS_CROWDED = f"""(SELECT count(*) {_CAPPED}) > :command_limit
    AND EXISTS (SELECT 1 {_CAPPED} AND (state = 'claimed' OR offered_at + {_OFFER_LASTS} > :now))"""
# For the audit: it waits for a free place, or for its next attempt. `:command_limit` is `tx.limits.commands`.
IS_WAITING_ITS_TURN = f"""EXISTS (SELECT 1 FROM task_launches WHERE task_id = task_runs.task_id AND state = 'waiting'
    AND (not_before > :now OR NOT {_HAS_ROOM} OR (NOT uncapped AND {_IS_CROWDED})))"""
