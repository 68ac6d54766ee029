"""What other tools do at the ledger's durability: WAL, with `synchronous=FULL`."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from huey import SqliteHuey


def bare_database(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path)
    database.executescript(
        """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
           CREATE TABLE IF NOT EXISTS tasks (id INTEGER PRIMARY KEY, status TEXT);
           CREATE TABLE IF NOT EXISTS events (task_id INTEGER, kind TEXT);
           CREATE TABLE IF NOT EXISTS notices (task_id INTEGER)"""
    )
    return database


def bare_lifecycles_a_second(path: Path, commits: int, per_commit: int) -> float:
    with closing(bare_database(path)) as database:
        began = time.perf_counter()
        for _ in range(commits):
            ids = [database.execute("INSERT INTO tasks DEFAULT VALUES").lastrowid for _ in range(per_commit)]
            for status in ("queued", "running", "succeeded"):
                for task_id in ids:
                    database.execute("UPDATE tasks SET status = ? WHERE id = ?", (status, task_id))
                    database.execute("INSERT INTO events VALUES (?, ?)", (task_id, status))
                    if status == "succeeded":
                        database.execute("INSERT INTO notices VALUES (?)", (task_id,))
                database.commit()
        return commits * per_commit / (time.perf_counter() - began)


def _nothing() -> None:
    pass


def huey_tasks_a_second(path: Path, tasks: int) -> float:
    """Enqueue, dequeue and run, all in one thread, so that huey never waits for its own lock."""
    huey = SqliteHuey(filename=str(path), fsync=True)
    enqueue = huey.task()(_nothing)
    assert huey.storage.sql("PRAGMA synchronous", results=True) == [(2,)]
    began = time.perf_counter()
    for _ in range(tasks):
        enqueue()
        huey.execute(huey.dequeue())
    seconds = time.perf_counter() - began
    huey.storage.close()
    return tasks / seconds
