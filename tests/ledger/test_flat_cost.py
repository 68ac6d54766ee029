"""No everyday operation may read more as history grows. The measure is steps or rows, not time."""

import sqlite3
from collections import Counter
from contextlib import nullcontext
from functools import partial

import pytest

from benchmarks import history
from bot.delivery import sender
from bot.operations import task_reports
from bot.operations.calls import Caller
from bot.service import scheduler
from bot.service.app import Service
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger import approvals
from ledger.addresses import Address
from ledger.agents import briefing, recovery, turns
from ledger.board import rows
from ledger.cron import jobs
from ledger.cron.schedule import Schedule
from ledger.delivery import clock_jumps, outbox, stats
from ledger.directory import direct_session
from ledger.flows.lookup import idle_on_board
from ledger.maintenance import audit, copy_to_postgres, people_sync, sweep
from ledger.store.postgres_statements import PostgresConnection
from ledger.tasks import attempts, durations, leases, listing, lookup
from ledger.tasks.listing import Filter
from ledger.tasks.records import Runtime, Status
from ledger.timing import DAY, system_clock
from tests.support.home import PEOPLE
from tests.support.ledgers import ClockedLedger
from tests.support.postgres import scratch_database

MINE = direct_session("me")
ENDED = tuple(status for status in Status if not status.is_active)
SMALL, LARGE = 2000, 20_000


async def lifecycle(ledger):
    task = await ledger.started(to="telegram:111")
    await ledger.write(task_reports.finish, Caller(), task.task_id, task_reports.Finish(status="succeeded"))
    await ledger.read(outbox.results_due)
    await ledger.accept_at("telegram:111")


async def many_lifecycles(ledger):
    caller, body = Caller(), task_reports.Create(task="work", to="telegram:111", notifyPolicy="silent")
    made = await ledger.write_together([(task_reports.create, (caller, body, None))] * 21)
    ending = task_reports.Finish(status="succeeded")
    await ledger.write_together([(task_reports.finish, (caller, task.task_id, ending)) for task, _ in made])


async def start_up(ledger):
    await ledger.check_in()
    await ledger.write(people_sync.sync)
    await ledger.write(recovery.end_cut_off, "node")


async def full_sweep(ledger):
    await ledger.write(sweep.settle_deliveries)
    await ledger.write(leases.end_on_gone_nodes)
    await sweep.sweep(ledger)


async def usual_time(tx):
    await durations.usual(tx, await lookup.find(tx, "run-3779b1"))


def reading(operation, *args):
    return lambda ledger: ledger.read(operation, *args)


OPERATIONS = {
    "lifecycle": lifecycle,
    "lifecycles in one commit": many_lifecycles,
    "start-up": start_up,
    "sweep": full_sweep,
    "timers": reading(scheduler._next_due_at),
    "board": reading(rows.recent, MINE),
    "thread's board": reading(rows.recent, "agent:main:slack:channel:C1:thread:1.1"),
    "questions in a thread": reading(approvals.open_posted_at, Address.parse("slack:channel:C1:thread:1.1")),
    "board's second page": reading(rows.recent, MINE, 5),
    "board's failures": reading(rows.failed, MINE),
    "usual time": reading(usual_time),
    "flows on the board": reading(idle_on_board, MINE),
    "overdue": reading(leases.count_overdue),
    "abandoned": reading(attempts.stalled),
    "lookup by run id": reading(lookup.find, "run-3779b1"),
    "snapshot": reading(rows.status, MINE),
    "counts": reading(listing.counts),
    "counts of an agent": reading(listing.agent_counts, MINE),
    "lookup by session, for the API": reading(lookup.find, MINE, lookup.OPERATOR_AS_REPORTER),
    "count of a status": reading(listing.count, Filter(status=Status.FAILED)),
    "list": reading(listing.page, Filter(), 50),
    "list of the active": reading(listing.page, Filter(among=(Status.QUEUED, Status.RUNNING)), 50),
    "list of the ended": reading(listing.last_ended, Filter(among=ENDED), 50),
    "list of the active, then the ended": reading(listing.active_first, Filter(), 50),
    "list of the last to fail": reading(listing.last_ended, Filter(status=Status.FAILED), 50),
    "list of the failed": reading(listing.page, Filter(status=Status.FAILED), 50),
    "list of a rare status": reading(listing.page, Filter(status=Status.CANCELLED), 50),
    "list of a rare runtime": reading(listing.page, Filter(Runtime.SUBAGENT), 50),
    "list of the last of a rare kind to end": reading(listing.last_ended, Filter(Runtime.ACP, Status.FAILED), 50),
    "list of a session's rare runtime": reading(listing.page, Filter(Runtime.SUBAGENT, session=MINE), 50),
    "list of the undelivered": reading(listing.last_ended, Filter(undelivered=True), 50),
    "count of a session": reading(listing.count, Filter(session=MINE)),
    "list of a session": reading(listing.page, Filter(session=MINE), 50),
    "list of a session, far back": reading(listing.page, Filter(session=MINE), 50, (system_clock() - 3 * DAY, 0)),
    "list of a session's active, then its ended": reading(listing.active_first, Filter(session=MINE), 50),
    "list of a new session": reading(listing.active_first, Filter(session="agent:main:slack:channel:C9"), 50),
    "lookup by session": reading(lookup.find, MINE),
    "lookup by session, to change": reading(partial(lookup.find, to_change=True), "agent:main:telegram:group:-1007"),
    "preview of a sweep": reading(sweep.preview),
    "audit": reading(audit.summary),
    "findings": reading(audit.findings),
    "whether an agent started it": reading(briefing.was_started_by_agent, "bcdfgh"),
    "the turns that run here": reading(turns.running_here),
    "ready to start": reading(attempts.ready),
    "queues": reading(stats.queues),
    "what the sender looks for": reading(sender._due),
    "times ahead of the clock": reading(clock_jumps.is_needed),
}


@pytest.fixture(scope="module")
def ledgers(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("history") / "ledger.sqlite" for _ in (SMALL, LARGE)]
    for path, tasks in zip(paths, (SMALL, LARGE), strict=True):
        history.fill(path, tasks)
    return paths


def count_steps(patch):
    """Gives each statement's steps, in all and in its longest run, on the connections made from now on."""
    in_all, most = Counter(), Counter()

    class Counting(sqlite3.Connection):
        sql, steps = "", 0

        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            super().set_progress_handler(self.step, 1)

        def set_progress_handler(self, *_):
            """The store's own would take the place of ours."""

        def execute(self, sql, *params):
            self.sql, self.steps = sql, 0
            return super().execute(sql, *params)

        def step(self):
            self.steps += 1
            in_all[self.sql] += 1
            most[self.sql] = max(most[self.sql], self.steps)

    patch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Counting))
    return in_all, most


async def meet_people(database):
    async with ClockedLedger(database) as ledger:
        await ledger.write(people_sync.sync)  # The first meeting with a person does look through history.


async def steps_by_statement(path, operation, monkeypatch):
    await meet_people(path)
    with monkeypatch.context() as patch:
        steps, _ = count_steps(patch)
        async with ClockedLedger(path) as ledger:
            await operation(ledger)
    return steps


@pytest.mark.parametrize("name", OPERATIONS)
async def test_ten_times_the_history_takes_no_more_steps(name, ledgers, monkeypatch):
    small, large = [await steps_by_statement(path, OPERATIONS[name], monkeypatch) for path in ledgers]
    assert small.total() > 0
    # A scan of the smallest table that grows would add 1,500 rows, at several steps each.
    assert {sql: (small[sql], steps) for sql, steps in large.items() if steps > small[sql] + 2000} == {}


async def test_finding_and_naming_a_cron_job_reads_no_others(tmp_path, monkeypatch):
    async def add(tx, name):
        payload, schedule = jobs.Payload(jobs.PayloadKind.SYSTEM_EVENT, "tea", ""), Schedule("UTC", start=tx.now + DAY)
        return await jobs.save(tx, jobs.CronJob(await jobs.free_name(tx, name), schedule, payload, "ana", DAY))

    async with ClockedLedger(tmp_path / "ledger.sqlite") as ledger:
        await ledger.write_together([(add, (name,)) for name in ("Straße", "Straße", *map(str, range(300)))])
    _, steps = count_steps(monkeypatch)
    async with ClockedLedger(tmp_path / "ledger.sqlite") as ledger:
        added = await ledger.write(add, "STRASSE")
        assert (added.name, await ledger.read(jobs.find, "straße (3)")) == ("STRASSE (3)", added)
    assert 0 < max(most for sql, most in steps.items() if "cron_jobs" in sql) < 300


async def test_a_service_at_work_scans_no_table_that_grows(home, fakes, monkeypatch):
    fake, me = fakes["telegram"], "telegram:111"
    (home.state / "ship.yaml").write_text("steps: [{id: gate, approval: required}, {id: ship, run: echo Shipped}]")
    home.configure(fake, jobs={"ship": {"flow": "ship.yaml"}}, **PEOPLE)
    history.fill(home.database, LARGE)
    await meet_people(home.database)
    _, steps = count_steps(monkeypatch)
    async with Service(SettingsProvider(StateFolder(home.state))).running():
        await fake.command(me, me, "run ship")
        await fake.press(await fake.wait_for_post(me, "needs approval"), "Approve", me)
        await fake.press(await fake.wait_for_post(me, "Shipped", 60), "Details", me)
        for words in ("", "status", "show b3779b1"):
            await fake.command(me, me, words)
    assert len(steps) > 50
    assert {sql: most for sql, most in steps.items() if most > 3000} == {}


async def test_postgres_scans_no_table_that_grows(tmp_path, monkeypatch):
    # ANALYZE reads a table of this size whole, so the plans are the same each time.
    history.fill(tmp_path / "ledger.sqlite", 24_000)
    so_far = (
        "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relnamespace = 'public'::regnamespace"
    )
    most_rows, query = Counter(), PostgresConnection._ask

    async def counting(wrapper, method, sql, *params):
        connection = wrapper.raw
        if method == "execute":  # A savepoint.
            return await query(wrapper, method, sql)
        # The counts start again between transactions.
        async with nullcontext() if connection.is_in_transaction() else connection.transaction():
            before = await connection.fetchval(so_far)
            rows = await query(wrapper, method, sql, *params)
            most_rows[sql] = max(most_rows[sql], await connection.fetchval(so_far) - before)
        return rows

    with scratch_database() as url:
        await copy_to_postgres.copy_to_postgres(tmp_path / "ledger.sqlite", url, lambda: None)
        await meet_people(url)
        monkeypatch.setattr(PostgresConnection, "_ask", counting)
        async with ClockedLedger(url) as ledger:
            for name, operation in OPERATIONS.items():
                # From its sixth run, a prepared statement may get a plan that ignores its parameters.
                for _ in range(1 if name == "start-up" else 7):
                    await operation(ledger)
    assert most_rows.total() > 0
    # The smallest of them has 2,000 rows.
    assert {sql: rows for sql, rows in most_rows.items() if rows > 1500} == {}
