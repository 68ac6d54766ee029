"""How far each step of a step file's flow has got, as a tree that cards, pages and the API show."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ledger.flows import engine, runs
from ledger.flows.plan import Block, Loop, OnError, Parallel, Plan, Step
from ledger.flows.records import Flow
from ledger.flows.references import as_text, inside, parsed
from ledger.flows.runs import ROOT, Run, RunStatus
from ledger.transaction import Tx
from taskbell_client.text import one_line

NOT_RUN = "not_run"
_MAX_ITEMS_IN_ALL = 200


@dataclass(frozen=True)
class StepProgress:
    """All that a card or page may show of a step or an item. Its command and environment stay in the plan."""

    id: str
    path: str
    status: str  # A run's, or `NOT_RUN` for one that never will.
    kinds: list[str] = field(default_factory=list)
    description: str = ""
    when: str = ""
    task_id: str | None = None
    verdict: str = ""
    error: str = ""
    wait: dict[str, Any] = field(default_factory=dict)
    started_at: int | None = None
    ended_at: int | None = None
    counts: dict[str, int] = field(default_factory=dict)  # Of a loop's items, by status.
    failures: int = 0  # Of the steps in a loop, with those that an item went on after.
    parts: "list[StepProgress]" = field(default_factory=list)

    @property
    def is_active(self) -> bool:
        return self.status in (RunStatus.RUNNING, RunStatus.WAITING)

    @property
    def items_left_out(self) -> int:
        return sum(self.counts.values()) - len(self.parts) if self.counts else 0

    def duration(self, now: int) -> int | None:
        return None if self.started_at is None else max(0, (self.ended_at or now) - self.started_at)

    def to_json(self) -> dict[str, Any]:
        values = {
            "id": self.id,
            "path": self.path,
            "status": self.status,
            "kinds": self.kinds,
            "taskId": self.task_id,
            "verdict": self.verdict,
            "error": self.error,
            "startedAt": self.started_at,
            "endedAt": self.ended_at,
            "items": self.counts,
            "steps": [part.to_json() for part in self.parts],
        }
        return {name: value for name, value in values.items() if value}


def flattened(steps: list[StepProgress], depth: int = 0) -> Iterator[tuple[int, StepProgress]]:
    for step in steps:
        yield depth, step
        yield from flattened(step.parts, depth + 1)


async def progress_of(tx: Tx, flow: Flow, items_shown: int = 20) -> list[StepProgress]:
    """Return each step in order. Of a long loop, the items that failed or are active come before the others.

    A flow that an outside controller drives has no steps.
    """
    if (plan := flow.plan) is None:
        return []
    block = plan.step_at(ROOT).block
    assert block is not None
    root = await runs.find(tx, flow.flow_id, ROOT)
    return await _Reader(tx, flow, plan, items_shown).steps(block, ROOT, root, may_run=flow.is_live)


class _Reader:
    def __init__(self, tx: Tx, flow: Flow, plan: Plan, items_shown: int) -> None:
        self._tx = tx
        self._flow = flow
        self._plan = plan
        self._scrub = tx.scrub.including(plan.all_secrets)
        self._items_shown = items_shown
        self._items_left = _MAX_ITEMS_IN_ALL

    async def steps(self, block: Block, path: str, run: Run | None, *, may_run: bool) -> list[StepProgress]:
        reached = {child.position: child for child in await runs.children(self._tx, run)} if run else {}
        shown, is_winding_up = [], False
        for position, step in enumerate(block.steps):
            child = reached.get(position)
            may_run &= not (is_winding_up and not step.always and step.holds_approval)
            is_ahead = may_run and (step.always or not is_winding_up)
            shown.append(await self._step(step, inside(path, step.id), child, may_run=is_ahead))
            if child and child.status is RunStatus.FAILED and not isinstance(block, Parallel):
                is_winding_up |= step.on_error is not OnError.CONTINUE
        return shown

    async def _step(self, step: Step, path: str, run: Run | None, *, may_run: bool) -> StepProgress:
        ahead = RunStatus.SKIPPED if step.skipped else RunStatus.PENDING if may_run else NOT_RUN
        own = StepProgress(
            step.id, path, ahead, step.kinds, self._scrub(step.description), self._scrub(step.when_written)
        )
        if run and run.status is not RunStatus.PENDING:
            own = replace(
                own,
                status=run.status,
                task_id=run.task_id,
                verdict=self._scrub(run.details.get("verdict", "")),
                error=self._scrub((run.error or "").partition("\n")[0]),
                wait=engine.wait_of(self._plan, run),
                started_at=run.started_at,
                ended_at=run.ended_at,
            )
        if step.block is None or own.status == RunStatus.SKIPPED:
            return own
        may_run = own.is_active or own.status == RunStatus.PENDING or (own.status == RunStatus.BLOCKED and may_run)
        if isinstance(step.block, Loop) and run and run.details.get("items"):
            return await self._with_items(own, run, may_run=may_run)
        if isinstance(step.block, Loop):
            is_empty = run is not None and "items" in run.details
            return (
                own
                if is_empty
                else replace(own, parts=await self.steps(step.block, f"{path}[]", None, may_run=may_run))
            )
        return replace(own, parts=await self.steps(step.block, path, run, may_run=may_run))

    async def _with_items(self, loop: StepProgress, run: Run, *, may_run: bool) -> StepProgress:
        counted = await runs.count_children(self._tx, run)
        may_run &= RunStatus.FAILED not in counted
        failed = await runs.failed_paths(self._tx, run.flow_id)
        inner = [path for path in failed if path.startswith(f"{run.path}[")]
        troubled = sorted({int(path[len(run.path) + 1 :].partition("]")[0]) for path in inner})
        items = await self._worth_showing(run, troubled, min(self._items_shown, self._items_left))
        self._items_left -= len(items)
        parts = []
        for item in sorted(items, key=lambda each: each.position):
            part = await self._step(self._plan.step_at(item.path), item.path, item, may_run=may_run)
            value = as_text(parsed(await runs.value_of(self._tx, item) or "null"))
            label = one_line(self._scrub.unfinished(value[:2000]) if len(value) > 2000 else self._scrub(value), 60)
            steps = [] if item.started_at is None else part.parts
            parts.append(replace(part, id=f"[{item.position}]", kinds=[], description=label, parts=steps))
        counts = {
            NOT_RUN if status is RunStatus.PENDING and not may_run else status: n for status, n in counted.items()
        }
        return replace(loop, counts={str(status): n for status, n in counts.items()}, failures=len(inner), parts=parts)

    async def _worth_showing(self, loop: Run, troubled: list[int], limit: int) -> list[Run]:
        """Pick a loop's items to show. `troubled` are those in which a step failed, though they may have gone on."""
        if limit == 0:
            return []
        found = await runs.first_children(self._tx, loop, RunStatus.RUNNING, limit // 2 if troubled else limit)
        if paths := [f"{loop.path}[{position}]" for position in troubled[-limit:]]:
            found += await runs.select(self._tx, loop.flow_id, "path IN :paths", paths=paths)
        for status in (RunStatus.BLOCKED, RunStatus.CANCELLED, RunStatus.SUCCEEDED, RunStatus.PENDING):
            found += await runs.first_children(self._tx, loop, status, limit) if len(found) < limit else []
        return list({item.position: item for item in found}.values())[:limit]
