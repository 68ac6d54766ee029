"""Take the runs of a flow as far as they can go without waiting.

Work begins at the runs that something has happened to. One that ends lets the run around it go on, so the cost of a
move does not depend on how much is already done.
"""

import json
from dataclasses import replace
from typing import Any

from ledger import approvals
from ledger.approvals import Approval
from ledger.errors import Invalid
from ledger.flows import inputs, launching, questions, records, retries, runs, transitions
from ledger.flows.held_tasks import JOB_APPROVAL
from ledger.flows.plan import MAX_ITEMS, Block, Loop, OnError, Parallel, Plan, Step, SubFlow, Wait
from ledger.flows.records import Flow
from ledger.flows.references import inside, parsed, sole_reference
from ledger.flows.results import Results, kind_of
from ledger.flows.runs import ROOT, Run, RunStatus
from ledger.tasks import attempts, files, related, timeline
from ledger.tasks import records as tasks
from ledger.tasks import transitions as task_transitions
from ledger.tasks.launches import Command, Launch, Prompt
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import Status, Task
from ledger.timing import SECOND, spell_duration
from ledger.transaction import Tx

# Beyond either, items and branches go on in the next transaction, so that other writers get a turn.
_BEGUN_IN_A_MOVE = 250
_CHARACTERS_IN_A_MOVE = 4 * 1024 * 1024
_TASK_HAS_ENDED = f"(SELECT NOT task_runs.{tasks.ACTIVE} FROM task_runs WHERE task_id = flow_steps.task_id)"
_IS_DUE = f"(status = 'waiting' OR deadline_at <= :now OR not_before <= :now OR {_TASK_HAS_ENDED})"


class Cancelled(Exception):
    """A person stopped a step, or did not give their approval. That ends the whole flow."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(reason)
        self.path = path


class Traversal:
    """One move of a flow. Each method that takes a run returns it as it then stands."""

    def __init__(self, tx: Tx, flow: Flow, plan: Plan) -> None:
        self.flow = flow
        self._tx = tx
        self._plan = plan
        self._results = Results(tx, flow, plan)
        self._just_approved: list[Approval] = []
        self._begun = 0

    async def go(self) -> Run:
        """Return the run of the flow itself."""
        root = await self._run_at(ROOT)
        self._mask(root.details.get("secrets", []))
        if root.status is RunStatus.PENDING:
            return await self._begin(root)
        # Work that is done counts before a timeout does, and a timeout before a question's own deadline.
        due = await runs.active(self._tx, self.flow.flow_id, _IS_DUE)
        ended_at = {task.task_id: task.ended_at for task in await related.with_ids(self._tx, [r.task_id for r in due])}
        due.sort(key=lambda run: ended_at.get(run.task_id or "") or self._tx.now)  # The first wins a `wait: any`.
        due.sort(key=lambda run: (run.approval_id is not None, self._plan.step_at(run.path).block is not None))
        for path in (run.path for run in due):
            run = await self._run_at(path)
            while run.is_active and (run := await self._continue(run)).is_over and run.parent is not None:
                run = await self._run_at(run.parent)
        return await self._run_at(ROOT)

    def _has_done_enough(self) -> bool:
        is_heavy = self._results.characters_handled > _CHARACTERS_IN_A_MOVE
        return self._begun >= _BEGUN_IN_A_MOVE or (is_heavy and self._begun > 0)

    def _mask(self, secrets: list[str]) -> None:
        if secrets:
            self._plan = replace(self._plan, secrets=[*self._plan.secrets, *secrets])

    async def _run_at(self, path: str) -> Run:
        return await runs.get(self._tx, self.flow.flow_id, path)

    async def _update(self, run: Run, **values: Any) -> Run:
        return await runs.update(self._tx, run, **values)

    async def _reach(self, parent: Run, position: int, step: Step, run: Run | None, *, cleans_up: bool = False) -> Run:
        if run is None:
            new = Run(parent.flow_id, inside(parent.path, step.id), parent.path, position, cleans_up=cleans_up)
            run = await runs.add(self._tx, new)
        if run.status is not RunStatus.PENDING:
            return run
        if parent.halted and not step.always:
            return await self._fail(await self._update(run, halted=parent.halted), parent.halted)
        return await self._begin(run)

    async def _begin(self, run: Run) -> Run:
        step, now = self._plan.step_at(run.path), self._tx.now
        self._begun += 1
        try:
            if step.skipped:
                return await self._end(run, RunStatus.SKIPPED)
            if step.when and not await self._results.holds(step.when, run.path):
                missing = await self._results.missing_in(step.when, run.path)  # A field may be misspelled.
                return await self._end(run, RunStatus.SKIPPED, details=run.details | {"verdict": missing})
        except Invalid as error:
            return await self._fail(run, str(error))
        limit = step.time_limit
        task_id, not_before = run.task_id, None
        if task_id and step.launch and not await self._is_usable(await tasks.get(self._tx, task_id), step.launch):
            earlier = await attempts.of(self._tx, task_id)
            if earlier and earlier.state == "claimed" and launching.has_concurrent_steps(self._plan, run.path):
                not_before = now  # No pool keeps it from overlapping with its last task, which is being stopped.
            else:
                task_id = None
        values = {"task_id": task_id, "not_before": not_before, "deadline_at": limit and now + limit}
        started_at = (run.started_at if task_id or step.block else None) or now
        return await self._continue(await self._update(run, status=RunStatus.RUNNING, started_at=started_at, **values))

    async def _continue(self, run: Run) -> Run:
        step = self._plan.step_at(run.path)
        try:
            if run.approval_id:
                return await self._follow_question(run, step)
            if step.launch:
                return await self._follow_task(run, step, step.launch)
            if step.block:
                return await self._follow_block(run, step, step.block)
            return await self._follow_wait(run, step.wait) if step.wait else await self._work_done(run, step)
        except Invalid as error:
            return await self._fail(await self._run_at(run.path), str(error))

    async def _work_done(self, run: Run, step: Step) -> Run:
        if step.gate is None:
            return await self._end(run, RunStatus.SUCCEEDED)
        if run.path == JOB_APPROVAL:  # The job's timeout is for its work, and counts from the yes.
            await self._update(await self._run_at(ROOT), deadline_at=None)
        flow_ends_at = (await self._run_at(ROOT)).deadline_at
        approval = await questions.ask(self._tx, self.flow, self._plan, self._results, run, flow_ends_at)
        values = {"approval_id": approval.approval_id, "deadline_at": None}
        return await self._follow_question(await self._update(run, status=RunStatus.WAITING, **values), step)

    async def _end(self, run: Run, status: RunStatus, **values: Any) -> Run:
        if run.path == JOB_APPROVAL and status is RunStatus.SUCCEEDED and self._plan.timeout:
            await self._update(await self._run_at(ROOT), deadline_at=self._tx.now + self._plan.timeout)
        ended = {"ended_at": self._tx.now, "deadline_at": None, "not_before": None}
        return await self._update(run, status=status, **ended, **values)

    async def _fail(self, run: Run, error: str, status: RunStatus = RunStatus.FAILED) -> Run:
        error = self._tx.scrub.including(self._plan.all_secrets)(error)
        unapproved = self._plan.step_at(run.path).holds_approval
        return await self._end_badly(run, status, cause=run.path, error=error, unapproved=unapproved)

    async def _end_badly(self, run: Run, status: RunStatus, **values: Any) -> Run:
        may_be_caught = status is RunStatus.FAILED and not await self._is_halted_from_outside(run)
        caught = may_be_caught and self._plan.step_at(run.path).on_error is not OnError.STOP
        return await self._end(run, status, caught=caught, **values)

    async def _is_halted_from_outside(self, run: Run) -> bool:
        return bool(run.halted and run.parent is not None and (await self._run_at(run.parent)).halted)

    async def _follow_task(self, run: Run, step: Step, launch: Launch) -> Run:
        tx = self._tx
        if run.task_id and run.not_before:
            if (earlier := await attempts.of(tx, run.task_id)) and earlier.state == "claimed":
                return await self._update(run, not_before=tx.now + SECOND)
            run = await self._update(run, task_id=None, not_before=None)
        if run.task_id is None:
            return await self._update(run, task_id=(await self._launch(run, launch)).task_id)
        task = await tasks.get(tx, run.task_id)
        if task.is_live:
            return run
        if (attempt := await attempts.of(tx, task.task_id)) and attempt.command and attempt.node:
            await self._note_on_flow(node=attempt.node)
        error = task.error or task.status.spoken
        if task.status is Status.CANCELLED:
            raise Cancelled(run.path, f"Step {run.path}: {error}")
        if await self._is_usable(task, launch):
            return await self._work_done(run, step)
        if task.status is Status.SUCCEEDED:
            error = (task.error or "the agent gave no answer.") if isinstance(launch, Prompt) else _no_json(task)
        has_failed = task.status in (Status.FAILED, Status.TIMED_OUT)
        is_handled = task.status is Status.SUCCEEDED and step.on_error is not OnError.STOP
        return await self._fail(run, error, RunStatus.FAILED if has_failed or is_handled else RunStatus.BLOCKED)

    async def _launch(self, run: Run, launch: Launch) -> Task:
        node = (await self._run_at(ROOT)).details.get("node", "")
        if (
            not node
            and self._tx.node
            and isinstance(launch, Command)
            and launching.has_concurrent_steps(self._plan, run.path)
        ):
            await self._note_on_flow(node=(node := self._tx.node))  # Branches share files, as other steps do.
        task = await launching.launch(self._tx, self.flow, self._plan, self._results, run.path, node)
        for approval in self._just_approved:
            await self._note_decision(task.task_id, approval)
        return task

    async def _note_on_flow(self, **details: Any) -> None:
        root = await self._run_at(ROOT)
        await self._update(root, details=root.details | details)

    async def _is_usable(self, task: Task, launch: Launch) -> bool:
        """Whether a task succeeded, and left what later steps need."""
        if task.status is not Status.SUCCEEDED:
            return False
        if launch.pipes:
            return await files.piped(self._tx, task.task_id) is not None
        return bool(task.terminal_summary) or isinstance(launch, Command)

    async def _follow_question(self, run: Run, step: Step) -> Run:
        tx = self._tx
        approval = await approvals.find(tx, run.approval_id or "")
        if approval is None:
            return await self._work_done(run, step)
        approval = await approvals.expire_if_due(tx, approval)
        if approval.decision is None:
            details = run.details | {
                "shown": approval.shown_at is not None,
                "verdict": approval.verdict if approval.votes else "",
            }
            return await self._update(run, deadline_at=approval.deadline_at, details=details)
        for task_id in filter(None, (run.task_id, self.flow.source_task_id)):
            await self._note_decision(task_id, approval)
        details = run.details | {"verdict": approval.verdict, "by": ", ".join(approval.approved_by)}
        if not approval.is_approved:
            await self._update(run, details=details)
            raise Cancelled(run.path, f"Step {run.path} was {approval.verdict}.")
        if step.gate and step.asks_for_values:
            await runs.keep_value(tx, run, json.dumps(inputs.response(step.gate.schema, approval)))
        if secrets := inputs.secrets_in(approval):
            await runs.add_secrets(tx, self.flow.flow_id, secrets)
            self._mask(secrets)
        self._just_approved.append(approval)
        return await self._end(run, RunStatus.SUCCEEDED, details=details)

    async def _note_decision(self, task_id: str, approval: Approval) -> None:
        """Record a decision on a task's timeline, since a flow has none."""
        detail = f"{approval.title}: {approval.verdict}\n{approval.prompt}".strip()
        await timeline.record(self._tx, task_id, "answered" if approval.chosen else "unanswered", detail)

    async def _follow_wait(self, run: Run, wait: Wait) -> Run:
        if wait.event and (signals := transitions.with_signal_taken(self.flow, wait.event)):
            self.flow = await records.update(self._tx, self.flow, signals_json=signals)
        elif run.deadline_at is None or run.deadline_at > self._tx.now:
            return await self._update(run, status=RunStatus.WAITING)
        elif wait.event:
            return await self._fail(run, f"no {wait.event} signal came within {spell_duration(wait.duration or 0)}.")
        return await self._end(run, RunStatus.SUCCEEDED)

    async def _follow_block(self, run: Run, step: Step, block: Block) -> Run:
        now = self._tx.now
        if block.timeout and run.deadline_at and run.deadline_at <= now:
            # Its clean-up gets the same time again.
            run = await self._update(run, deadline_at=now + block.timeout)
            run = await self._halt(run, f"{run.path or 'It'} reached its timeout of {spell_duration(block.timeout)}.")
        if run.not_before and run.not_before > now:
            return run
        run = await self._update(run, not_before=None)
        if isinstance(block, Loop):
            run, stopped = await self._go_through_items(run, block)
        elif isinstance(block, Parallel):
            stopped = await self._go_through_branches(run, block)
        else:
            assert isinstance(block, SubFlow)
            await launching.arguments_of(block, self._results, run.path)  # A missing field stops it before it starts.
            stopped = await self._go_through_steps(run, block)
        if stopped is None:
            return run
        return await self._block_failed(run, step, block, stopped) if stopped else await self._work_done(run, step)

    async def _block_failed(self, run: Run, step: Step, block: Block, stopped: list[Run]) -> Run:
        worst = next((each for each in stopped if each.status is RunStatus.BLOCKED), stopped[0])
        may_try_again = worst.status is RunStatus.FAILED and run.attempt < block.retry.attempts
        if may_try_again and not await self._is_halted_from_outside(run):
            await retries.reopen_inside(self._tx, run)
            again = self._tx.now + block.retry.pause_after(run.attempt)
            values = {"not_before": again, "deadline_at": block.timeout and again + block.timeout, "halted": None}
            return await self._update(run, attempt=run.attempt + 1, **values)
        unapproved = step.needs_approval or await self._lacks_approval(run, block)
        return await self._end_badly(run, worst.status, cause=worst.cause, unapproved=unapproved)

    async def _lacks_approval(self, run: Run, block: Block) -> bool:
        """Whether a block has ended with an approval inside it that was not given."""
        if not any(step.holds_approval for step in block.steps):
            return False
        reached = [each for each in await runs.children(self._tx, run) if each.is_over]
        if isinstance(block, Loop):
            left_out = len(reached) < run.details["items"]
        else:
            positions = {each.position for each in reached}
            left_out = any(step.holds_approval and at not in positions for at, step in enumerate(block.steps))
        return left_out or any(each.unapproved for each in reached)

    # These three return the runs that make the block fail, or None while it goes on.

    async def _go_through_steps(self, run: Run, block: Block) -> list[Run] | None:
        reached = {child.position: child for child in await runs.children(self._tx, run)}
        stopped: list[Run] = []
        is_winding_up = False
        for position, step in enumerate(block.steps):
            if is_winding_up and not step.always:
                if step.holds_approval:
                    break
                continue
            child = await self._reach(run, position, step, reached.get(position), cleans_up=bool(stopped))
            if child.is_active:
                return None
            stopped += [] if child.has_passed else [child]
            if child.status is RunStatus.BLOCKED or child.unapproved:
                break
            is_winding_up |= bool(stopped) or (child.caught and step.on_error is OnError.SKIP_REST)
        return stopped

    async def _go_through_branches(self, run: Run, block: Parallel) -> list[Run] | None:
        reached = {child.position: child for child in await runs.children(self._tx, run)}

        def winner() -> Run | None:
            won = (each for each in reached.values() if block.first_wins and each.status is RunStatus.SUCCEEDED)
            return next(won, None)

        for position, step in enumerate(block.steps):
            if winner() is None:
                is_new = position not in reached or reached[position].status is RunStatus.PENDING
                if is_new and not run.halted and self._has_done_enough():
                    await self._update(run, not_before=self._tx.now)
                    return None
                reached[position] = await self._reach(run, position, step, reached.get(position))
        if won := winner():
            for loser in (each for each in reached.values() if each.is_active):
                await self._stop(loser, f"Stopped, since {won.path} succeeded first.")
            return []
        if any(each.is_active for each in reached.values()):
            return None
        return [each for each in reached.values() if not each.has_passed or (block.first_wins and each.caught)]

    async def _go_through_items(self, run: Run, loop: Loop) -> tuple[Run, list[Run] | None]:
        tx = self._tx
        run = run if "items" in run.details else await self._add_items(run, loop)
        running = len(await runs.first_children(tx, run, RunStatus.RUNNING, loop.concurrency))
        stopped = [
            *await runs.first_children(tx, run, RunStatus.BLOCKED, 1),
            *await runs.first_children(tx, run, RunStatus.FAILED, 1),
        ]
        while not stopped and running < loop.concurrency:
            item = next(iter(await runs.first_children(tx, run, RunStatus.PENDING, 1)), None)
            if item is None:
                break
            if run.halted:
                stopped.append(await self._fail(item, run.halted))
            elif self._has_done_enough():
                return await self._update(run, not_before=tx.now), None
            elif loop.pause and item.position % loop.batch_size == 0 and item.position > run.details.get("paused", 0):
                if not running:
                    details = run.details | {"paused": item.position}
                    run = await self._update(run, not_before=tx.now + loop.pause, details=details)
                return run, None
            elif (item := await self._begin(item)).is_active:
                running += 1
            elif not item.has_passed:
                stopped.append(item)
        return run, None if running else stopped

    async def _add_items(self, run: Run, loop: Loop) -> Run:
        items, reference = await self._results.value(loop.items, run.path), sole_reference(loop.items)
        if isinstance(items, str) and isinstance(listed := parsed(items), list):
            items = listed
        if not isinstance(items, list):
            raise Invalid(
                f"`for_each` needs a list, and {reference.written if reference else 'this'} is {kind_of(items)}."
            )
        total = (await self._run_at(ROOT)).details.get("all_items", 0) + len(items)
        if total > MAX_ITEMS:
            raise Invalid(
                f"With these {len(items):,}, the flow's loops would have over the limit of {MAX_ITEMS:,} items."
            )
        await self._note_on_flow(all_items=total)
        for position, item in enumerate(items):
            await runs.add(self._tx, Run(run.flow_id, f"{run.path}[{position}]", run.path, position), json.dumps(item))
        return await self._update(run, details=run.details | {"items": len(items)})

    async def _halt(self, run: Run, error: str) -> Run:
        """Fail all that is active in a block whose time is up. What is left of it can only clean up."""
        run = await self._update(run, halted=error, not_before=None)
        for child in await self._active_in(run):
            if self._plan.step_at(child.path).block and not child.approval_id:
                await self._continue(await self._halt(child, error))
            else:
                await self._end_task_and_question(child, Outcome(Status.TIMED_OUT, error=error))
                await self._fail(await self._update(child, halted=error), error)
        return run

    async def _stop(self, run: Run, reason: str) -> None:
        for child in await self._active_in(run):
            await self._stop(child, reason)
        await self._end_task_and_question(run, Outcome(Status.CANCELLED, error=reason))
        await self._end(run, RunStatus.CANCELLED)

    async def _active_in(self, run: Run) -> list[Run]:
        return await runs.select(self._tx, run.flow_id, f"{runs.ACTIVE} AND parent = :parent", parent=run.path)

    async def _end_task_and_question(self, run: Run, outcome: Outcome) -> None:
        if run.task_id:
            await task_transitions.end(self._tx, await tasks.get(self._tx, run.task_id), outcome)
        if run.approval_id:
            await approvals.withdraw(self._tx, {"approval_id": run.approval_id})


def _no_json(task: Task) -> str:
    return (
        "It printed no valid JSON, which a later step reads. "
        f"Its output is in its log: taskbell tasks log {task.task_id}"
    )
