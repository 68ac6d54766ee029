"""How far each step of a step file's flow has got."""

from dataclasses import dataclass

from ledger.flows.plan import Step
from ledger.flows.records import Flow, FlowStatus

PENDING = "pending"
SKIPPED = "skipped"


@dataclass(frozen=True)
class StepProgress:
    """All that a card or page may show of a step. Its command and environment stay in the plan."""

    id: str
    status: str  # `PENDING`, `SKIPPED`, succeeded, or for the current step the flow's own status.
    kind: str  # "approval", "wait", or empty.
    is_done: bool
    task_id: str | None
    verdict: str


def progress_of(flow: Flow) -> list[StepProgress]:
    """Return each step in order. A flow that an outside controller drives has none."""
    if (plan := flow.plan) is None:
        return []
    reached = (flow.state or {}).get("steps", {})

    def progress(step: Step) -> StepProgress:
        record = reached.get(step.id, {})
        is_done, unfinished = bool(record.get("done")), flow.status if step.id == flow.current_step else PENDING
        status = SKIPPED if step.skipped else FlowStatus.SUCCEEDED if is_done else unfinished
        kind = "approval" if step.gate else "wait" if step.wait else ""
        return StepProgress(step.id, status, kind, is_done, record.get("taskId"), record.get("verdict", ""))

    return list(map(progress, plan.steps))
