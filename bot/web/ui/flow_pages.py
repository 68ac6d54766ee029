"""The pages of flows, and of one flow."""

from fastapi import APIRouter, Request, Response

from bot.web.common import After, TheLedger
from bot.web.ui import questions
from bot.web.ui.paging import ONE_MORE, Page
from bot.web.ui.rendering import render
from ledger import approvals
from ledger.flows import lookup
from ledger.flows.records import Flow, FlowStatus
from ledger.flows.steps import progress_of
from ledger.tasks import related
from ledger.tasks.records import Task
from ledger.transaction import Tx

router = APIRouter()


@router.get("/flows")
async def list_flows(request: Request, ledger: TheLedger, after: After, status: FlowStatus | None = None) -> Response:
    page = Page(await ledger.read(lookup.page, status, ONE_MORE, after))
    return render(
        request,
        "flows.html",
        page=page,
        status=status,
        statuses=FlowStatus,
        steps={flow.flow_id: progress_of(flow) for flow in page.shown},
        questions=await ledger.read(questions.most_urgent),
    )


@router.get("/flows/{ref}")
async def show_flow(request: Request, ledger: TheLedger, ref: str) -> Response:
    flow = await ledger.read(lookup.find, ref)
    steps = progress_of(flow)
    own = await ledger.read(related.newest_in_flow, flow.flow_id, ONE_MORE)
    step_tasks = await ledger.read(related.with_ids, [step.task_id for step in steps])
    return render(
        request,
        "flow.html",
        flow=flow,
        steps=steps,
        step_tasks={task.task_id: task for task in step_tasks},
        page=Page(own),
        questions=await ledger.read(_questions_of, flow, own),
    )


async def _questions_of(tx: Tx, flow: Flow, own: list[Task]) -> list[questions.Question]:
    """Return the flow's approvals, and the permissions that its agents asked for."""
    permissions = await approvals.of_tasks(tx, [task.task_id for task in own])
    return await questions.of(tx, [*await approvals.of_flow(tx, flow.flow_id), *permissions])
