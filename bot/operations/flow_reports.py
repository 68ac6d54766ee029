"""Create and change the flows of an outside controller."""

from typing import Any, Literal

from pydantic import Field

from bot.operations.calls import Body, Caller, Name, Placed, requester_of
from ledger.flows import actions, lookup, managed, transitions
from ledger.flows.records import Flow, FlowStatus
from ledger.tasks.records import NotifyPolicy
from ledger.transaction import Tx

_WAIT = "Any object. `until` (epoch milliseconds) or a signal named as `event` sets the flow running again."
_WRITER = "Names this writer. Its last patch, sent again after a lost answer, gets 200 and is not applied again."


class CreateFlow(Placed):
    goal: str
    controller_id: Name
    status: Literal["queued", "running"] = "queued"
    notify_policy: NotifyPolicy | None = None
    current_step: str | None = None
    state_json: Any = Field(default=None, description="Any JSON, up to 256 KiB.")


class PatchFlow(Body):
    """Only the fields that are given change, and null clears one."""

    expected_revision: int
    writer_id: Name | None = Field(default=None, description=_WRITER)
    status: FlowStatus | None = None
    current_step: str | None = None
    state_json: Any = None
    wait_json: dict[str, Any] | None = Field(default=None, description=_WAIT)
    blocked_task_id: Name | None = None
    blocked_summary: str | None = None
    summary: str | None = None
    error: str | None = None


class Signal(Body):
    event: Name
    payload: Any = None


async def create(tx: Tx, caller: Caller, body: CreateFlow, key: str | None) -> tuple[Flow, bool]:
    """Create a flow, or find the one with this key. Return it, and whether it is new."""
    if earlier := await lookup.with_key(tx, caller.creator, key):
        return earlier, False
    requester = await requester_of(tx, caller, body, key)
    policy = body.notify_policy or (NotifyPolicy.DONE_ONLY if requester.names_a_place else NotifyPolicy.SILENT)
    columns = managed.columns_for(tx, {"current_step": body.current_step, "state_json": body.state_json})
    return await transitions.create(
        tx, body.goal, body.controller_id, requester, status=body.status, notify_policy=policy, **columns
    ), True


async def patch(tx: Tx, caller: Caller, name: str, body: PatchFlow) -> Flow:
    changes = {field: getattr(body, field) for field in body.model_fields_set}
    return await managed.patch(tx, await _held(tx, caller, name), body.expected_revision, changes, body.writer_id)


async def signal(tx: Tx, caller: Caller, name: str, body: Signal) -> Flow:
    return await actions.signal(tx, await _held(tx, caller, name), body.event, body.payload)


async def _held(tx: Tx, caller: Caller, name: str) -> Flow:
    return await lookup.find(tx, name, caller.scope, to_change=True)
