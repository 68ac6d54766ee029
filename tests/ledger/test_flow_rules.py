"""The rules that hold for every flow, on generated graphs whose steps fail, time out, are lost and are retried."""

import json
import os
import random

import pytest

from ledger.errors import Invalid
from ledger.flows import actions, engine, runs, transitions
from ledger.flows.plan import Parallel
from ledger.flows.references import inside
from ledger.maintenance import audit
from ledger.tasks import records as tasks
from ledger.tasks.records import Status
from ledger.timing import MINUTE
from tests.support.ledgers import ClockedLedger
from tests.support.step_runner import StepRunner
from tests.support.work import Simulator

GRAPHS = int(os.environ.get("TASKBELL_TEST_GRAPHS", "12"))


class Graph:
    def __init__(self, chance, folder):
        self.chance, self.folder, self.ids = chance, folder, (f"s{n}" for n in range(10_000))

    def steps(self, depth):
        steps = [self.step(depth) for _ in range(self.chance.randint(2, 3))]
        return steps + self.chance.choice(
            [[], [{"id": next(self.ids), "run": "x", "always": True}]]
            if depth
            else [[{"id": "tidy", "run": "x", "always": True}]]
        )

    def step(self, depth):
        pick, step = self.chance.choice, {"id": next(self.ids)}
        kind = pick(["run", "run", "run", "approval", *(["parallel", "for_each", "workflow"] if depth < 2 else [])])
        if kind == "parallel":
            step[kind] = {"branches": self.steps(depth + 1), "wait": pick(["all", "all", "any"])}
        elif kind == "for_each":
            step |= {kind: [1, 2], "concurrency": pick([1, 2]), "steps": self.steps(depth + 1)}
        elif kind == "workflow":
            step[kind] = f"{step['id']}.json"
            (self.folder / step[kind]).write_text(json.dumps({"steps": self.steps(depth + 1)}))
        else:
            step[kind] = "x" if kind == "run" else {"timeout": "3m"}
        extras = [{"always": True}, {"always": True}, {"on_error": "continue"}, {"on_error": "skip_rest"}]
        extras += [] if kind == "approval" else [{"approval": {"timeout": "3m"}}]
        extras += [] if kind in ("approval", "run") else [{"retry": 1}, {"retry": 1}, {"timeout_ms": MINUTE}] * 2
        return step | pick([{}] * 4 + extras) | pick([{}] * 12 + extras)


async def start_a_graph(runner, chance):
    while True:
        try:
            return await runner.start(json.dumps({"steps": Graph(chance, runner.folder).steps(0)}))
        except Invalid as error:
            assert "approval" in str(error)


def approvals_before(plan, path):
    """Yield the path of each approval that comes before a step, in the order of the file."""

    def within(step, own):
        yield from [own] if step.needs_approval else []
        for inner in step.block.steps if step.block else ():
            for body in (f"{own}[0]", f"{own}[1]") if step.block.key == "for_each" else (own,):
                yield from within(inner, inside(body, inner.id))

    while path:
        path, _, name = path.rpartition("/")
        block = plan.step_at(path).block
        for step in () if isinstance(block, Parallel) else block.steps:
            if step.id == name.partition("[")[0]:
                break
            yield from within(step, inside(path, step.id))


def is_clean_up(plan, path):
    return bool(path) and (
        plan.step_at(path.removesuffix("[0]").removesuffix("[1]")).always or is_clean_up(plan, path.rpartition("/")[0])
    )


@pytest.mark.parametrize("seed", range(GRAPHS))
async def test_no_step_runs_twice_or_behind_an_approval_that_was_not_given(tmp_path, seed):
    chance = random.Random(seed)
    async with ClockedLedger(tmp_path / "ledger.sqlite") as ledger:
        runner = StepRunner(Simulator(ledger, tmp_path))
        flow = await start_a_graph(runner, chance)
        plan, running, done, approved, retries = flow.plan, {}, set(), set(), 3
        for _ in range(1000):
            for path, attempt in (await runner.claim_all()).items():
                assert path not in running, path
                assert path not in done or is_clean_up(plan, path), path
                assert approved.issuperset(approvals_before(plan, path)), path
                running[path] = attempt
            flow, questions, luck = await runner.fresh(), await runner.questions(), chance.random()
            if flow.can_be_retried and retries:
                retries -= 1
                ledger.skip(chance.choice([0, 5 * MINUTE]))
                await runner.change(engine.retry)
            elif not flow.is_live or flow.can_be_retried:
                break
            elif luck < 0.005:
                await runner.change(transitions.cancel, "Cancelled.")
            elif luck < 0.06 or not (running or questions):
                ledger.skip(MINUTE)
            elif questions and (luck < 0.6 or not running):
                question = chance.choice(questions)
                await ledger.write(actions.decide, question, "ana", "approve")
                approved.add(question.title.rpartition(" ")[2])
            else:
                attempt = running.pop(path := chance.choice(sorted(running)))
                status = chance.choices([Status.SUCCEEDED, Status.FAILED, Status.LOST], [12, 6, 1])[0]
                await runner.simulator.end(attempt, status, printed=b"")
                if (await ledger.read(tasks.get, attempt.task_id)).status is Status.SUCCEEDED:
                    done.add(path)
        else:
            pytest.fail("The flow never ends.")
        assert (await ledger.read(runs.active, flow.flow_id), await runner.questions()) == ([], [])
        assert await ledger.read(tasks.select, tasks.ACTIVE) == []
        assert flow.is_live or "pending" not in (await runner.statuses()).values()
        assert [each for each in await ledger.read(audit.findings) if "flow" in str(each.code)] == []
