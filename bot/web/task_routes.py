"""The task calls of the HTTP API."""

from contextlib import ExitStack
from typing import Annotated

from fastapi import Path, Query, Request, Response
from fastapi.responses import JSONResponse

from bot.durations import parse_duration
from bot.operations import task_logs, task_reports, views
from bot.operations.task_reports import Name
from bot.web import responses
from bot.web.common import After, IdempotencyKey, PageSize, TheCaller, TheLedger, guarded_router, next_cursor
from bot.web.downloads import download
from bot.web.guard import body_of
from bot.web.responses import answering
from ledger import file_transfers
from ledger.database import Ledger
from ledger.errors import Invalid
from ledger.tasks import files, listing
from ledger.tasks import lookup as lookups
from ledger.tasks.records import Runtime, Status, Task

Lookup = Annotated[str, Path(max_length=255, description="A task id, its start, a run id or a session key.")]
_UPLOAD_SECONDS = 60
_BYTES = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}

router = guarded_router("/v1/tasks")


def _answer(ledger: Ledger, task: Task, status: int = 200) -> Response:
    return JSONResponse(task.to_json(ledger.rules().people), status)


@router.post("", status_code=201, responses=answering(responses.Task, 201) | answering(responses.Task))
async def create_task(
    ledger: TheLedger, caller: TheCaller, body: task_reports.Create, idempotency_key: IdempotencyKey = None
) -> Response:
    """Answers 201, or 200 with the same task when this caller has used the `Idempotency-Key` before."""
    task, is_new = await ledger.write(task_reports.create, caller, body, idempotency_key)
    return _answer(ledger, task, 201 if is_new else 200)


@router.get("", responses=answering(responses.TaskPage))
async def list_tasks(
    ledger: TheLedger,
    caller: TheCaller,
    after: After,
    runtime: Runtime | None = None,
    status: Status | None = None,
    session: Annotated[Name | None, Query()] = None,
    since: Annotated[Name | None, Query(description="A duration, such as `2h`.")] = None,
    limit: PageSize = 50,
) -> Response:
    """Newest first. While there is a `nextCursor`, pass it as `cursor` for the next page."""
    try:
        wanted = listing.Filter(
            runtime, status, session, ledger.clock() - parse_duration(since) if since else None, caller.scope
        )
    except ValueError as error:
        raise Invalid(f"since: {error}") from None
    found = await ledger.read(listing.page, wanted, limit + 1, after)
    page = found[:limit]
    more = next_cursor(page[-1].created_at, page[-1].seq) if len(found) > limit else {}
    tasks = [task.to_json(ledger.rules().people) for task in page]
    return JSONResponse({"count": len(page), "runtime": runtime, "status": status, "tasks": tasks, **more})


@router.get("/{lookup}", responses=answering(responses.TaskInFull))
async def show_task(ledger: TheLedger, caller: TheCaller, lookup: Lookup) -> Response:
    task = await ledger.read(lookups.find, lookup, caller.scope)
    return JSONResponse(await ledger.read(views.task_in_full, task, with_addresses=caller.token is None))


@router.post("/{lookup}/start", responses=answering(responses.Task))
async def start_task(ledger: TheLedger, caller: TheCaller, lookup: Lookup, body: task_reports.Start) -> Response:
    return _answer(ledger, await ledger.write(task_reports.start, caller, lookup, body))


@router.post("/{lookup}/progress", responses=answering(responses.Task))
async def report_progress(ledger: TheLedger, caller: TheCaller, lookup: Lookup, body: task_reports.Advance) -> Response:
    """An empty body renews the lease. If the answer's status is `cancelled` or `timed_out`, stop the work."""
    return _answer(ledger, await ledger.write(task_reports.advance, caller, lookup, body))


@router.post("/{lookup}/finish", responses=answering(responses.Task))
async def finish_task(ledger: TheLedger, caller: TheCaller, lookup: Lookup, body: task_reports.Finish) -> Response:
    """The first terminal status stands. A later result goes into the timeline."""
    return _answer(ledger, await ledger.write(task_reports.finish, caller, lookup, body))


@router.post("/{lookup}/cancel", responses=answering(responses.Task))
async def cancel_task(ledger: TheLedger, caller: TheCaller, lookup: Lookup) -> Response:
    return _answer(ledger, await ledger.write(task_reports.cancel, caller, lookup))


@router.put("/{lookup}/files/{name}", responses=answering(responses.StoredFile), openapi_extra={"requestBody": _BYTES})
async def put_file(ledger: TheLedger, caller: TheCaller, lookup: Lookup, name: str, request: Request) -> Response:
    """Up to 50 MiB. The file named `log` is the task's log. Any other is sent with its result."""
    files.check_name(name)
    await ledger.read(lookups.find, lookup, caller.scope, to_change=True)
    with ExitStack() as stack:
        data = stack.enter_context(file_transfers.temporary_file())
        async for piece in body_of(request, files.MAX_FILE_BYTES, "A file is limited to 50 MiB.", _UPLOAD_SECONDS):
            await file_transfers.write(data, piece)
        if name == files.LOG:
            data = stack.enter_context(await task_logs.scrubbed(data, ledger.rules().scrub))
            await task_logs.keep_end(data, files.MAX_FILE_BYTES)  # Masks can make it longer.
        stored = await task_reports.store_file(ledger, caller, lookup, name, data)
    return JSONResponse({"taskId": stored.task_id, "name": stored.name, "size": stored.size})


@router.get("/{lookup}/files/{name}", response_class=Response, responses={200: _BYTES})
async def get_file(ledger: TheLedger, caller: TheCaller, lookup: Lookup, name: str) -> Response:
    return await download(ledger, await ledger.read(lookups.find, lookup, caller.scope), name)
