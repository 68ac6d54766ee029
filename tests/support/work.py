"""Play the service and its supervisors on a ledger, without any process."""

from functools import partial

import pytest

from bot.runtimes import cron
from bot.runtimes.step_files.reading import read_plan
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger.addresses import Origin
from ledger.cron import jobs
from ledger.delivery.results import Outcome
from ledger.flows import actions, engine, records
from ledger.tasks import attempts, files, leases, transitions
from ledger.tasks import records as tasks
from ledger.tasks.ownership import Asking
from ledger.tasks.records import SERVICE, Status


class Workshop:
    def __init__(self, desk, folder):
        self.desk, self.folder = desk, folder
        self.settings = SettingsProvider(StateFolder(folder))

    async def flow(self, text, to="slack:channel:C1", requester="ana"):
        (self.folder / "flow.yaml").write_text(text)
        plan = read_plan(self.folder / "flow.yaml", {}, self.desk.rules().people, self.folder, ["main"])
        return await self.desk.write(
            engine.start, plan, Asking(origin=Origin.parse(to), requester=requester, created_by=SERVICE)
        )

    async def fresh(self, flow):
        await self.tick()
        return await self.desk.read(records.get, flow.flow_id)

    async def tick(self):
        for job in await self.desk.read(jobs.due):
            await cron.fire(self.desk, self.settings, job)
        for flow_id in await self.desk.read(actions.due):
            await self.desk.write(actions.wake, flow_id)

    async def claim(self):
        await self.tick()
        (offered,) = await self.desk.read(attempts.ready)
        attempt = await self.desk.write(attempts.claim, offered.task_id, offered.number + 1, "here")
        await self.desk.change(transitions.start, attempt)
        return attempt

    async def end(self, attempt, status=Status.SUCCEEDED, printed=None):
        if printed is not None:
            await self.desk.write(files.put_piped, attempt.task_id, printed)
        outcome = Outcome(status, error=None if status is Status.SUCCEEDED else "It broke.")
        return await self.desk.change(partial(leases.end_attempt, number=attempt.number, outcome=outcome), attempt)

    async def run_next(self, status=Status.SUCCEEDED, printed=None):
        """Returns the step's id, or the job's."""
        attempt = await self.claim()
        await self.end(attempt, status, printed)
        return (await self.desk.read(tasks.get, attempt.task_id)).source_id


@pytest.fixture
def shop(desk, tmp_path):
    return Workshop(desk, tmp_path)
