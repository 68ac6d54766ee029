"""Run a flow's commands in a real shell, in place of the service and its supervisors."""

import json
import os
import subprocess
from functools import partial

from bot.operations import answer_checks
from ledger import approvals
from ledger.flows import actions, engine, environment, records, steps
from ledger.tasks import attempts, files, leases, transitions
from ledger.tasks import records as tasks
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import Status


class StepRunner:
    def __init__(self, simulator):
        self.simulator, self.ledger, self.folder = simulator, simulator.ledger, simulator.folder
        self.ran = []

    async def start(self, text, **place):
        self.flow = await self.simulator.flow(text, **place)
        return self.flow

    async def run(self, text, **place):
        await self.start(text, **place)
        return await self.finish()

    async def claim_all(self):
        """Start all that is ready, and give each attempt by its step's path."""
        while await self.ledger.read(actions.due):
            await self.simulator.tick()
        claimed = {}
        for offered in await self.ledger.read(attempts.ready):
            attempt = await self.ledger.write(attempts.claim, offered.task_id, offered.number + 1, "here")
            claimed[(await self.ledger.change(transitions.start, attempt)).source_id] = attempt
        return claimed

    async def finish(self):
        """Go on until the flow ends or waits."""
        while claimed := await self.claim_all():
            for path, attempt in claimed.items():
                self.ran.append(path)
                await self.execute(attempt)
        return await self.fresh()

    async def execute(self, attempt):
        launch, given = attempt.launch, (attempt.launch.input_text or "").encode()
        if launch.input_task_id:
            given = await self.ledger.read(files.contents, await self.ledger.read(files.piped, launch.input_task_id))
        variables = environment.expanded(launch.env_templates, {"PATH": os.environ["PATH"]} | launch.env)
        ran = subprocess.run(launch.command, cwd=launch.cwd, env=variables, input=given, capture_output=True)
        if ran.returncode == 0 and (launch.pipes == "text" or (launch.pipes and is_json(ran.stdout))):
            await self.ledger.write(files.put_piped, attempt.task_id, ran.stdout)
        shown = (ran.stderr if launch.pipes else ran.stdout + ran.stderr).decode()
        outcome = (
            Outcome(Status.FAILED, error=f"Exit {ran.returncode}.")
            if ran.returncode
            else Outcome(Status.SUCCEEDED, shown)
        )
        await self.ledger.change(partial(leases.end_attempt, number=attempt.number, outcome=outcome), attempt)

    async def fresh(self):
        return await self.simulator.fresh(self.flow)

    async def change(self, operation, *args):
        async def write(tx):
            return await operation(tx, await records.get(tx, self.flow.flow_id), *args)

        return await self.ledger.write(write)

    async def retry(self):
        self.ran.clear()
        await self.change(engine.retry)
        return await self.finish()

    async def questions(self):
        return sorted(await self.ledger.read(approvals.open_in, self.flow.link), key=lambda each: each.title)

    async def answer(self, kind="approve", given=None, by="ana"):
        question = (await self.questions())[0]
        if given is not None:
            await answer_checks.require_fit(question.expects, given)
        await self.ledger.write(partial(actions.decide, answer=given), question, by, kind)
        return await self.finish()

    async def statuses(self):
        progress = await self.ledger.read(steps.progress_of, await self.fresh())
        return {step.path: step.status for _, step in steps.flattened(progress)}

    async def task_statuses(self):
        return {task.source_id: task.status for task in await self.ledger.read(tasks.select, "TRUE ORDER BY seq")}


def is_json(printed):
    try:
        json.loads(printed)
    except ValueError:
        return False
    return True
