"""A team's settings and ledger in one process, with chat commands sent straight to the dispatcher."""

import shutil

import pytest

from bot.operations import revocation
from bot.runtimes import cron, scheduled_jobs
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger.cron import jobs
from ledger.maintenance import people_sync
from ledger.people import history
from ledger.tasks import attempts, leases
from ledger.tasks import records as tasks
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import Status
from tests.support.chat import Chat, text_of
from tests.support.ledgers import ClockedLedger

ME, ANA, BEN, CY, GUEST = (f"slack:user:U{number}" for number in (1, 2, 3, 4, 9))
CHAT, OPEN_CHAT = "slack:channel:C1", "slack:channel:C2"
PEOPLE = f"""
owner = "me"
open_chats = ["{OPEN_CHAT}"]
people.me.ids = ["{ME}"]
people.ana = {{ ids = ["{ANA}"], tz = "Asia/Tokyo" }}
people.ben.ids = ["{BEN}"]
people.cy.ids = ["{CY}"]
groups.devs.members = ["ana", "ben"]
groups.ops.members = ["cy"]
"""


class Team:
    def __init__(self, folder, ledger):
        self.folder, self.ledger = folder, ledger
        self.settings = SettingsProvider(StateFolder(folder), PEOPLE)
        self._chat = Chat(self)

    async def configure(self, jobs="", people=PEOPLE):
        self.settings.reload(people + jobs)
        self.ledger.current_rules = self.settings.rules
        await self.ledger.write(people_sync.sync)
        await self.ledger.write(revocation.cancel_what_is_forbidden, self.settings)
        await self.ledger.write(scheduled_jobs.sync, self.settings)

    async def send(self, sender, command, place=CHAT, **details):
        return (await self._chat.send(command, sender, place, **details)).card

    async def says(self, *args, **details):
        return text_of(await self.send(*args, **details))

    async def tasks(self):
        return await self.ledger.read(tasks.select, "TRUE ORDER BY seq")

    async def ready(self):
        return [attempt.task_id for attempt in await self.ledger.read(attempts.ready)]

    async def fail(self, task):
        await self.ledger.write(attempts.claim, task.task_id, 1, "host")
        await self.ledger.change(leases.end_attempt, task, 1, Outcome(Status.FAILED, error="It broke."))

    async def cron_jobs(self):
        return await self.ledger.read(jobs.by_name)

    async def go_to_next_slot(self, late=0):
        self.ledger.skip(await self.ledger.read(jobs.next_due_at) - self.ledger.clock() + late)
        for job in await self.ledger.read(jobs.due):
            await cron.fire(self.ledger, self.settings, job)

    async def history(self, **filters):
        entries = await self.ledger.read(history.page, 100, **filters)
        return [(entry.action, entry.by, entry.source) for entry in reversed(entries)]


@pytest.fixture
async def team(migrated_sqlite, tmp_path):
    async with ClockedLedger(shutil.copy(migrated_sqlite, tmp_path / "team.sqlite")) as ledger:
        team = Team(tmp_path, ledger)
        await team.configure()
        yield team
