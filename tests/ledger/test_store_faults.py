"""One bad operation, a newer release or an old library must not hang or harm a store."""

import asyncio
import io
import sqlite3
from contextlib import closing

import pytest
from alembic import command
from sqlalchemy import create_engine

from ledger import file_transfers
from ledger.errors import Unavailable
from ledger.maintenance import sweep
from ledger.store.migrate import alembic_config
from ledger.tasks import listing
from ledger.timing import DAY
from tests.support import postgres
from tests.support.ledgers import ClockedLedger

MIB = 2**20


async def test_a_read_cannot_write(ledger):
    await ledger.new()
    with pytest.raises(Unavailable, match="read-only"):
        await ledger.read(lambda tx: tx.run("DELETE FROM task_runs"))
    assert await ledger.read(listing.count, listing.Filter()) == 1


async def test_an_operation_that_is_cancelled_from_inside_fails_alone(ledger):
    async def cancelled(tx):
        await tx.run("DELETE FROM task_runs")
        raise asyncio.CancelledError

    before, failed, after = await asyncio.gather(
        ledger.new(), ledger.write(cancelled), ledger.new(), return_exceptions=True
    )
    assert isinstance(failed, RuntimeError)
    assert [await ledger.fresh(task) for task in (before, after)] == [before, after]


async def test_an_open_ledger_stops_writing_once_a_newer_release_has_upgraded_it(ledger):
    task = await ledger.new()
    revision = await ledger.read(lambda tx: tx.value("SELECT version_num FROM alembic_version"))
    await ledger.write(lambda tx: tx.run("UPDATE alembic_version SET version_num = '9999'"))
    try:
        with pytest.raises(Unavailable, match="newer Taskbell"):
            await ledger.finish(task)
        assert (await ledger.fresh(task)).status == "queued"
    finally:
        if isinstance(ledger.database, str):  # Other tests share this database.
            postgres.execute(ledger.database, f"UPDATE alembic_version SET version_num = '{revision}'")


async def test_an_old_sqlite_is_named_with_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    async with ClockedLedger(tmp_path / "ledger.sqlite") as ledger:
        with pytest.raises(Unavailable, match=r"SQLite 3\.35 or later.*3\.34\.1.*conda-forge"):
            await ledger.new()


async def test_sqlite_checkpoints_only_under_the_write_lock_and_its_log_stays_small(sqlite_ledger):
    task = await sqlite_ledger.new()
    pragmas = [
        await sqlite_ledger.write(lambda tx, n=n: tx.value(f"PRAGMA {n}")) for n in ("wal_autocheckpoint", "fullfsync")
    ]
    assert pragmas == [0, 1]
    log, sizes = sqlite_ledger.database.with_name("ledger.sqlite-wal"), []
    for number in range(40):
        await sqlite_ledger.write(lambda tx, n=number: tx.run("UPDATE task_runs SET task = :t", t=str(n % 10) * MIB))
        sizes.append(log.stat().st_size)
    assert max(sizes) < 8 * MIB
    with closing(sqlite3.connect(sqlite_ledger.database, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        checkpoint = asyncio.create_task(sqlite_ledger.store.checkpoint(truncate=False))
        await sqlite_ledger.fresh(task)
        assert not (await asyncio.wait([checkpoint], timeout=0.3))[0]
    await checkpoint


@pytest.mark.parametrize("first_format", [False, True])
async def test_the_space_of_pruned_files_comes_back(tmp_path, first_format):
    path = tmp_path / "ledger.sqlite"
    if first_format:
        engine, config = create_engine(f"sqlite:///{path}"), alembic_config()
        with engine.begin() as config.attributes["connection"]:
            command.upgrade(config, "0001")
        engine.dispose()
    async with ClockedLedger(path) as ledger:
        kept = await ledger.started()
        await file_transfers.store(ledger, kept.task_id, "kept", io.BytesIO(bytes(30 * MIB)))
        task = await ledger.started()
        await file_transfers.store(ledger, task.task_id, "big", io.BytesIO(bytes(20 * MIB)))
        await ledger.finish(task)
        ledger.skip(31 * DAY)
        await ledger.write(lambda tx: tx.run("UPDATE task_runs SET deadline_at = NULL"))
        assert (await sweep.sweep(ledger)).pruned == 1
        assert 30 * MIB < path.stat().st_size < 32 * MIB
