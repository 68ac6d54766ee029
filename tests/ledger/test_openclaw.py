import json
import sqlite3
from contextlib import closing

import pytest

from ledger.addresses import Origin
from ledger.delivery import results
from ledger.errors import Conflict, Invalid, NotFound
from ledger.flows import records
from ledger.maintenance import audit, sweep
from ledger.maintenance.openclaw_import import import_from
from ledger.tasks import listing, transitions
from ledger.tasks import records as tasks
from ledger.timing import DAY, HOUR


def write_source(path, now, rows):
    """Left open, as a running OpenClaw would have it, so that the rows are only in its write-ahead log."""
    path.parent.mkdir(parents=True, exist_ok=True)
    common = {
        **dict.fromkeys(("task_id", "started_at", "ended_at", "cleanup_after", "error", "parent_flow_id")),
        **dict.fromkeys(("owner_key", "requester_session_key"), "agent:main:main"),
        "runtime": "acp",
        "task": "work",
        "status": "running",
        "delivery_status": "pending",
        "notify_policy": "state_changes",
        "created_at": now - HOUR,
        "a_later_column": 1,
    }
    source = sqlite3.connect(path, isolation_level=None)
    source.executescript(
        f"""PRAGMA journal_mode = WAL; CREATE TABLE task_runs ({", ".join(common)});
            CREATE TABLE task_delivery_state (task_id, requester_origin_json)"""
    )
    source.executemany(f"INSERT INTO task_runs VALUES (:{', :'.join(common)})", [common | row for row in rows])
    return source


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def test_rows_come_as_they_are_and_the_sweep_settles_them_in_silence(ledger, tmp_path):
    now, folder = ledger.clock(), tmp_path / "openclaw"
    rows = [
        {"task_id": "Fresh-1", "created_at": now - 1000},
        {"task_id": "abandoned", "owner_key": "agent:main:slack:channel:c123", "requester_session_key": None},
        {"task_id": "expired", "status": "succeeded", "ended_at": now - 9 * DAY, "cleanup_after": now - 2 * DAY},
        {
            "task_id": "backwards",
            "status": "failed",
            "started_at": now,
            "ended_at": now - HOUR,
            "error": "a\0b",
            "owner_key": "",
        },
        {"task_id": "strange", "status": "paused"},
    ]
    with (
        closing(write_source(folder / "state" / "openclaw.sqlite", now, rows)) as source,
        closing(write_source(folder / "tasks" / "runs.sqlite", now, [{"task_id": "legacy"}, {"task_id": "expired"}])),
    ):
        origin = {"channel": "telegram", "to": "telegram:111", "accountId": "default"}
        source.execute(
            "INSERT INTO task_delivery_state VALUES ('Fresh-1', ?), ('abandoned', '{')", [json.dumps(origin)]
        )
        (first, _), before = await import_from(ledger, folder), snapshot(folder)
        again, _ = await import_from(ledger, folder)
        assert snapshot(folder) == before
    assert (first.imported, first.already_here, again.imported, again.already_here) == (5, 1, 0, 6)
    assert first.skipped == ["task strange: 'paused' is not a valid Status"]

    fresh, backwards = await ledger.read(tasks.get, "Fresh-1"), await ledger.read(tasks.get, "backwards")
    assert (fresh.origin, fresh.created_at) == (Origin("telegram", "111", "default"), now - 1000)
    assert (backwards.started_at, backwards.ended_at, backwards.cleanup_after) == (now, now - HOUR, None)
    assert (await ledger.read(tasks.get, "abandoned")).owner_key == "agent:main:slack:channel:C123"

    assert await sweep.sweep(ledger) == sweep.Swept(reconciled=2, cleanup_stamped=1, pruned=1)
    assert {(finding.code, finding.fix.split()[2]) for finding in await ledger.read(audit.findings)} == {
        ("lost", "show")
    }
    assert (await import_from(ledger, folder))[0].imported == 0
    assert await ledger.read(tasks.select, "task_id = 'expired'") == []
    await ledger.change(transitions.cancel, fresh, "me")
    with pytest.raises(Conflict, match="never notify"):
        await ledger.change(results.redeliver, fresh)
    assert (await ledger.notices(), await ledger.read(lambda tx: tx.rows("SELECT * FROM task_delivery_state"))) == (
        [],
        [],
    )


async def test_flows_come_from_either_layout_and_end_in_silence(ledger, tmp_path):
    then = ledger.clock() - HOUR
    columns = "flow_id, goal, status, notify_policy, created_at, revision, state_json, cancel_requested_at"
    for name, own_columns, rows in (
        ("state/openclaw.sqlite", "sync_mode, owner_key", [("stopping", "running", then, "managed")]),
        ("flows/registry.sqlite", "shape, owner_session_key", [("single", "succeeded", None, "single_task")]),
    ):
        (tmp_path / name).parent.mkdir()
        with closing(sqlite3.connect(tmp_path / name, isolation_level=None)) as source:
            source.execute(f"CREATE TABLE flow_runs ({columns}, {own_columns})")
            source.executemany(
                f"INSERT INTO flow_runs VALUES (?, 'Goal', ?, 'done_only', {then}, 3, '[1]', ?, ?, 'agent:main:main')",
                rows,
            )
    assert (await import_from(ledger, tmp_path))[1].imported == 2
    single = await ledger.read(records.get, "single")
    assert (single.sync_mode, single.revision, single.state_json) == ("task_mirrored", 3, "[1]")
    assert "cancel_stuck" in {finding.code for finding in await ledger.read(audit.findings)}
    await sweep.sweep(ledger)
    assert ((await ledger.read(records.get, "stopping")).status, await ledger.notices()) == ("cancelled", [])


async def test_many_rows_go_in_batches(ledger, tmp_path):
    with closing(write_source(tmp_path / "runs.sqlite", ledger.clock(), [{"task_id": f"t{n}"} for n in range(2345)])):
        assert (await import_from(ledger, tmp_path / "runs.sqlite"))[0].imported == 2345


async def test_what_is_no_source_is_named(sqlite_ledger, tmp_path):
    (tmp_path / "text").write_text("hello " * 100)
    (tmp_path / "empty").touch()
    for path, error, words in (
        (tmp_path / "missing", NotFound, "does not exist"),
        (tmp_path, NotFound, "has none of state/openclaw.sqlite"),
        (tmp_path / "text", Invalid, "cannot be read"),
        (tmp_path / "empty", Invalid, "holds no OpenClaw tasks"),
        (sqlite_ledger.database, Invalid, "is a Taskbell ledger"),
    ):
        with pytest.raises(error, match=words):
            await import_from(sqlite_ledger, path)


async def test_an_ended_task_with_no_end_time_is_still_listed(ledger, tmp_path):
    rows = [{"task_id": "undated", "status": "failed"}]
    with closing(write_source(tmp_path / "openclaw" / "state" / "openclaw.sqlite", ledger.clock(), rows)):
        await import_from(ledger, tmp_path / "openclaw")
    assert [task.task_id for task in await ledger.read(listing.last_ended, listing.Filter(), 10)] == ["undated"]
