"""The Health page."""

from fastapi import APIRouter, Request, Response

from bot.operations import trouble, views
from bot.web.common import TheLedger
from bot.web.ui.paging import ONE_MORE, PAGE_SIZE
from bot.web.ui.rendering import render
from ledger.delivery import standing
from ledger.maintenance import audit

router = APIRouter()


@router.get("/health")
async def show_health(request: Request, ledger: TheLedger) -> Response:
    findings = await ledger.read(audit.findings, limit=ONE_MORE)
    backlogs = await ledger.read(standing.backlogs)
    return render(
        request,
        "health.html",
        service=await ledger.read(views.running_service),
        nodes=await ledger.read(views.running_services),
        backlogs=backlogs,
        waiting=await ledger.read(trouble.waiting, backlogs[:PAGE_SIZE]),
        findings=findings[:PAGE_SIZE],
        has_more=len(findings) > PAGE_SIZE,
    )
