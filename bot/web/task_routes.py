"""The task routes of the HTTP API. The POST calls are only described here: `task_calls` answers them."""

from contextlib import AsyncExitStack
from inspect import Parameter, Signature
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import JSONResponse

from bot.operations import task_logs, task_reports, views
from bot.operations.calls import Name
from bot.web import responses, task_calls
from bot.web.common import BYTES, After, IdempotencyKey, PageSize, TheCaller, TheLedger, guarded_router, next_cursor
from bot.web.downloads import download
from bot.web.responses import answering
from bot.web.uploads import received
from ledger.errors import Invalid
from ledger.tasks import files, listing
from ledger.tasks import lookup as lookups
from ledger.tasks.records import Runtime, Status
from ledger.transaction import Tx
from taskbell_client.durations import parse_duration

Lookup = Annotated[
    str, Path(max_length=task_calls.MAX_LOOKUP, description="A task id, its start, a run id or a session key.")
]

router = guarded_router("/v1/tasks")
batch_router = guarded_router(task_calls.BATCH_PATH)


def _describe_post(on: APIRouter, path: str, parameters: dict[str, Any], **details: Any) -> None:
    """Put a call that the guard answers into the OpenAPI description."""

    def endpoint() -> None:
        raise AssertionError("The guard answers this call.")

    endpoint.__signature__ = Signature(  # type: ignore[attr-defined]
        [
            Parameter(
                name,
                Parameter.KEYWORD_ONLY,
                annotation=kind,
                default=None if kind is IdempotencyKey else Parameter.empty,
            )
            for name, kind in {"caller": TheCaller, **parameters}.items()
            if kind
        ]
    )
    on.add_api_route(path, endpoint, methods=["POST"], **details)


_describe_post(
    router,
    "",
    {"body": task_reports.Create, "idempotency_key": IdempotencyKey},
    name="create_task",
    description="Answers 201, or 200 with the same task when this caller has used the `Idempotency-Key` before.",
    status_code=201,
    responses=answering(responses.Task, 201) | answering(responses.Task),
)
for _word, _action in task_calls.ACTIONS.items():
    _describe_post(
        router,
        f"/{{lookup}}/{_word}",
        {"lookup": Lookup, "body": _action.body},
        name=_action.name,
        description=_action.description,
        responses=answering(responses.Task),
    )
_describe_post(
    batch_router,
    "",
    {"body": task_calls.Calls},
    name="batch",
    description="Make several task calls in order, in one commit. A refused call spoils no other.",
    responses=answering(responses.BatchResults),
)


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
    async def in_full(tx: Tx) -> dict[str, Any]:
        task = await lookups.find(tx, lookup, caller.scope)
        return await views.task_in_full(tx, task, with_addresses=caller.token is None)

    return JSONResponse(await ledger.read(in_full))


@router.put("/{lookup}/files/{name}", responses=answering(responses.StoredFile), openapi_extra={"requestBody": BYTES})
async def put_file(ledger: TheLedger, caller: TheCaller, lookup: Lookup, name: str, request: Request) -> Response:
    """Up to 50 MiB. The file named `log` is the task's log. Any other is sent with its result."""
    files.check_name(name)
    await ledger.read(lookups.find, lookup, caller.scope, to_change=True)
    async with AsyncExitStack() as stack:
        data = await stack.enter_async_context(received(request))
        if name in files.MASKED:
            data = stack.enter_context(await task_logs.scrubbed(data, ledger.rules().scrub))
            await task_logs.keep_end(data, files.MAX_FILE_BYTES)  # Masks can make it longer.
        stored = await task_reports.store_file(ledger, caller, lookup, name, data)
    return JSONResponse({"taskId": stored.task_id, "name": stored.name, "size": stored.size})


@router.get("/{lookup}/files/{name}", response_class=Response, responses={200: BYTES})
async def get_file(ledger: TheLedger, caller: TheCaller, lookup: Lookup, name: str) -> Response:
    return await download(ledger, await ledger.read(lookups.find, lookup, caller.scope), name)
