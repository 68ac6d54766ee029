"""`taskbell db backup` and `taskbell db copy`."""

import asyncio
import re
import shlex
import sqlite3
import subprocess
from contextlib import closing

import asyncpg
import pytest

from ledger.errors import Conflict, Unavailable
from ledger.maintenance import copy_to_postgres
from tests.support import postgres
from tests.support.home import PEOPLE, finished
from tests.support.manual import DOCS, block

FILE = bytes(range(256)) * 5000


@pytest.fixture
def url():
    with postgres.scratch_database() as url:
        yield url


def in_sqlite(path, sql):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        return database.execute(sql).fetchall()


async def in_postgres(url, sql):
    connection = await asyncpg.connect(url)
    try:
        return [tuple(row) for row in await connection.fetch(sql)]
    finally:
        await connection.close()


async def tables_in(url):
    return await in_postgres(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")


async def test_a_backup_taken_during_writes_restores_as_it_says(home):
    await home.serve()
    kept = await home.complete("before the backup")
    backing_up = asyncio.create_task(home.cli("db", "backup", "my backup.sqlite"))
    while not backing_up.done():
        await home.complete("meanwhile")
    said, backup = backing_up.result(), home.path / "my backup.sqlite"
    assert (said.code, backup.stat().st_mode & 0o777) == (0, 0o600)
    assert [path.name for path in home.path.glob("*backup*")] == [backup.name]
    contents = backup.read_bytes()
    (await home.cli("db", "backup", backup)).refused(1, "already exists")
    assert backup.read_bytes() == contents

    later = await home.complete("after the backup")
    await home.stop(9)  # Leaves a log behind, which must not be played over the backup.
    assert (await home.shell("set -e\n" + said.out.split("run:\n")[1])).code == 0
    restored = dict(in_sqlite(home.database, "SELECT task_id, status FROM task_runs"))
    assert (restored[kept], later in restored) == ("succeeded", False)
    assert in_sqlite(home.database, "PRAGMA integrity_check") == [("ok",)]
    assert in_sqlite(home.database, "PRAGMA journal_mode") == [("wal",)]


async def test_a_backup_goes_into_a_folder_and_is_never_of_a_damaged_or_unused_file(home):
    assert (await home.cli("db", "backup", ".")).code == 0
    assert len(list(home.path.glob("taskbell-*Z.sqlite"))) == 1
    (await home.cli("db", "backup", "missing/")).refused(2, "no folder", "missing")
    with home.database.open("r+b") as file:
        file.seek(-4096, 2)
        file.write(b"\xff" * 4096)
    (await home.cli("db", "backup", "second")).refused(1, str(home.database))
    home.configure(database="postgresql:///unused")
    (await home.cli("db", "backup", "second")).refused(1, "pg_dump")
    assert not (home.path / "second").exists()


async def test_a_ledger_moves_whole_and_goes_on_in_postgres(home, url):
    home.configure(**PEOPLE)
    await home.serve()
    task_id = await home.complete("naïve 🔔", to="telegram:111")
    await home.api.put(f"/v1/tasks/{task_id}/files/data.bin", content=FILE)
    await home.post("/v1/flows", goal="Release", controllerId="test")
    (await home.cli("db", "copy", url)).refused(1, "taskbell serve", str(home.service.pid))
    await home.stop()
    in_sqlite(home.database, "UPDATE sqlite_sequence SET seq = 700 WHERE name = 'notices'")

    copied = await home.cli("db", "copy", url.replace("@", ":hunter2-secret@"))
    assert (copied.code, copied.err) == (0, "")
    assert "Copied 1 task" in copied.out
    assert f'database = "{url.replace("@", ":PASSWORD@")}"' in copied.out
    for (table,) in await tables_in(url):
        everything = f"SELECT * FROM {table}"
        assert set(await in_postgres(url, everything)) == set(in_sqlite(home.database, everything)), table
    (await home.cli("db", "copy", url)).refused(1, "not empty", "createdb")

    home.configure(database=url)
    await home.serve()
    assert (await home.api.get(f"/v1/tasks/{task_id}/files/data.bin")).content == FILE
    later = await home.complete("after the move", to="telegram:111")
    assert await in_postgres(url, f"SELECT id FROM notices WHERE task_id = '{later}'") == [(701,)]
    await home.stop()


async def test_the_manuals_backup_goes_into_a_container_as_a_private_file(home, url):
    assert (await home.shell(block("operating.md", "Backup", "sh"))).code == 0
    (backup,) = (home.path / "backups").iterdir()
    inside = re.search(r"'(.*db copy postgresql:///taskbell)' < BACKUP", (DOCS / "operating.md").read_text())[1]
    command = shlex.quote(inside.replace("postgresql:///taskbell", url))
    copied = await home.shell(f"umask 022; TASKBELL_STATE_DIR=.taskbell sh -c {command} < {backup}")
    assert "Copied 0 tasks" in copied.out, copied.err
    assert (home.path / ".taskbell/state/taskbell.sqlite").stat().st_mode & 0o777 == 0o600


async def test_a_copy_waits_for_whatever_could_still_write(home, url):
    with closing(sqlite3.connect(home.database)) as idle:
        idle.execute("SELECT * FROM task_runs").fetchall()
        (await home.cli("db", "copy", url)).refused(1, "Another process", "could still write")
    command = await home.spawn("run", "--", "sh", "-c", "echo $$ > pid; read line", stdin=subprocess.PIPE)
    await home.pid_in("pid")
    (await home.cli("db", "copy", url)).refused(1, "1 run could still write", "taskbell flush")
    assert (await finished(command, b"\n")).code == 0
    assert await tables_in(url) == []


async def test_a_bad_url_is_named_without_its_password(home, url):
    (await home.cli("db", "copy", "ledger.sqlite")).refused(2, "postgresql://")
    unreadable = await home.cli("db", "copy", "postgresql://me:hunter2/x@127.0.0.1/db")
    unreadable.refused(2, "percent-encode")
    assert "hunter2" not in unreadable.err
    (await home.cli("db", "copy", f"{url}_missing")).refused(1, "does not exist")


async def test_a_table_that_triggers_keep_comes_out_equal_and_is_kept_afterwards(home, url, monkeypatch):
    upgrade = copy_to_postgres.upgrade

    def with_a_counter(connection):
        upgrade(connection)
        for sql in (
            "CREATE TABLE a_tally (total bigint)",
            "INSERT INTO a_tally VALUES (0)",
            "CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS "
            "'BEGIN UPDATE a_tally SET total = total + 1; RETURN NULL; END'",
            "CREATE TRIGGER tally AFTER INSERT ON known_ids FOR EACH ROW EXECUTE FUNCTION tally()",
        ):
            connection.exec_driver_sql(sql)

    monkeypatch.setattr(copy_to_postgres, "upgrade", with_a_counter)
    in_sqlite(home.database, "CREATE TABLE a_tally AS SELECT 2 AS total")
    in_sqlite(home.database, "INSERT INTO known_ids VALUES ('a', 'me'), ('b', 'me')")
    await copy_to_postgres.copy_to_postgres(home.database, url, lambda: None)
    assert await in_postgres(url, "SELECT total FROM a_tally") == [(2,)]
    await in_postgres(url, "INSERT INTO known_ids VALUES ('c', 'me')")
    assert await in_postgres(url, "SELECT total FROM a_tally") == [(3,)]
    with pytest.raises(asyncpg.ForeignKeyViolationError):
        await in_postgres(url, "INSERT INTO task_files (task_id, name, size) VALUES ('nobody', 'log', 0)")


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("INSERT INTO known_ids VALUES ('a', 'nul' || char(0))", "known_ids has a row"),
        ("INSERT INTO inbound_ids VALUES ('a', 'not a number')", "inbound_ids has a row"),
        ("INSERT INTO inbound_ids VALUES ('a', 1.5)", "inbound_ids"),
        ("INSERT INTO task_files (task_id, name, size) VALUES ('nobody', 'log', 0)", "task_files"),
        ("CREATE TABLE my_notes (note)", "no place for my_notes.note"),
        ("SELECT 1", "a command started"),
    ],
)
async def test_a_copy_that_fails_leaves_nothing_behind(home, url, sql, words):
    def last_check():
        raise Conflict("a command started")

    in_sqlite(home.database, sql)
    with pytest.raises((Conflict, Unavailable), match=words):
        await copy_to_postgres.copy_to_postgres(home.database, url, last_check)
    assert await tables_in(url) == []
