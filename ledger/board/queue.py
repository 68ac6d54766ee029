"""What a queued run waits behind."""

from dataclasses import dataclass

from ledger.directory import board_key
from ledger.flows import records as flows
from ledger.flows.records import LIVE, Flow, FlowStatus
from ledger.tasks import attempts
from ledger.tasks import records as tasks
from ledger.tasks.records import Status, Task
from ledger.transaction import Tx


@dataclass(frozen=True)
class Wait:
    """What a run waits behind: `ahead` runs of the same job, or with none, a node that has no place free."""

    ahead: int = 0
    first: Task | Flow | None = None  # The first of them, unless that is another chat's.


async def of(tx: Tx, subject: Task | Flow) -> Wait | None:
    if isinstance(subject, Flow):
        return await _of_flow(tx, subject)
    if subject.status is not Status.QUEUED or not subject.launched:
        return None
    attempt = await attempts.of(tx, subject.task_id)
    if attempt is None or attempt.state != "waiting":
        return None
    ahead = await tx.column(
        """SELECT task_id FROM task_launches WHERE state <> 'over' AND pool = :pool AND NOT stepped_aside
           AND (state = 'claimed' OR position < :seq) ORDER BY state = 'claimed' DESC, position""",
        pool=attempt.pool.name,
        seq=subject.seq,
    )
    if len(ahead) >= attempt.pool.size:
        return _behind(subject, await tasks.get(tx, ahead[0]), len(ahead))
    return Wait() if attempt.command and await attempts.is_full(tx) else None


async def _of_flow(tx: Tx, flow: Flow) -> Wait | None:
    if flow.status is not FlowStatus.QUEUED or flow.pool is None:
        return None
    ahead = await tx.column(
        f"""SELECT flow_id FROM flow_runs WHERE {LIVE} AND pool = :pool
            AND (status IN ('running', 'waiting') OR (status = 'queued' AND seq < :seq))
            ORDER BY status = 'queued', seq""",
        pool=flow.pool,
        seq=flow.seq,
    )
    return _behind(flow, await flows.get(tx, ahead[0]), len(ahead)) if ahead else None


def _behind(subject: Task | Flow, first: Task | Flow, ahead: int) -> Wait:
    return Wait(ahead, first if board_key(first.owner_key) == board_key(subject.owner_key) else None)
