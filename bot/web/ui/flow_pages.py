"""The pages of flows, and of one flow."""

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from bot.web.common import After, TheLedger
from bot.web.ui import questions
from bot.web.ui.paging import ONE_MORE, Page
from bot.web.ui.rendering import render
from ledger import approvals
from ledger.flows import lookup
from ledger.flows.plan import Plan, Step
from ledger.flows.records import Flow, FlowStatus
from ledger.tasks import records as tasks
from ledger.tasks.lookup import NEWEST_FIRST
from ledger.tasks.records import Task
from ledger.transaction import Tx

router = APIRouter()


@dataclass(frozen=True)
class DrawnStep:
    """All that a page learns of a step. Its command and environment stay in the plan."""

    id: str
    status: str
    kind: str
    task_id: str | None
    verdict: str


@router.get("/flows")
async def list_flows(request: Request, ledger: TheLedger, after: After, status: FlowStatus | None = None) -> Response:
    page = Page(await ledger.read(lookup.page, status, ONE_MORE, after))
    return render(
        request,
        "flows.html",
        page=page,
        status=status,
        statuses=FlowStatus,
        steps={flow.flow_id: _steps_of(flow) for flow in page.shown},
        questions=await ledger.read(questions.most_urgent),
    )


@router.get("/flows/{ref}")
async def show_flow(request: Request, ledger: TheLedger, ref: str) -> Response:
    flow = await ledger.read(lookup.find, ref)
    steps = _steps_of(flow)
    own = await ledger.read(tasks.select, f"parent_flow_id = :id {NEWEST_FIRST} LIMIT {ONE_MORE}", id=flow.flow_id)
    return render(
        request,
        "flow.html",
        flow=flow,
        steps=steps,
        step_tasks=await ledger.read(_tasks_of, steps),
        page=Page(own),
        questions=await ledger.read(_questions_of, flow, own),
    )


async def _questions_of(tx: Tx, flow: Flow, own: list[Task]) -> list[questions.Question]:
    """Its own approvals, and the permissions that its agents asked for."""
    permissions = await approvals.of_tasks(tx, [task.task_id for task in own])
    return await questions.of(tx, [*await approvals.of_flow(tx, flow.flow_id), *permissions])


async def _tasks_of(tx: Tx, steps: list[DrawnStep]) -> dict[str, Task]:
    ids = [step.task_id for step in steps if step.task_id]
    return {task.task_id: task for task in await tasks.select(tx, "task_id IN :ids", ids=ids)}


def _steps_of(flow: Flow) -> list[DrawnStep]:
    """A flow that an outside controller drives has no plan, and so none."""
    if not (flow.plan_json and flow.is_readable):
        return []
    reached = (flow.state or {}).get("steps", {})
    drawn = []
    for step in Plan.from_json(flow.plan_json).steps:
        record = reached.get(step.id, {})
        unfinished = flow.status if step.id == flow.current_step else "pending"
        status = "skipped" if step.skipped else FlowStatus.SUCCEEDED if record.get("done") else unfinished
        drawn.append(DrawnStep(step.id, status, _kind_of(step), record.get("taskId"), record.get("verdict", "")))
    return drawn


def _kind_of(step: Step) -> str:
    return "approval" if step.gate else "wait" if step.wait else ""
