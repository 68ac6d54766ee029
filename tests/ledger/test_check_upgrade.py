"""The watches and cron jobs of the first schema become checks, and go on where they were."""

import json

import pytest
from alembic import command
from sqlalchemy import NullPool, text
from sqlalchemy.ext.asyncio import create_async_engine

from ledger.checks import listing, reasons
from ledger.cron import jobs
from ledger.store.migrate import alembic_config
from ledger.tasks import records as tasks
from ledger.timing import DAY, HOUR, MINUTE, system_clock
from tests.ledger.test_check_reports import OK, report, token_of
from tests.support import postgres
from tests.support.checks import pass_time, sent
from tests.support.ledgers import STORES, ClockedLedger, person

SESSION = "agent:main:direct:me"


def first_format(connection):
    """Make its tables, and return a function that adds a row."""

    def insert(table, **values):
        marks = ", ".join(f":{name}" for name in values)
        connection.execute(text(f"INSERT INTO {table} ({', '.join(values)}) VALUES ({marks})"), values)

    config = alembic_config()
    config.attributes["connection"] = connection
    command.upgrade(config, "0001")
    return insert


def write_first_format(connection, now):
    insert = first_format(connection)
    whose = {"requested_by": "me", "requester_session_key": SESSION}
    for key, title, failures, expect, ran_at in (
        ("token:old:aaa me nightly sync", "sync", 5, HOUR, now - 3 * HOUR),
        ("token:new:bbb me nightly sync", "sync", 2, None, now),
        ("operator me nightly sync", "sync", 0, None, now),
        ("cron u1", "report", 1, None, None),
        ("cron u2", "retired", 4, None, None),
    ):
        times = {"expect_ms": expect, "last_run_at": ran_at, "due_at": expect and ran_at + expect}
        insert("watches", watch_key=key, title=title, failures=failures, **times, **whose)
    task = {"runtime": "cli", "status": "running", "delivery_status": "not_applicable", "notify_policy": "silent"}
    task |= {"task": "sync", "agent_id": "main", "created_by": "token:new:bbb", "lease_node": "web1"}
    task |= {"owner_key": SESSION, "board_key": SESSION, "watch_key": "token:new:bbb me nightly sync"}
    insert("task_runs", task_id="t1", created_at=now, **task, **whose)
    # Its supervisor will write its end straight to the database, as the first format has it.
    local = {"created_by": "operator", "watch_key": "operator me nightly sync", "pid": 4242}
    insert("task_runs", task_id="t4", created_at=now, **task | local, **whose)
    for task_id, status, error, at in (("t2", "succeeded", None, now - DAY), ("t3", "failed", "Exit code 2.", now - 9)):
        ended = {"status": status, "error": error, "ended_at": at, "cleanup_after": now + DAY}
        insert("task_runs", task_id=task_id, created_at=at - HOUR, **task | ended, **whose)
    job = {"schedule": json.dumps({"tz": "Europe/Madrid", "cron": "0 3 * * *"}), "session_target": "main"}
    job |= {"payload": json.dumps({"kind": "command", "value": "./report", "cwd": "/"}), "grace_ms": HOUR}
    job |= {"failure_to": "slack:channel:C2:thread:171.001@work", "enabled": True, "next_run_at": now + DAY}
    insert("cron_jobs", job_id="u1", name="report", requested_by="me", created_at=now - 3 * DAY, **job)
    job |= {"enabled": False, "next_run_at": None}
    insert("cron_jobs", job_id="u2", name="retired", requested_by="me", created_at=now - 99 * DAY, **job)
    for status, error, at in (("succeeded", None, now - 2 * DAY), ("failed", "Exit code 3.\nmore", now - DAY)):
        insert("cron_runs", job_id="u1", status=status, error=error, created_at=at - MINUTE, ended_at=at)


@pytest.fixture(params=STORES)
def unused_database(request, tmp_path):
    if request.param == "sqlite":
        yield tmp_path / "old.sqlite", f"sqlite+aiosqlite:///{tmp_path}/old.sqlite"
    else:
        with postgres.scratch_database() as url:
            yield url, url.replace("postgresql://", "postgresql+asyncpg://")


async def test_watches_and_cron_jobs_go_on_as_checks(unused_database):
    (database, url), now = unused_database, system_clock()
    async with create_async_engine(url, poolclass=NullPool).begin() as connection:
        await connection.run_sync(write_first_format, now)
    async with ClockedLedger(database) as ledger:
        tokens, job, disabled, operators = await ledger.read(listing.page)
        assert disabled.acknowledged_by == "disabling its cron job"
        assert [(check.name, check.state(now)) for check in (job, tokens, operators)] == [
            ("report", "down"),
            ("sync (2)", "down"),
            ("sync", "up"),
        ]
        assert (tokens.every, tokens.expected_at, tokens.open_runs) == (HOUR, now + HOUR, 1)
        assert ([run.duration for run in job.runs], job.last_good_at) == ([MINUTE, MINUTE], now - 2 * DAY)
        assert ([run.duration for run in tokens.runs], tokens.last_good_at) == ([HOUR, HOUR], now - DAY)
        assert reasons.why_down(tokens) == "2 runs in a row failed: Exit code 2."
        assert job.requester_session_key == "agent:main:slack:channel:C2:thread:171.001"
        assert [each.check_id for each in await ledger.read(listing.matching, "sync (2)")] == [tokens.check_id]
        assert await sent(ledger) == []
        assert (await ledger.read(jobs.find, "REPORT")).job_id == "u1"

        await ledger.finish(await ledger.read(tasks.get, "t1"))
        assert ["It works again" in each.payload.remark for each in await sent(ledger)] == [True]
        await report(ledger, OK, await token_of(ledger, "me"), label="nightly sync", expectEverySeconds=0)
        await pass_time(ledger, DAY + MINUTE)
        (reminder,) = (await sent(ledger))[1:]
        assert reminder.address == "slack:channel:C2:thread:171.001@work"
        assert reminder.payload.text == "The last run failed: Exit code 3."


def write_unusual_watches(connection, now):
    insert = first_format(connection)
    whose = {"requested_by": "Ana Ruiz", "requester_session_key": "agent:main:direct:Ana Ruiz"}
    for key, title, failures, expect, ran_at in (
        ("operator Ana Ruiz nightly sync", "nightly sync", 0, DAY, now - HOUR),
        ("operator (owner) nightly sync", "nightly sync", 0, DAY, now - 5 * DAY),
        ("operator Ana Ruiz old import", "old import", 0, DAY, now - 90 * DAY),
    ):
        times = {"expect_ms": expect, "last_run_at": ran_at, "overdue": ran_at + expect < now}
        insert("watches", watch_key=key, title=title, failures=failures, **times, **whose)


async def test_a_name_with_a_space_a_later_owner_and_retired_work_raise_no_alarm(unused_database):
    database, url = unused_database
    async with create_async_engine(url, poolclass=NullPool).begin() as connection:
        await connection.run_sync(write_unusual_watches, system_clock())
    async with ClockedLedger(database) as ledger:
        ledger.use_people(person("Ana Ruiz", "telegram:222"), owner="Ana Ruiz")
        for _ in range(3):
            await report(ledger, OK, label="nightly sync", expectEverySeconds=86400)
            await pass_time(ledger, DAY)
        assert [check.name for check in await ledger.read(listing.page)] == ["old import", "nightly sync"]
        assert await sent(ledger) == []
