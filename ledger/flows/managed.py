"""Flows that an outside controller drives, one revision at a time."""

import json
from collections.abc import Mapping
from typing import Any

from ledger.errors import Conflict, Invalid
from ledger.flows import records, transitions
from ledger.flows.records import Flow, FlowStatus, SyncMode
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import Status
from ledger.transaction import Tx
from taskbell_client.text import one_line


class Stale(Conflict):
    def __init__(self, message: str, current: Flow) -> None:
        super().__init__(message)
        self.current = current


def columns_for(tx: Tx, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Turn a patch into column values. Only what is named changes, and None clears it."""
    columns = {}
    if "current_step" in changes:
        columns["current_step"] = one_line(tx.scrub(changes["current_step"] or ""), 200) or None
    if "state_json" in changes:
        columns["state_json"] = transitions.checked_json(changes["state_json"], "A flow's state")
    if "wait_json" in changes:
        until = (changes["wait_json"] or {}).get("until")
        if until is not None and not (type(until) is int and 0 <= until < 2**53):
            raise Invalid("waitJson.until must be a time in epoch milliseconds.")
        if not isinstance((changes["wait_json"] or {}).get("event") or "", str):
            raise Invalid("waitJson.event must be a string.")
        columns["wait_json"] = transitions.checked_json(changes["wait_json"], "A flow's wait")
    return columns


async def patch(
    tx: Tx, flow: Flow, expected_revision: int, changes: Mapping[str, Any], writer_id: str | None = None
) -> Flow:
    """Apply the changes to that revision. With a `writer_id` it is safe to repeat, whoever has written since."""
    if writer_id is None:
        return await _patch(tx, flow, expected_revision, changes)
    writer = {"flow_id": flow.flow_id, "writer_id": writer_id}
    last = "SELECT patched_revision FROM flow_writers WHERE flow_id = :flow_id AND writer_id = :writer_id"
    if await tx.value(last, **writer) == expected_revision:
        return flow
    patched = await _patch(tx, flow, expected_revision, changes)
    await tx.run(
        """INSERT INTO flow_writers (flow_id, writer_id, patched_revision) VALUES (:flow_id, :writer_id, :revision)
           ON CONFLICT (flow_id, writer_id) DO UPDATE SET patched_revision = excluded.patched_revision""",
        **writer,
        revision=expected_revision,
    )
    return patched


async def _patch(tx: Tx, flow: Flow, expected_revision: int, changes: Mapping[str, Any]) -> Flow:
    if flow.sync_mode is SyncMode.TASK_MIRRORED or flow.runs_steps:
        raise Stale(f"Flow {flow.flow_id} is driven by Taskbell, so it cannot be patched.", flow)
    if flow.revision != expected_revision:
        raise Stale(f"Flow {flow.flow_id} is at revision {flow.revision}, not {expected_revision}.", flow)
    if flow.cancel_requested_at or not flow.is_live:
        raise Stale(f"Flow {flow.flow_id} has ended or was cancelled, so it cannot be changed.", flow)
    columns = columns_for(tx, changes)
    if "wait_json" in changes:  # Its controller has seen the signal that ended the last wait.
        columns["signals_json"] = json.dumps(transitions.untaken_signals(flow))
    status = FlowStatus(changes.get("status") or (FlowStatus.WAITING if changes.get("wait_json") else flow.status))
    if status is FlowStatus.WAITING and not (changes.get("status") or changes.get("wait_json", True)):
        status = FlowStatus.RUNNING
    if status.is_live and (changes.get("summary") or changes.get("error")):
        raise Invalid("summary and error go with a status that ends the flow.")
    if status is not FlowStatus.BLOCKED and (changes.get("blocked_summary") or changes.get("blocked_task_id")):
        raise Invalid("blockedSummary and blockedTaskId go with the status blocked.")
    if status is FlowStatus.CANCELLED:
        return await transitions.cancel(
            tx, await records.update(tx, flow, **columns), changes.get("error") or "Cancelled by its controller."
        )
    if not status.is_live:
        return await transitions.end(
            tx, flow, Outcome(Status(status), changes.get("summary"), changes.get("error")), **columns
        )
    if status is FlowStatus.BLOCKED:
        blocked = (changes.get(name, getattr(flow, name)) for name in ("blocked_task_id", "blocked_summary"))
        return await transitions.block(tx, flow, *blocked, **columns)
    if status is not FlowStatus.WAITING:
        columns.setdefault("wait_json", None)
    return await settle_wait(
        tx, await transitions.change(tx, flow, status=status, blocked_task_id=None, blocked_summary=None, **columns)
    )


async def settle_wait(tx: Tx, flow: Flow) -> Flow:
    """End a flow's wait if its `event` has been signalled, or its `until` has come."""
    wait = flow.wait if flow.status is FlowStatus.WAITING else {}
    until = wait["until"] if type(wait.get("until")) is int else None
    signals = transitions.with_signal_taken(flow, wait.get("event"))
    if signals or (until is not None and until <= tx.now):
        values = {"wait_json": None, "wake_at": None, "signals_json": signals or flow.signals_json}
        return await transitions.change(tx, flow, status=FlowStatus.RUNNING, **values)
    await records.wake(tx, flow.flow_id, until)
    return flow
