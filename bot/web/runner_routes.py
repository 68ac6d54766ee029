"""The runner as one file, and the calls that only it makes."""

import asyncio
import sys

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from bot.operations import supervision, task_reports
from bot.web import responses, single_file
from bot.web.common import BYTES, TheCaller, TheLedger, guarded_router
from bot.web.downloads import Download
from bot.web.responses import answering
from bot.web.uploads import received
from ledger import file_transfers
from ledger.tasks import files

router = guarded_router("")


@router.get("/taskbell.pyz", response_class=Response, responses={200: BYTES})
async def get_runner() -> Response:
    """`taskbell run` and the client as one executable file, for Python 3.9 and later."""
    headers = {"Content-Disposition": 'attachment; filename="taskbell.pyz"'}
    return Response(await asyncio.to_thread(single_file.build), headers=headers, media_type="application/octet-stream")


@router.post("/v1/tasks/{lookup}/alert", responses=answering(responses.Task))
async def raise_alert(ledger: TheLedger, caller: TheCaller, lookup: str, body: supervision.Alert) -> Response:
    """Tell the task's chat of trouble, with a Cancel button. It does nothing once the task has ended."""
    task = await ledger.write(supervision.alert, caller, lookup, body)
    return JSONResponse(task.to_json(ledger.rules().people))


@router.post("/v1/tasks/{lookup}/outlook", include_in_schema=False)
async def outlook(ledger: TheLedger, caller: TheCaller, lookup: str) -> Response:
    return JSONResponse(await ledger.read(supervision.outlook, caller, lookup))


@router.post("/v1/tasks/{task_id}/claim", include_in_schema=False)
async def claim(ledger: TheLedger, caller: TheCaller, task_id: str, body: supervision.Claim) -> Response:
    return JSONResponse(await ledger.write(supervision.claim, caller, task_id, body))


@router.get("/v1/tasks/{task_id}/input/{holder}", include_in_schema=False)
async def get_input(ledger: TheLedger, caller: TheCaller, task_id: str, holder: str) -> Response:
    with file_transfers.filled() as copy:
        await supervision.copy_input(ledger, caller, task_id, holder, copy)
    return Download(copy, "input")


@router.put("/v1/tasks/{task_id}/output", include_in_schema=False)
async def put_output(ledger: TheLedger, caller: TheCaller, task_id: str, request: Request) -> Response:
    supervision.require_operator(caller)
    async with received(request, sys.maxsize) as data:
        await supervision.store_output(ledger, caller, task_id, data)
    return JSONResponse({"taskId": task_id})


@router.put("/v1/tasks/{task_id}/masked-log", include_in_schema=False)
async def put_masked_log(ledger: TheLedger, caller: TheCaller, task_id: str, request: Request) -> Response:
    """This machine's supervisor has masked it, and it is masked again whenever it is read."""
    supervision.require_operator(caller)
    async with received(request) as data:
        await task_reports.store_file(ledger, caller, task_id, files.LOG, data)
    return JSONResponse({"taskId": task_id})
