"""Say how a step file's flow ended."""

from ledger.flows import runs
from ledger.flows.plan import Loop, Parallel, Plan
from ledger.flows.runs import Run, RunStatus
from ledger.tasks import related
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import Status
from ledger.transaction import Tx
from taskbell_client.text import one_line

_FAILURES_NAMED = 5
_PARTS_SHOWN = 10


async def outcome_of(tx: Tx, plan: Plan, root: Run) -> Outcome:
    """Make a flow's outcome.

    The first line of its error names every step that failed, even if the flow went on and succeeded.
    """
    failures = await runs.failures(tx, root.flow_id)
    if root.status is RunStatus.SUCCEEDED:
        said = [f"{run.path} ({one_line((run.error or '').partition(chr(10))[0].rstrip('.'), 80)})" for run in failures]
        count = "1 step" if len(said) == 1 else f"{len(said):,} steps"
        return Outcome(
            Status.SUCCEEDED, await _summary(tx, plan, root), f"{count} failed: {_some(said)}." if said else None
        )
    cause = next(run for run in failures if run.path == root.cause)
    line, _, printed = (cause.error or "").partition("\n")
    is_timeout = cause.error == root.halted
    line = f"{line.rstrip('.')}, at step {cause.path}." if is_timeout else f"Step {cause.path}: {line}"
    if others := [run.path for run in failures if run is not cause]:
        line += f" Also failed: {_some(others)}."
    return Outcome(Status.TIMED_OUT if is_timeout else Status.FAILED, error=f"{line}\n{printed}".strip())


def _some(names: list[str]) -> str:
    more = len(names) - _FAILURES_NAMED
    return ", ".join(names[:_FAILURES_NAMED]) + (f" and {more:,} more" if more > 0 else "")


async def _summary(tx: Tx, plan: Plan, run: Run) -> str | None:
    """Return the end of what a run printed last. A loop or a parallel step gives a line for each of its parts."""
    block = plan.step_at(run.path).block
    if block is None:
        return next((task.terminal_summary for task in await related.with_ids(tx, [run.task_id])), None)
    done = [child for child in await runs.children(tx, run) if child.status is RunStatus.SUCCEEDED]
    if isinstance(block, Loop) or (isinstance(block, Parallel) and not block.first_wins):
        lines = [f"… {len(done) - _PARTS_SHOWN:,} more"] if len(done) > _PARTS_SHOWN else []
        for part in done[-_PARTS_SHOWN:]:
            last_line = (await _summary(tx, plan, part) or "done").strip().rpartition("\n")[2]
            lines.append(f"{part.path.rpartition('/')[2]}: {one_line(last_line, 200)}")
        return "\n".join(lines) or None
    worked = [child for child in done if child.task_id or plan.step_at(child.path).block]
    worked = [child for child in worked if not plan.step_at(child.path).always] or worked
    return await _summary(tx, plan, worked[-1]) if worked else None
