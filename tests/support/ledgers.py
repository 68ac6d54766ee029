"""A real ledger on each store, with a clock that the test moves."""

import shutil
from dataclasses import fields, replace

import pytest

from ledger import nodes
from ledger.addresses import Address, Origin
from ledger.database import Ledger
from ledger.delivery import inbound, notices, outbox, system_events
from ledger.delivery.messages import Draft, MessageKind
from ledger.delivery.routing import FailureKind
from ledger.directory import People, Person
from ledger.maintenance import downtime, people_sync
from ledger.store.migrate import migrate_sqlite
from ledger.tasks import creation, timeline, transitions
from ledger.tasks import records as tasks
from ledger.tasks.creation import NewTask
from ledger.tasks.outcomes import Outcome
from ledger.tasks.ownership import Requester
from ledger.tasks.records import NotifyPolicy, Status
from ledger.timing import system_clock
from ledger.transaction import Rules
from tests.support import postgres

STORES = ["sqlite", "postgres"]
ACCOUNTS = [("telegram", "default"), ("slack", "default"), ("slack", "work"), ("discord", "default")]


def person(name, *ids, operator=False):
    return Person(name, tuple(map(Address.parse, ids)), operator)


ME = person("me", "telegram:111", "slack:user:U1", "discord:user:55")
ANA = person("ana", "telegram:222", "slack:user:U2", "discord:user:66")
PEOPLE = People((ME, ANA), "me")


async def one_message_each(tx, address, waiting):
    return [Draft(MessageKind.TEXT, {"ref": notice.payload.ref}, [notice]) for notice in waiting]


class ClockedLedger(Ledger):
    """A ledger, with short ways to do what most tests need."""

    def __init__(self, database):
        self.database = database
        self.skipped = 0
        self.frozen_at = system_clock()
        self.current_rules = Rules(PEOPLE)
        super().__init__(database, lambda: self.current_rules, self._now)
        self._inbound_ids = iter(range(10**9))

    def _now(self):
        return (self.frozen_at or system_clock()) + self.skipped

    def skip(self, duration):
        self.skipped += duration

    async def serve_for(self, duration):
        """Let time pass with a service there all along."""
        await self.check_in()
        self.skip(duration)
        await self.write(lambda tx: tx.run("UPDATE services SET seen_at = :now"))

    async def check_in(self, accounts=()):
        connected = tuple(nodes.AccountHealth(*account, "connected", "bot") for account in accounts)
        await self.write(downtime.check_in, nodes.NodeStatus("node", "elsewhere", 1, connected))

    def use_people(self, *persons, owner="me", open_chats=()):
        people = People(persons, owner, tuple(map(Address.parse, open_chats)))
        self.current_rules = replace(self.current_rules, people=people)

    async def set_people(self, *persons, **details):
        """Change the settings under a running service."""
        await self.write(people_sync.sync)
        self.use_people(*persons, **details)
        await self.write(people_sync.sync)

    async def new(self, text="work", to=None, **details):
        details.setdefault("notify_policy", NotifyPolicy.DONE_ONLY)
        details.setdefault("origin", Origin.parse(to) if to else Origin())
        details["person_id"] = details.pop("requester", None)
        requester = Requester(
            **{field.name: details.pop(field.name) for field in fields(Requester) if field.name in details}
        )
        return await self.write(creation.create, NewTask(text, requester, **details))

    async def started(self, *args, **details):
        return await self.change(transitions.start, await self.new(*args, **details))

    async def ended(self, *args, status=Status.SUCCEEDED, summary=None, error=None, **details):
        return await self.finish(await self.started(*args, **details), status, summary, error)

    async def finish(self, task, status=Status.SUCCEEDED, summary=None, error=None):
        return await self.change(transitions.finish, task, Outcome(status, summary, error))

    async def change(self, transition, task, *args):
        async def on_the_present_row(tx):
            return await transition(tx, await tasks.get(tx, task.task_id), *args)

        return await self.write(on_the_present_row)

    async def fresh(self, task):
        return await self.read(tasks.get, task.task_id)

    async def events(self, task):
        return [event.kind for event in await self.read(timeline.of, task.task_id)]

    async def notices(self, condition="TRUE"):
        return await self.read(notices.select, f"{condition} ORDER BY id")

    async def speak(self, place):
        await self.write(inbound.accept, Address.parse(place), str(next(self._inbound_ids)))

    async def beat(self, accounts=ACCOUNTS):
        for key in await self.read(system_events.sessions_with_events, woken_only=True):
            await self.write(system_events.beat, key, accounts)

    async def due(self):
        return sorted(await self.read(outbox.results_due))

    async def claim(self, address):
        return await self.write(outbox.claim, Address.parse(address), one_message_each, 0)

    async def accept_at(self, address):
        message = await self.claim(address)
        await self.write(outbox.record_sent, message, "1")
        return message

    async def refuse_at(self, address):
        await self.write(outbox.give_up, await self.claim(address), "blocked", FailureKind.REFUSED, doubt_remains=False)


@pytest.fixture(scope="session")
def migrated_sqlite(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "ledger.sqlite"
    migrate_sqlite(path)
    return path


@pytest.fixture(scope="session")
def shared_postgres():
    with postgres.scratch_database() as url:
        yield url


@pytest.fixture(params=STORES)
def empty_database(request, tmp_path):
    """A function that gives an empty database each time it is called."""
    if request.param == "postgres":
        url = request.getfixturevalue("shared_postgres")
        return lambda: postgres.empty(url) or url
    template, numbers = request.getfixturevalue("migrated_sqlite"), iter(range(10**9))
    return lambda: shutil.copy(template, tmp_path / f"ledger-{next(numbers)}.sqlite")


@pytest.fixture
async def ledger(empty_database):
    async with ClockedLedger(empty_database()) as ledger:
        yield ledger


@pytest.fixture
async def sqlite_ledger(migrated_sqlite, tmp_path):
    """For tests whose subject is not the ledger."""
    async with ClockedLedger(shutil.copy(migrated_sqlite, tmp_path / "ledger.sqlite")) as ledger:
        yield ledger
