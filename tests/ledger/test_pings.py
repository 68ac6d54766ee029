"""Pings as the runs of a check."""

import uuid
from dataclasses import replace

import pytest

from ledger.addresses import Address, Origin
from ledger.checks import definitions, records, timers
from ledger.errors import Conflict, NotFound, TooLarge, TooMany
from ledger.inlets import ping_keys, ping_logs, pings
from ledger.inlets.pings import Ping, Signal, Target
from ledger.limits import Limits
from ledger.maintenance import move_chat
from ledger.tasks import files
from ledger.tasks import records as tasks
from ledger.tasks.outcomes import Outcome
from ledger.tasks.ownership import Requester
from ledger.tasks.records import Status
from ledger.timing import DAY, HOUR, MINUTE
from tests.support.ledgers import ME

START, SUCCESS = Ping(Signal.START), Ping(Signal.END)
FAILURE = Ping(Signal.END, outcome=Outcome(Status.FAILED, error="Exit code 3."))
A, B = str(uuid.uuid4()), str(uuid.uuid4())
CHAT = "telegram:-123"


async def add_check(ledger, name="backup", person="ana", to=CHAT):
    async def add(tx):
        requester = Requester(origin=Origin.parse(to) if to else Origin(), person_id=tx.people.require(person).id)
        return await definitions.add(tx, name, requester, every=DAY, grace=HOUR)

    return await ledger.write(add)


async def add_key(ledger, to=CHAT, **options):
    return await ledger.write(lambda tx: ping_keys.add(tx, tx.people.require("ana").id, Origin.parse(to), **options))


class Pinged:
    def __init__(self, ledger, check):
        self.ledger, self.check = ledger, check

    async def ping(self, ping, rid=None, log=""):
        await self.ledger.write(pings.record, Target(self.check.uuid), ping._replace(rid=rid, log=log))

    async def state_after(self, duration=0):
        await self.ledger.serve_for(duration)
        await self.ledger.write(timers.run_due)
        return (await self.ledger.read(records.get, self.check.check_id)).state(self.ledger.clock())

    async def tasks(self):
        return await self.ledger.read(tasks.select, "TRUE ORDER BY seq")

    async def statuses(self):
        return [task.status for task in await self.tasks()]

    async def told(self):
        await self.state_after(MINUTE)
        return [notice.payload.status for notice in await self.ledger.notices()]


@pytest.fixture
async def backup(ledger):
    return Pinged(ledger, await add_check(ledger))


async def test_a_start_and_its_end_are_one_run_however_often_each_is_sent(backup):
    for ping in (START, START):
        await backup.ping(ping, A)
    assert await backup.state_after(5 * MINUTE) == "running"
    for ping in (FAILURE, FAILURE, START):
        await backup.ping(ping, A)
    (run,) = await backup.tasks()
    assert (run.status, run.duration(0), run.run_id) == ("failed", 5 * MINUTE, A)
    assert await backup.told() == ["failed"]


async def test_the_latest_runs_are_stored_whatever_their_reasons_say(backup):
    reasons = [f'Part {number}: "a"],["b\\" é' for number in range(records.KEPT_RUNS + 3)]
    for reason in reasons:
        await backup.ping(Ping(Signal.END, outcome=Outcome(Status.FAILED, error=reason)))
    check = await backup.ledger.read(records.get, backup.check.check_id)
    assert [run.reason for run in check.runs] == reasons[3:]


async def test_a_script_may_keep_one_rid_for_every_run(backup):
    for _ in range(3):
        await backup.ping(START, A)
        await backup.ping(SUCCESS, A)
        assert await backup.state_after(DAY) == "up"
    assert await backup.statuses() == ["succeeded"] * 3


async def test_each_overlapping_run_is_watched(backup):
    await backup.ping(START, A)
    await backup.ping(START, B)
    await backup.ping(SUCCESS, B)
    assert await backup.state_after(HOUR + 1) == "down"
    await backup.ping(SUCCESS, str(uuid.uuid4()))
    assert await backup.state_after() == "down"
    await backup.ping(SUCCESS, A)
    assert await backup.state_after() == "up"


@pytest.mark.parametrize(("first", "second"), [(None, None), (A, B)], ids=["no rid", "rid"])
@pytest.mark.parametrize(("end", "told"), [(SUCCESS, [None, "succeeded"]), (FAILURE, [None])], ids=["good", "bad"])
async def test_after_a_run_that_died_the_next_one_decides(backup, first, second, end, told):
    await backup.ping(START, first)
    assert await backup.state_after(2 * HOUR) == "down"
    await backup.told()
    await backup.ping(START, second)
    await backup.ping(end, second)
    assert await backup.statuses() == ["cancelled", end.outcome.status]
    assert await backup.told() == told


async def test_a_job_that_keeps_starting_and_never_ends_goes_down(backup):
    for _ in range(7):
        await backup.ping(START)
        state = await backup.state_after(10 * MINUTE)
    assert (state, (await backup.statuses()).count("running")) == ("down", 2)


async def test_a_ping_does_not_end_a_run_that_something_else_reports(backup):
    await backup.ledger.started(check_id=backup.check.check_id)
    await backup.ping(SUCCESS)
    assert await backup.statuses() == ["running", "succeeded"]


async def test_open_runs_are_capped(backup, monkeypatch):
    monkeypatch.setattr(pings, "MAX_OPEN_RUNS", 1)
    await backup.ping(START, A)
    with pytest.raises(TooMany):
        await backup.ping(START, B)


async def test_a_ping_reads_no_more_for_the_runs_that_hang(backup, monkeypatch):
    """Every run has died since its start, and at last one succeeds."""
    for _ in range(40):
        await backup.ping(START, str(uuid.uuid4()))
    assert await backup.state_after(2 * HOUR) == "down"
    read, from_row = [], tasks.from_row
    monkeypatch.setattr(tasks, "from_row", lambda tx, row: read.append(row) or from_row(tx, row))
    await backup.ping(START, A)
    assert len(read) < 5
    await backup.ping(SUCCESS, A)
    assert 40 <= len(read) < 40 * 5
    assert await backup.statuses() == ["cancelled"] * 40 + ["succeeded"]
    assert await backup.state_after() == "up"


async def test_a_log_is_kept_and_changes_no_state(backup):
    log = Ping(Signal.LOG)
    await backup.ping(log, log="before any run")
    assert await backup.state_after() == "new"
    for ping, text in ((START, "one"), (log, "two\n"), (FAILURE, "three"), (log, "four")):
        await backup.ping(ping, log=text)
    assert [task.output_tail for task in await backup.tasks()] == ["before any run\n", "one\ntwo\nthree\nfour\n"]
    assert await backup.state_after() == "down"


async def test_a_long_log_keeps_its_end_in_one_file(backup):
    async def stored(tx):
        (file,) = await files.of(tx, (await tasks.select(tx, "TRUE"))[0].task_id)
        assert await tx.value("SELECT count(*) FROM task_files") == 1
        return (await files.contents(tx, file)).decode()

    lines = [f"{number} {'x' * 99_000}\n" for number in range(12)]
    await backup.ping(START, log="first")
    await backup.ping(Ping(Signal.LOG), log=lines[0])
    assert await backup.ledger.read(stored) == f"first\n{lines[0]}"
    for line in lines[1:]:
        await backup.ping(Ping(Signal.LOG), log=line)
    assert await backup.ledger.read(stored) == "".join(lines)[-ping_logs.MAX_LOG_BYTES :]


async def test_past_the_quota_logs_are_shortened_before_pings_are_refused(backup):
    ledger = backup.ledger
    ledger.current_rules = replace(ledger.current_rules, limits=Limits(token_storage_mib=1))
    for _ in range(11):
        await ledger.read(pings.admit, Target(backup.check.uuid))
        await backup.ping(SUCCESS, log="x" * 99_000)
    assert await ledger.read(files.of, (await backup.tasks())[-1].task_id) == []
    for _ in range(25):
        await backup.ping(SUCCESS, log="x" * 99_000)
    with pytest.raises(TooLarge):
        await ledger.read(pings.admit, Target(backup.check.uuid))


async def test_pings_that_share_a_commit_are_applied_in_order(backup):
    sent = [START._replace(rid=A), START, FAILURE._replace(rid=A), FAILURE._replace(rid=A), SUCCESS, SUCCESS]
    outcomes = await backup.ledger.write_together([(pings.record, (Target(backup.check.uuid), ping)) for ping in sent])
    assert outcomes == [False] * 6
    assert await backup.statuses() == ["failed", "succeeded", "succeeded"]
    assert await backup.state_after() == "up"


async def test_a_key_reaches_only_its_persons_checks_at_its_address_or_in_their_dm(ledger):
    key = await add_key(ledger)
    await add_check(ledger, "here")
    await add_check(ledger, "In DM", to=None)
    await add_check(ledger, "elsewhere", to="telegram:-456")
    await add_check(ledger, "mine", person="me")
    assert [await ledger.write(pings.record, Target(key, slug), SUCCESS) for slug in ("here", "in-dm")] == [False] * 2
    for target in (Target(key, "elsewhere"), Target(key, "elsewhere", may_create=True), Target(key, "mine")):
        with pytest.raises(NotFound):
            await ledger.write(pings.record, target, SUCCESS)
    assert await ledger.write(pings.record, Target(key, "mine", may_create=True), FAILURE)
    assert [check.name for check in await ledger.read(records.select, "down_since IS NOT NULL")] == ["mine"]
    assert len(await ledger.read(records.select, "slug = 'mine' AND last_run_at IS NULL")) == 1


async def test_a_name_with_punctuation_has_the_slug_that_healthchecks_gives_it(sqlite_ledger):
    key = await add_key(sqlite_ledger)
    for name, slug in (("Backup: db (EU)", "backup-db-eu"), ("Prod - logs, old", "prod-logs-old"), ("A & B", "a-b")):
        await add_check(sqlite_ledger, name)
        assert not await sqlite_ledger.write(pings.record, Target(key, slug, may_create=True), SUCCESS)


async def test_a_key_creates_a_capped_number_even_when_it_is_replaced(ledger, monkeypatch):
    monkeypatch.setattr(definitions, "MAX_MADE_BY_NAME", 1)
    old = await add_key(ledger)
    assert await ledger.write(pings.record, Target(old, "one", may_create=True), START._replace(rid=A))
    with pytest.raises(Conflict):
        await add_key(ledger)
    await ledger.read(pings.admit, Target(old, "one"))
    new = await add_key(ledger, replace=True)
    with pytest.raises(NotFound):
        await ledger.write(pings.record, Target(old, "one"), SUCCESS)
    with pytest.raises(TooLarge):
        await ledger.write(pings.record, Target(new, "two", may_create=True), SUCCESS)
    await ledger.write(pings.record, Target(new, "one"), SUCCESS._replace(rid=A))
    assert [task.status for task in await ledger.read(tasks.select, "TRUE")] == ["succeeded"]


async def test_a_key_follows_its_group_and_stops_with_its_person(backup):
    ledger, key = backup.ledger, await add_key(backup.ledger)
    await ledger.write(move_chat.record, Address.parse(CHAT), Address.parse("telegram:-100123"))
    await ledger.write(pings.record, Target(key, "backup"), SUCCESS)
    await ledger.set_people(ME)
    with pytest.raises(NotFound):
        await ledger.write(pings.record, Target(key, "backup"), SUCCESS)
