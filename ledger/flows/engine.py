"""The built-in controller. Each move is one transaction, so a finished step never runs again.

A flow's state holds one record for each step that has been reached: its task, its approval or its wait, and `done`.
"""

import json
import os
from dataclasses import replace
from typing import Any

from ledger import approvals, nodes
from ledger.approvals import Approval
from ledger.delivery.notices import NoticePayload
from ledger.directory import People
from ledger.errors import Conflict, Invalid
from ledger.flows import records, transitions
from ledger.flows.plan import Gate, Plan, Step
from ledger.flows.records import LIVE, STEP_CONTROLLER, Flow, FlowStatus
from ledger.tasks import attempts, creation, files, timeline
from ledger.tasks import records as tasks
from ledger.tasks.attempts import Pool
from ledger.tasks.creation import NewTask
from ledger.tasks.launches import Command, Prompt
from ledger.tasks.outcomes import Outcome
from ledger.tasks.ownership import Requester
from ledger.tasks.records import MAIN, SERVICE, NotifyPolicy, Runtime, Status, Task
from ledger.text import clip, one_line
from ledger.timing import spell_duration
from ledger.transaction import Tx

_PREVIEW_WIDTH = 64 * 1024


def check_approvers(plan: Plan, people: People, requester: str) -> None:
    """Refuse a plan with an approval that nobody could give. `plan` has names, as read; `requester` is an id."""
    for step in plan.with_approver_ids(people).steps:
        if step.gate and not step.skipped and not step.gate.approvers.among(people, requester):
            raise Invalid(
                f"Nobody could approve the step {step.id}: it leaves out the requester, and names nobody else."
            )


async def start(
    tx: Tx, plan: Plan, requester: Requester, *, for_run: Task | None = None, shows_card: bool = True
) -> Flow:
    """Start a step file's flow. `for_run` is a cron run, which then ends with the flow and sends its result."""
    check_approvers(plan, tx.people, requester.requester or (for_run.requested_by if for_run else tx.people.owner))
    if plan.pool and await _count_in(tx, plan.pool, "'queued'") >= attempts.MAX_WAITING:
        raise Conflict(f"{attempts.MAX_WAITING} runs of it are already waiting, so no more are taken.")
    flow = await transitions.create(
        tx,
        tx.scrub.including(plan.secrets)(plan.name),
        STEP_CONTROLLER,
        requester,
        for_run,
        status=FlowStatus.QUEUED,
        notify_policy=NotifyPolicy.STATE_CHANGES if shows_card else NotifyPolicy.SILENT,
        plan_json=plan.with_approver_ids(tx.people).to_json(),
        state_json=json.dumps({"steps": {}} | ({"node": plan.node} if plan.node else {})),
        source_task_id=for_run.task_id if for_run else None,
        pool=plan.pool.name if plan.pool else None,
    )
    return await advance(tx, flow)


async def advance(tx: Tx, flow: Flow) -> Flow:
    """Go on as far as is possible without waiting."""
    if flow.cancel_requested_at:
        return await transitions.cancel(tx, flow, flow.error or "Cancelled.")
    await records.wake(tx, flow.flow_id, None)
    plan = flow.plan if flow.is_live and flow.status is not FlowStatus.BLOCKED else None
    return await _Move(tx, flow, plan).make() if plan else flow


async def retry(tx: Tx, flow: Flow, for_run: Task | None = None) -> Flow:
    """Go on from the step at which the flow failed or was blocked. `for_run` is as for `start`.

    An approval whose deadline has passed is asked for again first.
    """
    if not (flow.can_be_retried and flow.is_readable):
        raise Conflict(
            f"Flow {flow.flow_id} is {flow.status}. Only a step file's flow that failed or is blocked can be retried."
        )
    done = {}
    for step_id, record in flow.state["steps"].items():
        if record.get("done") and not await _approval_has_lapsed(tx, record):
            done[step_id] = record
        elif {"taskId", "approvalId"} <= record.keys():
            done[step_id] = {"taskId": record["taskId"]}  # Its command has run. Only the question is asked again.
    # The earlier steps left their files on one node. Only once that is gone does the flow go on at another.
    node = flow.state.get("node")
    stays = {"node": node} if node and node not in await nodes.gone_nodes(tx) else {}
    flow = await transitions.change(
        tx,
        flow,
        status=FlowStatus.QUEUED,
        notify_policy=NotifyPolicy.STATE_CHANGES,
        state_json=json.dumps({"steps": done} | stays),
        source_task_id=for_run.task_id if for_run else None,
        **dict.fromkeys(("blocked_task_id", "blocked_summary", "error", "ended_at")),
    )
    return await advance(tx, flow)


async def _approval_has_lapsed(tx: Tx, record: dict[str, Any]) -> bool:
    if "approvalId" not in record:
        return False
    approval = await approvals.find(tx, record["approvalId"])
    return approval is None or tx.now >= approval.deadline_at


async def _count_in(tx: Tx, pool: Pool, statuses: str, before: int = 2**62) -> int:
    sql = f"SELECT count(*) FROM flow_runs WHERE {LIVE} AND status IN ({statuses}) AND pool = :pool AND seq < :before"
    return int(await tx.value(sql, pool=pool.name, before=before))


class _Move:
    """One advance of a flow. Each `_pass` method returns the flow if it must stop there, or None to go on."""

    def __init__(self, tx: Tx, flow: Flow, plan: Plan) -> None:
        self._tx = tx
        self._flow = flow
        self._plan = plan
        self._state: dict[str, Any] = flow.state
        self._just_approved: list[Approval] = []

    async def make(self) -> Flow:
        tx, plan = self._tx, self._plan
        if self._flow.status is FlowStatus.QUEUED and plan.pool:
            ahead = await _count_in(tx, plan.pool, "'running', 'waiting'") + await _count_in(
                tx, plan.pool, "'queued'", self._flow.seq
            )
            if ahead >= plan.pool.size:
                return self._flow
        if plan.timeout:
            self._state.setdefault("deadlineAt", tx.now + plan.timeout)
        for step in plan.steps:
            record = self._state["steps"].setdefault(step.id, {})
            if record.get("done"):
                continue
            if step.skipped:
                record["skipped"] = True
            elif held := (
                await self._pass_command(step, record)
                or await self._pass_gate(step, record)
                or await self._pass_wait(step, record)
            ):
                return held
            record["done"] = True
        ran = [record["taskId"] for record in self._state["steps"].values() if "taskId" in record]
        last = await tasks.select(tx, "task_id IN :ids", ids=ran[-1:])
        return await self._end(None, Outcome(Status.SUCCEEDED, last[0].terminal_summary if last else None))

    async def _pass_command(self, step: Step, record: dict[str, Any]) -> Flow | None:
        if step.launch is None:
            return None
        if "taskId" not in record and not self._is_out_of_time:
            record["taskId"] = (await self._launch(step)).task_id
        task = await tasks.get(self._tx, record["taskId"]) if "taskId" in record else None
        if task is None or task.is_live:
            return await self._hold(step, FlowStatus.RUNNING)
        if (attempt := await attempts.of(self._tx, task.task_id)) and attempt.command and attempt.node:
            self._state["node"] = attempt.node
        cause = f"Step {step.id}: {task.error or task.status.spoken}"
        if task.status is Status.CANCELLED:
            return await transitions.cancel(self._tx, self._flow, cause)
        if task.status in (Status.FAILED, Status.TIMED_OUT):
            return await self._end(step, Outcome(Status.FAILED, error=cause))
        if task.status is Status.SUCCEEDED:
            if (
                await files.piped(self._tx, task.task_id)
                if step.launch.pipes
                else task.terminal_summary or isinstance(step.launch, Command)
            ):
                return None
            if isinstance(step.launch, Prompt):
                cause = f"Step {step.id}: {task.error or 'the agent gave no answer.'}"
            else:
                cause = (
                    f"Step {step.id} printed no valid JSON, which a later step reads. "
                    f"Its output is in its log: taskbell tasks log {task.task_id}"
                )
        return await transitions.block(self._tx, self._flow, task.task_id, cause, **self._progress(step))

    async def _launch(self, step: Step) -> Task:
        assert step.launch is not None
        flow, plan = self._flow, self._plan
        launch = replace(
            step.launch,
            secrets=plan.secrets,
            input_task_id=self._output_task(step.input_step),
            node=self._state.get("node", ""),
        )
        if isinstance(launch, Command):
            launch = replace(launch, env=plan.env | launch.env, env_templates=plan.env_templates + launch.env_templates)
        new = NewTask(
            f"{one_line(flow.title, 50)} › {step.id}",
            Requester(created_by=SERVICE),
            notify_policy=NotifyPolicy.SILENT,
            flow=flow,
            parent=await tasks.get(self._tx, flow.source_task_id) if flow.source_task_id else None,
            source_id=step.id,
            runtime=Runtime.ACP if isinstance(launch, Prompt) else Runtime.CLI,
            agent_id=launch.agent if isinstance(launch, Prompt) else MAIN,
            launch=(launch, plan.pool or Pool(f"flow {flow.flow_id}")),
        )
        task = await creation.create(self._tx, new)
        for approval in self._just_approved:
            await self._note(task.task_id, approval)
        return task

    async def _note(self, task_id: str, approval: Approval) -> None:
        """Record a decision on a task's timeline, since a flow has none."""
        detail = f"{approval.title}: {approval.verdict}\n{approval.prompt}".strip()
        await timeline.record(self._tx, task_id, "answered" if approval.chosen else "unanswered", detail)

    async def _pass_gate(self, step: Step, record: dict[str, Any]) -> Flow | None:
        tx, gate = self._tx, step.gate
        if gate is None:
            return None
        approval = await approvals.find(tx, record["approvalId"]) if "approvalId" in record else None
        if approval is None:
            question = await self._question(step, gate)
            time_limit = gate.timeout or tx.timing.approval_timeout
            time_limit = max(0, min(time_limit, self._state.get("deadlineAt", tx.now + time_limit) - tx.now))
            approval = await approvals.ask(tx, self._flow, question, gate.approvers, time_limit)
            record["approvalId"] = approval.approval_id
        if approval.decision is None and self._is_out_of_time:
            return await self._hold(step, FlowStatus.WAITING)
        approval = await approvals.expire_if_due(tx, approval)
        if approval.decision is None:
            wait = {"kind": "approval", "approvalId": approval.approval_id, "until": approval.deadline_at}
            return await self._hold(step, FlowStatus.WAITING, wait | {"shown": approval.shown_at is not None})
        record["verdict"] = approval.verdict
        for task_id in filter(None, (record.get("taskId"), self._flow.source_task_id)):
            await self._note(task_id, approval)
        if approval.is_approved:
            self._just_approved.append(approval)
            return None
        flow = await records.update(tx, self._flow, **self._progress(step))
        cause = f"Step {step.id} was {approval.verdict}."
        return await transitions.cancel(tx, flow, cause)

    async def _pass_wait(self, step: Step, record: dict[str, Any]) -> Flow | None:
        tx, wait = self._tx, step.wait
        if wait is None:
            return None
        until = record.setdefault("until", tx.now + wait.duration) if wait.duration is not None else None
        if wait.event and (signals := transitions.with_signal_taken(self._flow, wait.event)):
            self._flow = await records.update(tx, self._flow, signals_json=signals)
            return None
        if until is None or until > tx.now:
            about = {"kind": "event", "event": wait.event} if wait.event else {"kind": "timer"}
            return await self._hold(step, FlowStatus.WAITING, about | ({"until": until} if until else {}))
        if wait.event is None:
            return None
        error = f"Step {step.id}: no {wait.event} signal came within {spell_duration(wait.duration or 0)}."
        return await self._end(step, Outcome(Status.FAILED, error=error))

    @property
    def _is_out_of_time(self) -> bool:
        return bool(self._tx.now >= self._state.get("deadlineAt", float("inf")))

    async def _hold(self, step: Step, status: FlowStatus, wait: dict[str, Any] | None = None) -> Flow:
        if self._is_out_of_time:
            error = f"It reached its timeout of {spell_duration(self._plan.timeout or 0)}, at step {step.id}."
            await transitions.stop_tasks(self._tx, self._flow, Outcome(Status.TIMED_OUT, error=error))
            return await self._end(step, Outcome(Status.TIMED_OUT, error=error))
        wake_at = min(filter(None, ((wait or {}).get("until"), self._state.get("deadlineAt"))), default=None)
        values = {"status": status, "wait_json": json.dumps(wait) if wait else None, "wake_at": wake_at}
        return await transitions.change(self._tx, self._flow, **values, **self._progress(step))

    async def _end(self, step: Step | None, outcome: Outcome) -> Flow:
        return await transitions.end(self._tx, self._flow, outcome, **self._progress(step))

    def _progress(self, step: Step | None) -> dict[str, Any]:
        return {"current_step": step.id if step else None, "state_json": json.dumps(self._state)}

    def _output_task(self, step_id: str | None) -> str | None:
        task_id: str | None = self._state["steps"].get(step_id, {}).get("taskId")
        return task_id

    async def _question(self, step: Step, gate: Gate) -> NoticePayload:
        tx, plan = self._tx, self._plan
        source = step if step.launch else next((each for each in plan.steps if each.id == step.input_step), None)
        scrub = tx.scrub.including([*plan.secrets, *plan.secrets_of([source or step], os.environ)])
        task_id = self._output_task(source.id if source else None)
        file = await files.piped(tx, task_id) if task_id else None
        printed = (await files.chunk(tx, file, 0))[: 4 * _PREVIEW_WIDTH] if file else b""
        is_cut = file is not None and len(printed) < file.size
        # Half a secret at the cut could not be recognised.
        preview = (scrub.unfinished if is_cut else scrub)(printed.decode(errors="replace")).strip("\n")
        if file and (is_cut or len(preview) > _PREVIEW_WIDTH):
            preview = f"(Only the start of its {file.size:,} bytes is shown.)\n{clip(preview, _PREVIEW_WIDTH)}"
        prompt = clip(scrub(gate.prompt), _PREVIEW_WIDTH)
        return NoticePayload(f"{one_line(self._flow.title, 50)} › {step.id}", text=prompt, output=preview)
