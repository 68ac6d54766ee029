import asyncio
import sqlite3
from contextlib import aclosing, closing

import pytest
from alembic.script import ScriptDirectory

from ledger.errors import Invalid, Unavailable
from ledger.store.base import REVISION
from ledger.store.migrate import alembic_config
from ledger.tasks import listing
from tests.support import postgres
from tests.support.ledgers import STORES, ClockedLedger


@pytest.fixture(params=STORES)
def unmigrated(request, tmp_path):
    if request.param == "sqlite":
        yield tmp_path / "new" / "ledger.sqlite"
    else:
        with postgres.scratch_database() as url:
            yield url


async def count(ledger):
    return await ledger.read(listing.count, listing.Filter())


def test_the_code_names_the_newest_migration():
    assert ScriptDirectory.from_config(alembic_config()).get_current_head() == REVISION


async def test_a_failed_write_leaves_nothing_and_spoils_no_other_in_its_commit(ledger):
    async def write_then_fail(tx):
        await tx.insert("chat_moves", old_to="-1", new_to="-2")
        raise Invalid("no")

    outcomes = await asyncio.gather(ledger.new(), ledger.write(write_then_fail), ledger.new(), return_exceptions=True)
    assert [isinstance(outcome, Invalid) for outcome in outcomes] == [False, True, False]
    with pytest.raises(Invalid):
        await ledger.write(write_then_fail)
    assert await count(ledger) == 2
    assert await ledger.read(lambda tx: tx.rows("SELECT * FROM chat_moves")) == []


async def test_an_urgent_write_goes_ahead_of_those_that_have_not_begun(ledger):
    order, urgent = [], []

    async def note(tx, name):
        order.append(name)
        await tx.add("chat_moves", old_to=name, new_to="-1")
        if name == "a":
            urgent.extend(asyncio.create_task(ledger.write_first(note, each)) for each in "XY")
            await asyncio.sleep(0)

    await asyncio.gather(*(ledger.write(note, name) for name in "abc"))
    await asyncio.gather(*urgent)
    assert "".join(order) == "aXYbc"
    assert await ledger.read(lambda tx: tx.value("SELECT count(*) FROM chat_moves")) == 5


async def test_a_long_read_and_a_long_write_leave_the_event_loop_its_turns(sqlite_ledger):
    counting = """WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :last)
        SELECT max(n) FROM numbers"""
    turns = []

    async def count_in_one_statement():
        turns.clear()
        return await sqlite_ledger.read(lambda tx: tx.value(counting, last=500_000)), len(turns)

    async def count_in_many(tx):
        turns.clear()
        return sum([await tx.value(counting, last=500) for _ in range(1000)]), len(turns)

    await count(sqlite_ledger)  # Connecting gives the loop turns too.
    for counter in (count_in_one_statement(), sqlite_ledger.write(count_in_many)):
        work = asyncio.create_task(counter)
        while not work.done():
            turns.append(await asyncio.sleep(0))
        total, turns_meanwhile = work.result()
        assert total == 500_000
        assert turns_meanwhile > 10


async def test_a_cancelled_caller_leaves_no_transaction_open(ledger):
    await ledger.write(lambda tx: tx.run("SELECT 1"))  # The first write begins with reading the people.
    writing = asyncio.create_task(ledger.new())
    await asyncio.sleep(0)
    writing.cancel()
    async with ClockedLedger(ledger.database) as other:
        await other.new()
    await ledger.new()
    assert await count(ledger) == 3


async def test_writers_in_separate_connections_take_turns(ledger):
    async def add_one(tx):
        seen = await tx.value("SELECT seen_at FROM inbound_ids")
        await tx.upsert("inbound_ids", "id", id="counter", seen_at=(seen or 0) + 1)

    async def writer():
        async with ClockedLedger(ledger.database) as own:
            for _ in range(5):
                await own.write(add_one)

    await asyncio.gather(*(writer() for _ in range(6)))
    assert await ledger.read(lambda tx: tx.value("SELECT seen_at FROM inbound_ids")) == 30


async def test_while_the_lock_is_held_reads_answer_and_writes_say_why_not(ledger):
    await ledger.new()
    holding, done = asyncio.Event(), asyncio.Event()

    async def hold(tx):
        holding.set()
        await done.wait()

    async with ClockedLedger(ledger.database) as other:
        holder = asyncio.create_task(other.write(hold))
        await holding.wait()
        assert await count(ledger) == 1
        with pytest.raises(Unavailable, match="another process holds its write lock"):
            await ledger.new()
        done.set()
        await holder
    await ledger.new()
    assert await count(ledger) == 2


async def test_another_connections_commit_is_noticed(ledger):
    async with ClockedLedger(ledger.database) as other, aclosing(ledger.store.changes()) as changes:
        await anext(changes)
        await other.new()
        await anext(changes)
    assert await count(ledger) == 1


async def test_a_ledger_from_a_newer_release_is_refused_untouched(unmigrated):
    async with ClockedLedger(unmigrated) as ledger:
        await ledger.write(lambda tx: tx.run("UPDATE alembic_version SET version_num = '9999'"))
    before = None if isinstance(unmigrated, str) else unmigrated.read_bytes()
    async with ClockedLedger(unmigrated) as ledger:
        with pytest.raises(Unavailable, match="newer Taskbell"):
            await ledger.new()
    assert before is None or unmigrated.read_bytes() == before


async def test_several_processes_can_be_the_first_at_once(new_home, unmigrated):
    if isinstance(unmigrated, str):
        new_home.configure(database=unmigrated)
    results = await asyncio.gather(*(new_home.cli("run", "--", "true") for _ in range(4)))
    assert [result.code for result in results] == [0] * 4
    assert [task["status"] for task in await new_home.tasks()] == ["succeeded"] * 4


async def test_sqlite_is_private_durable_and_checks_its_enums(tmp_path):
    async with ClockedLedger(tmp_path / "ledger.sqlite") as ledger:
        await ledger.new()
        assert await ledger.write(lambda tx: tx.value("PRAGMA synchronous")) == 2
    assert (tmp_path / "ledger.sqlite").stat().st_mode & 0o777 == 0o600
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        with pytest.raises(sqlite3.IntegrityError):
            database.execute("UPDATE task_runs SET status = 'done'")


async def test_a_full_database_is_an_error_and_not_an_acceptance(sqlite_ledger):
    await sqlite_ledger.write(lambda tx: tx.run("PRAGMA max_page_count = 1"))
    outcomes = await asyncio.gather(sqlite_ledger.new("x " * 100_000), sqlite_ledger.new(), return_exceptions=True)
    assert ["the disk is full" in str(outcome) for outcome in outcomes] == [True, True]
    assert await count(sqlite_ledger) == 0


async def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "notes").write_text("hello " * 100)
    async with ClockedLedger(tmp_path / "notes") as ledger:
        with pytest.raises(Unavailable, match="notes cannot be used: the file is not a SQLite database"):
            await count(ledger)
