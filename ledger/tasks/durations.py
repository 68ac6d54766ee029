"""How long a task's work usually takes, by its earlier runs."""

import shlex
from statistics import median

from ledger.tasks import records as tasks
from ledger.tasks.records import SERVICE, Task
from ledger.timing import SECOND
from ledger.transaction import Tx
from taskbell_client.runner.titles import default_title

# Spelled exactly as in the index, or it will not be used.
_NAME = "substr(coalesce(source_id, label, task), 1, 100)"
_LOOKED_AT = 40
_COUNTED = 5


async def usual(tx: Tx, task: Task) -> int | None:
    """Return the median time of the last successful runs. Those with the very same text count before all others."""
    named_alike = await tasks.select(
        tx,
        f"""status = 'succeeded' AND {_NAME} = (SELECT {_NAME} FROM task_runs WHERE task_id = :id)
            AND ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT {_LOOKED_AT}""",
        id=task.task_id,
    )
    earlier = [run for run in named_alike if run.started_at and _is_same_work(task, run)]
    runs = [run for run in earlier if run.task == task.task] or (earlier if _has_own_name(task) else [])
    time = round(median(run.duration(tx.now) for run in runs[:_COUNTED])) if runs else 0
    return time if time >= SECOND else None


def _is_same_work(task: Task, run: Task) -> bool:
    if (run.runtime, run.launched, run.is_command) != (task.runtime, task.launched, task.is_command):
        return False
    if task.created_by != SERVICE or task.is_agents_work:
        return (run.requested_by, run.label) == (task.requested_by, task.label)
    # A step's source is only its id, which other flows use too. Its title begins with its job's or flow's name.
    return run.title.split()[0] == task.title.split()[0]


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
