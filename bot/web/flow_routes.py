"""The flow calls of the HTTP API."""

from typing import Annotated

from fastapi import Path, Response
from fastapi.responses import JSONResponse

from bot.operations import flow_reports, views
from bot.operations.calls import Body, Caller
from bot.operations.cancel import cancel
from bot.web import responses
from bot.web.common import After, IdempotencyKey, PageSize, TheCaller, TheLedger, guarded_router, next_cursor
from bot.web.responses import answering
from ledger.database import Ledger
from ledger.flows import lookup as lookups
from ledger.flows.managed import Stale
from ledger.flows.records import Flow, FlowStatus
from ledger.people import quotas
from ledger.transaction import Tx

Lookup = Annotated[str, Path(max_length=255, description="A flow id, its start, or its owner's session key.")]

_SMALL_CHANGE = 2048

router = guarded_router("/v1/flows")


async def _answer(ledger: Ledger, caller: Caller, flow: Flow, status: int = 200, **more: str) -> Response:
    return JSONResponse(await ledger.read(views.flow_in_full, flow, caller.scope) | more, status)


async def _check_quota(ledger: Ledger, caller: Caller, body: Body) -> None:
    """Refuse a large change from a token at its quota. A small one passes, so that it can still end its flows."""
    if caller.token and len(body.model_dump_json()) > _SMALL_CHANGE:
        await ledger.read(quotas.require_room_for_text, caller.creator)


@router.post("", status_code=201, responses=answering(responses.Flow, 201) | answering(responses.Flow))
async def create_flow(
    ledger: TheLedger, caller: TheCaller, body: flow_reports.CreateFlow, idempotency_key: IdempotencyKey = None
) -> Response:
    """Answers 201, or 200 with the same flow when this caller has used the `Idempotency-Key` before."""
    flow, is_new = await ledger.write(flow_reports.create, caller, body, idempotency_key)
    return await _answer(ledger, caller, flow, 201 if is_new else 200)


@router.get("", responses=answering(responses.FlowPage))
async def list_flows(
    ledger: TheLedger, caller: TheCaller, after: After, status: FlowStatus | None = None, limit: PageSize = 50
) -> Response:
    async def read(tx: Tx) -> Response:
        found = await lookups.page(tx, status, limit + 1, after, caller.scope)
        page = [await views.flow_in_full(tx, flow, caller.scope) for flow in found[:limit]]
        more = next_cursor(found[-2].created_at, found[-2].seq) if len(found) > limit else {}
        return JSONResponse({"count": len(page), "status": status, "flows": page, **more})

    return await ledger.read(read)


@router.get("/{lookup}", responses=answering(responses.Flow))
async def show_flow(ledger: TheLedger, caller: TheCaller, lookup: Lookup) -> Response:
    async def read(tx: Tx) -> Response:
        return JSONResponse(await views.flow_in_full(tx, await lookups.find(tx, lookup, caller.scope), caller.scope))

    return await ledger.read(read)


@router.patch("/{lookup}", responses=answering(responses.Flow))
async def patch_flow(ledger: TheLedger, caller: TheCaller, lookup: Lookup, body: flow_reports.PatchFlow) -> Response:
    """Change a flow. A stale revision gets 409 with the current flow, whose `error` then says why."""
    await _check_quota(ledger, caller, body)
    try:
        return await _answer(ledger, caller, await ledger.write(flow_reports.patch, caller, lookup, body))
    except Stale as stale:
        return await _answer(ledger, caller, stale.current, 409, error=str(stale))


@router.post("/{lookup}/cancel", responses=answering(responses.Flow))
async def cancel_flow(ledger: TheLedger, caller: TheCaller, lookup: Lookup) -> Response:
    cancellation = await ledger.write(cancel, caller.access, lookup, lookups.find)
    return await _answer(ledger, caller, cancellation.subject)


@router.post("/{lookup}/signal", responses=answering(responses.Flow))
async def signal_flow(ledger: TheLedger, caller: TheCaller, lookup: Lookup, body: flow_reports.Signal) -> Response:
    """Send a flow an event. One that comes before its wait is kept for it."""
    await _check_quota(ledger, caller, body)
    return await _answer(ledger, caller, await ledger.write(flow_reports.signal, caller, lookup, body))
