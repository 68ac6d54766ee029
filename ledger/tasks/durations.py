"""How long a task's work usually takes, by its earlier runs."""

import hashlib
import json
import shlex
from collections.abc import Sequence
from statistics import median

from ledger.tasks import records as tasks
from ledger.tasks.records import SERVICE, Task
from ledger.timing import DAY, SECOND
from ledger.transaction import Tx
from taskbell_client.runner.titles import default_title

# Spelled exactly as in the index, or it will not be used.
_NAME = "substr(coalesce(source_id, label, task), 1, 100)"
_LOOKED_AT = 40
_COUNTED = 5
_KEPT_FOR = 100 * DAY  # Longer than a quarter, which is as rare as regular work gets.
_SHORTEST_KEPT = 10 * SECOND  # Nobody waits for less, and a flood of short tasks then leaves nothing behind.
_FORGOTTEN_AT_ONCE = 1000

_Run = tuple[int, int]  # When it ended, and how long it took.


async def usual(tx: Tx, task: Task) -> int | None:
    """Return the median time of the last successful runs. Those with the very same text count before all others."""
    named_alike = await tasks.select(
        tx,
        f"""status = 'succeeded' AND {_NAME} = (SELECT {_NAME} FROM task_runs WHERE task_id = :id)
            AND ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT {_LOOKED_AT}""",
        id=task.task_id,
    )
    for work in _works_of(task):
        runs = [_run_of(each) for each in named_alike if each.started_at and _is_run_of(each, work)]
        if len(runs) < _COUNTED:
            runs += await _past_runs(tx, work)
        if runs:
            time = round(median(took for _, took in _latest(runs)))
            return time if time >= SECOND else None
    return None


async def remember(tx: Tx, task_ids: Sequence[str]) -> None:
    """Keep the times of tasks that are about to be pruned, so that weekly and monthly work has a usual time too."""
    worth_keeping = f"task_id IN :ids AND status || '' = 'succeeded' AND ended_at - started_at >= {_SHORTEST_KEPT}"
    for task in await tasks.select(tx, worth_keeping, ids=task_ids):
        for work in _works_of(task):
            runs = _latest([_run_of(task), *await _past_runs(tx, work)])
            await tx.upsert("past_durations", "work", work=work, runs_json=json.dumps(runs), ended_at=runs[0][0])


async def forget_old(tx: Tx) -> None:
    batch = f"SELECT work FROM past_durations WHERE ended_at < :before LIMIT {_FORGOTTEN_AT_ONCE}"
    await tx.run(f"DELETE FROM past_durations WHERE work IN ({batch})", before=tx.now - _KEPT_FOR)


async def _past_runs(tx: Tx, work: str) -> list[_Run]:
    stored = await tx.value("SELECT runs_json FROM past_durations WHERE work = :work", work=work)
    return [(ended_at, took) for ended_at, took in json.loads(stored or "[]")]


def _run_of(task: Task) -> _Run:
    return task.ended_at or 0, task.duration(task.ended_at or 0)


def _latest(runs: list[_Run]) -> list[_Run]:
    return sorted(runs, reverse=True)[:_COUNTED]


def _works_of(task: Task) -> list[str]:
    """Name the work that a task is a run of: with its very text, and then with any, if it has a name of its own."""
    return [_work(task, task.task), *([_work(task, None)] if _has_own_name(task) else [])]


def _is_run_of(task: Task, work: str) -> bool:
    return work in (_work(task, task.task), _work(task, None))


def _work(task: Task, text: str | None) -> str:
    """Return a digest, since it outlasts the task and the text may be private."""
    is_reported = task.created_by != SERVICE or task.is_agents_work
    # A step's source is only its id, which other flows use too. Its title begins with its job's or flow's name.
    whose = [task.requested_by, task.label] if is_reported else task.title.split()[:1]
    name = (task.source_id or task.label or task.task)[:100]
    parts = [name, task.runtime, bool(task.launched), bool(task.is_command), whose, text]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _has_own_name(task: Task) -> bool:
    """Whether its name stands for one piece of work. A title such as `sh` or `make` does not."""
    if task.is_agents_work:
        return False
    if task.source_id:
        return True
    try:
        return task.label not in (None, default_title(shlex.split(task.task[:4096]) or [""]))
    except ValueError:
        return not task.is_command
