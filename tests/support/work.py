"""Play the service and its supervisors on a ledger, without any process."""

from functools import partial

import pytest

from bot.runtimes import cron
from bot.runtimes.step_files.reading import read_plan
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger.addresses import Origin
from ledger.cron import jobs
from ledger.flows import actions, engine, records
from ledger.tasks import attempts, files, leases, transitions
from ledger.tasks import records as tasks
from ledger.tasks.outcomes import Outcome
from ledger.tasks.ownership import Requester
from ledger.tasks.records import SERVICE, Status


class Simulator:
    def __init__(self, ledger, folder):
        self.ledger, self.folder = ledger, folder
        self.settings = SettingsProvider(StateFolder(folder))

    async def flow(self, text, to="slack:channel:C1", requester="ana"):
        (self.folder / "flow.yaml").write_text(text)
        plan = read_plan(self.folder / "flow.yaml", {}, self.ledger.rules().people, self.folder, ["main"])
        return await self.ledger.write(
            engine.start, plan, Requester(origin=Origin.parse(to), person_id=requester, created_by=SERVICE)
        )

    async def fresh(self, flow):
        await self.tick()
        return await self.ledger.read(records.get, flow.flow_id)

    async def tick(self):
        for job in await self.ledger.read(jobs.due):
            await cron.fire(self.ledger, self.settings, job)
        for flow_id in await self.ledger.read(actions.due):
            await self.ledger.write(actions.wake, flow_id)

    async def claim(self):
        await self.tick()
        (offered,) = await self.ledger.read(attempts.ready)
        attempt = await self.ledger.write(attempts.claim, offered.task_id, offered.number + 1, "here")
        await self.ledger.change(transitions.start, attempt)
        return attempt

    async def end(self, attempt, status=Status.SUCCEEDED, printed=None):
        if printed is not None:
            await self.ledger.write(files.put_piped, attempt.task_id, printed)
        outcome = Outcome(status, error=None if status is Status.SUCCEEDED else "It broke.")
        return await self.ledger.change(partial(leases.end_attempt, number=attempt.number, outcome=outcome), attempt)

    async def run_next(self, status=Status.SUCCEEDED, printed=None):
        """Returns the step's id, or the job's."""
        attempt = await self.claim()
        await self.end(attempt, status, printed)
        return (await self.ledger.read(tasks.get, attempt.task_id)).source_id


@pytest.fixture
def simulator(ledger, tmp_path):
    return Simulator(ledger, tmp_path)
