"""The pages of flows, and of one flow."""

from typing import Any

from fastapi import APIRouter, Request, Response

from bot.presentation import flow_cards
from bot.web.common import After, TheLedger
from bot.web.ui import answers, questions
from bot.web.ui.paging import ONE_MORE, Page
from bot.web.ui.rendering import render
from bot.web.ui.rows import row_facts
from ledger import approvals
from ledger.flows import environment, lookup
from ledger.flows.records import Flow, FlowStatus
from ledger.flows.steps import StepProgress, flattened, progress_of
from ledger.tasks import related
from ledger.transaction import Tx

router = APIRouter()

_ITEMS_SHOWN = 50


@router.get("/flows")
async def list_flows(request: Request, ledger: TheLedger, after: After, status: FlowStatus | None = None) -> Response:
    page = Page(await ledger.read(lookup.page, status, ONE_MORE, after))
    return render(
        request,
        "flows.html",
        page=page,
        status=status,
        statuses=FlowStatus,
        steps=await ledger.read(_steps_of, page.shown),
        **await ledger.read(questions.most_urgent),
        **await row_facts(request, page.shown),
    )


@router.get("/flows/{ref}")
async def show_flow(request: Request, ledger: TheLedger, ref: str) -> Response:
    about = await ledger.read(_about_flow, ref)
    flow, tasks = about["flow"], about["page"].shown
    answer = await answers.formatted(ledger, flow_cards.outcome_text(flow), tasks)
    return render(request, "flow.html", answer=answer, **about, **await row_facts(request, [flow], tasks))


async def _steps_of(tx: Tx, flows: list[Flow]) -> dict[str, list[StepProgress]]:
    return {flow.flow_id: await progress_of(tx, flow, items_shown=0) for flow in flows}


def _arguments(tx: Tx, flow: Flow) -> dict[str, str]:
    if (plan := flow.plan) is None:
        return {}
    scrub = tx.scrub.including(plan.all_secrets)
    return {name: scrub(value) for name, value in environment.shown(plan.values or plan.arguments).items()}


async def _about_flow(tx: Tx, ref: str) -> dict[str, Any]:
    flow = await lookup.find(tx, ref)
    steps, own = await progress_of(tx, flow, _ITEMS_SHOWN), await related.newest_in_flow(tx, flow.flow_id, ONE_MORE)
    every = [step for _, step in flattened(steps)]
    permissions = await approvals.of_tasks(tx, [task.task_id for task in own])
    return {
        "flow": flow,
        "steps": steps,
        "step_tasks": {task.task_id: task for task in await related.with_ids(tx, [step.task_id for step in every])},
        "began_at": min((step.started_at for step in every if step.started_at), default=flow.created_at),
        "arguments": _arguments(tx, flow),
        "page": Page(own),
        "questions": await questions.of(tx, [*await approvals.of_flow(tx, flow.flow_id), *permissions]),
    }
