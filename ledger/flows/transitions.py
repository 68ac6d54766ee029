"""Change a flow's status, and enqueue the notice that goes with it."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from ledger import approvals
from ledger.delivery import live_cards, notices
from ledger.delivery.notices import NoticeKind, NoticePayload
from ledger.errors import Conflict, Invalid, TooLarge
from ledger.flows import records, runs
from ledger.flows.records import LIVE, Flow, FlowStatus, SyncMode
from ledger.flows.runs import RunStatus
from ledger.tasks import outcomes, ownership, transitions
from ledger.tasks import records as tasks
from ledger.tasks.outcomes import Outcome
from ledger.tasks.ownership import Requester
from ledger.tasks.records import MAX_TASK_BYTES, NotifyPolicy, Status, Task
from ledger.transaction import Tx

MAX_SIGNALS = 100
changed: list[Callable[[Tx, Flow], Awaitable[None]]] = []  # Filled by `features`.


async def create(
    tx: Tx, goal: str, controller_id: str, requester: Requester, parent: Task | None = None, **values: Any
) -> Flow:
    if len(goal.encode(errors="replace")) > MAX_TASK_BYTES:
        raise TooLarge("A flow's goal is limited to 256 KiB.")
    if not (goal := tx.scrub(goal).strip()):
        raise Invalid("A flow needs a goal.")
    whose = await ownership.columns(tx, requester, parent)
    flow = await records.insert(
        tx, **whose, sync_mode=SyncMode.MANAGED, goal=goal, controller_id=controller_id, **values
    )
    return await _show_change(tx, flow)


async def change(tx: Tx, flow: Flow, **values: Any) -> Flow:
    """Update a flow, and mark its live card as outdated."""
    return await _show_change(tx, await records.update(tx, flow, **values))


async def _show_change(tx: Tx, flow: Flow) -> Flow:
    await live_cards.mark_outdated(tx, flow)
    for hook in changed:
        await hook(tx, flow)
    return flow


async def block(tx: Tx, flow: Flow, task_id: str | None, summary: str | None, **values: Any) -> Flow:
    is_news = flow.status is not FlowStatus.BLOCKED
    values |= {"blocked_task_id": task_id, "blocked_summary": outcomes.shown_text(tx, summary), "wake_at": None}
    flow = await change(tx, flow, **values | {"status": FlowStatus.BLOCKED})
    if flow.runs_steps:
        await runs.close_all(tx, flow.flow_id, RunStatus.BLOCKED)
    if is_news:
        await _report(tx, flow, Outcome(Status.FAILED, error=f"It is blocked. {flow.blocked_summary or ''}".strip()))
    return flow


async def end(tx: Tx, flow: Flow, outcome: Outcome, **values: Any) -> Flow:
    """The one function that ends a flow."""
    outcome = outcomes.scrubbed(tx, outcome)
    status = FlowStatus.FAILED if outcome.status is Status.TIMED_OUT else FlowStatus(outcome.status)
    values |= {"summary": outcome.summary, "error": outcome.error, "wait_json": None, "wake_at": None}
    flow = await change(tx, flow, **values | {"status": status, "ended_at": tx.now})
    if flow.runs_steps:
        await runs.close_all(tx, flow.flow_id, RunStatus.CANCELLED)
    await approvals.withdraw(tx, flow.link)
    await _report(tx, flow, outcome)
    return flow


async def cancel(tx: Tx, flow: Flow, reason: str) -> Flow:
    """Store the intent, cancel the active tasks, and end the flow, in one transaction. Safe to repeat."""
    if not flow.is_live:
        return flow
    unreadable = {column: None for column in records.JSON_COLUMNS if not records.is_json(getattr(flow, column))}
    await records.update(tx, flow, cancel_requested_at=flow.cancel_requested_at or tx.now, **unreadable)
    for task in await tasks.select(tx, f"parent_flow_id = :id AND {tasks.ACTIVE} ORDER BY seq", id=flow.flow_id):
        await transitions.end(tx, await tasks.get(tx, task.task_id), Outcome(Status.CANCELLED, error=reason))
    flow = await records.get(tx, flow.flow_id)
    return await end(tx, flow, Outcome(Status.CANCELLED, error=reason)) if flow.is_live else flow


async def add_signal(tx: Tx, flow: Flow, event: str, payload: Any = None) -> Flow:
    """Store a signal until the flow waits for it, so that an early one is not lost."""
    if flow.sync_mode is SyncMode.TASK_MIRRORED or not flow.is_live:
        why = "only mirrors a task" if flow.is_live else f"has ended ({flow.status})"
        raise Conflict(f"Flow {flow.flow_id} {why}, so it takes no signal.")
    at = max([tx.now, *(signal["at"] + 1 for signal in flow.signals)])  # A unique time distinguishes equal signals.
    signals = [*flow.signals, {"event": event, "at": at} | ({} if payload is None else {"payload": payload})]
    if len(untaken_signals(flow)) >= MAX_SIGNALS:
        raise TooLarge(f"Flow {flow.flow_id} already has {MAX_SIGNALS} signals that it has not waited for.")
    return await records.update(tx, flow, signals_json=checked_json(signals[-MAX_SIGNALS:], "A flow's list of signals"))


def untaken_signals(flow: Flow) -> list[dict[str, Any]]:
    return [signal for signal in flow.signals if not signal.get("taken")]


def with_signal_taken(flow: Flow, event: object) -> str | None:
    """Return the flow's signals as JSON, with the oldest untaken one of this name taken. None if there is none."""
    signals = untaken_signals(flow)
    for signal in signals:
        if signal["event"] == event:
            signal["taken"] = True
            return json.dumps(signals)
    return None


def checked_json(value: Any, what: str) -> str | None:
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except ValueError:
        raise Invalid(f"{what} holds a number that JSON does not have.") from None
    if len(text.encode()) > MAX_TASK_BYTES:
        raise TooLarge(f"{what} is limited to 256 KiB.")
    return None if value is None else text


async def _report(tx: Tx, flow: Flow, outcome: Outcome) -> None:
    """Notify that a flow has ended or is blocked, end its cron run, and wake the flows that queue behind it."""
    if flow.pool:
        await tx.run(
            f"UPDATE flow_runs SET wake_at = :now WHERE {LIVE} AND status = 'queued' AND pool = :pool", pool=flow.pool
        )
    for run in await tasks.select(tx, "task_id = :id", id=flow.source_task_id):
        # Nobody chose to let a question expire, so for a cron job that is a failure.
        questions = await approvals.select(tx, "flow_id = :id", id=flow.flow_id)
        has_expired = flow.status is FlowStatus.CANCELLED and any(each.has_expired for each in questions)
        run_outcome = replace(outcome, status=Status.TIMED_OUT) if has_expired else outcome
        await transitions.end(tx, await tasks.update(tx, run, is_command=True), run_outcome)
    if flow.notify_policy is NotifyPolicy.SILENT or flow.imported or flow.source_task_id:
        return
    blocked = flow.status is FlowStatus.BLOCKED
    text, output = flow.blocked_summary if blocked else outcome.error, outcome.summary
    if flow.runs_steps:
        text, _, printed = (text or "").partition("\n")
        output = printed or output
    else:
        text, output = "\n".join(filter(None, (text, output))), None
    payload = NoticePayload(
        title=flow.title,
        ref=flow.flow_id,
        status=outcome.status,
        duration=flow.duration(tx.now),
        text=text,
        output=output or "",
        blocked=blocked,
        retry=flow.can_be_retried,
        mentions=[flow.requested_by] if flow.asked_in_chat or outcome.status.is_failure else [],
    )
    await notices.enqueue(
        tx,
        NoticeKind.FLOW_RESULT,
        payload,
        session_key=flow.requester_session_key,
        requester=flow.requested_by,
        origin=flow.origin,
        flow_id=flow.flow_id,
    )
