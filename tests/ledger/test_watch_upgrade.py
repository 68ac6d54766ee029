"""Watches that were stored under a token's name go on under the key that all of a person's tokens share."""

import pytest
from alembic import command
from sqlalchemy import NullPool, text
from sqlalchemy.ext.asyncio import create_async_engine

from ledger.cron import watches
from ledger.store.migrate import alembic_config
from ledger.tasks import records as tasks
from ledger.timing import HOUR, MINUTE, system_clock
from tests.support import postgres
from tests.support.ledgers import STORES, ClockedLedger


def write_first_format(connection, now):
    config = alembic_config()
    config.attributes["connection"] = connection
    command.upgrade(config, "0001")
    session = "agent:main:direct:me"
    for key, failures, expect, ran_at in (
        ("token:old:aaa me nightly sync", 5, HOUR, now - 3 * HOUR),
        ("token:new:bbb me nightly sync", 2, None, now),
        ("operator me nightly sync", 0, None, now),
    ):
        connection.execute(
            text(
                """INSERT INTO watches (watch_key, title, requested_by, requester_session_key, failures, expect_ms,
                   last_run_at, due_at) VALUES (:key, 'sync', 'me', :session, :failures, :expect, :at, :due)"""
            ),
            {"key": key, "session": session, "failures": failures, "expect": expect, "at": ran_at}
            | {"due": expect and ran_at + expect},
        )
    connection.execute(
        text(
            """INSERT INTO task_runs (task_id, runtime, status, delivery_status, notify_policy, task, agent_id,
                   requested_by, created_by, requester_session_key, owner_key, board_key, created_at, watch_key,
                   lease_node)
               VALUES ('t1', 'cli', 'running', 'not_applicable', 'silent', 'sync', 'main', 'me', :token,
                   :session, :session, :session, :now, :key, 'web1')"""
        ),
        {"session": session, "now": now, "token": "token:new:bbb", "key": "token:new:bbb me nightly sync"},
    )


@pytest.fixture(params=STORES)
def unused_database(request, tmp_path):
    if request.param == "sqlite":
        yield tmp_path / "old.sqlite", f"sqlite+aiosqlite:///{tmp_path}/old.sqlite"
    else:
        with postgres.scratch_database() as url:
            yield url, url.replace("postgresql://", "postgresql+asyncpg://")


async def test_twins_merge_and_a_running_task_still_recovers_its_watch(unused_database):
    (database, url), now = unused_database, system_clock()
    async with create_async_engine(url, poolclass=NullPool).begin() as connection:
        await connection.run_sync(write_first_format, now)
    async with ClockedLedger(database) as ledger:
        keys = await ledger.read(lambda tx: tx.column("SELECT watch_key FROM watches ORDER BY watch_key"))
        assert keys == ["operator me nightly sync", "token me nightly sync"]
        assert await ledger.read(watches.next_due_at) == now + HOUR + MINUTE
        await ledger.finish(await ledger.read(tasks.get, "t1"))
        assert [each.facts.remark for each in await ledger.notices()] == ["On web1. It works again, after 2 failures."]
