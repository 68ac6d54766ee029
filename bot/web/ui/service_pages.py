"""The Cron and Health pages."""

from fastapi import APIRouter, Request, Response

from bot.operations import trouble, views
from bot.web.common import TheLedger
from bot.web.ui.paging import ONE_MORE, PAGE_SIZE
from bot.web.ui.rendering import render
from ledger.cron import jobs
from ledger.cron import runs as cron_runs
from ledger.delivery import standing
from ledger.maintenance import audit
from ledger.scrubbing import printable

_RUNS_IN_STRIP = 20

router = APIRouter()


@router.get("/cron")
async def list_cron_jobs(request: Request, ledger: TheLedger, after: str = "") -> Response:
    found = await ledger.read(jobs.page, printable(after), ONE_MORE)
    shown = found[:PAGE_SIZE]
    return render(
        request,
        "cron.html",
        jobs=shown,
        runs={job.job_id: await ledger.read(cron_runs.runs_of, job, _RUNS_IN_STRIP) for job in shown},
        has_more=len(found) > PAGE_SIZE,
    )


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
