"""The pages of flows, and of one flow."""

from typing import Any

from fastapi import APIRouter, Request, Response

from bot.web.common import After, TheLedger
from bot.web.ui import questions
from bot.web.ui.paging import ONE_MORE, Page
from bot.web.ui.rendering import render
from ledger import approvals
from ledger.flows import lookup
from ledger.flows.records import FlowStatus
from ledger.flows.steps import progress_of
from ledger.tasks import related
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
    return render(request, "flow.html", **await ledger.read(_about_flow, ref))


async def _about_flow(tx: Tx, ref: str) -> dict[str, Any]:
    flow = await lookup.find(tx, ref)
    steps, own = progress_of(flow), await related.newest_in_flow(tx, flow.flow_id, ONE_MORE)
    permissions = await approvals.of_tasks(tx, [task.task_id for task in own])
    return {
        "flow": flow,
        "steps": steps,
        "step_tasks": {task.task_id: task for task in await related.with_ids(tx, [step.task_id for step in steps])},
        "page": Page(own),
        "questions": await questions.of(tx, [*await approvals.of_flow(tx, flow.flow_id), *permissions]),
    }
