"""One connection to a SQLite file.

A trip to another thread costs several times what a typical statement does. So statements run on the event loop's
thread, in a greenlet that pauses whenever its turn is over. Only what waits for a lock or the disk makes the trip.
"""

import json
import re
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import aiosqlite
from greenlet import getcurrent, greenlet

from ledger.errors import Unavailable
from ledger.store.base import LOCK_WAIT_SECONDS, Row, Turns
from ledger.store.batch import Groups, Shape

T = TypeVar("T")

_STEPS_BETWEEN_CHECKS = 4000  # In steps of SQLite's virtual machine.
# A statement copies each page that it changes, in case it fails, so rows are far cheaper together. The sizes are few,
# since each is prepared apart.
_ROWS_PER_STATEMENT = (64, 16, 4, 1)
_PREPARED_STATEMENTS = 256
_CAUSES = {
    sqlite3.SQLITE_BUSY: "another process holds its write lock",
    sqlite3.SQLITE_FULL: "the disk is full",
    sqlite3.SQLITE_IOERR: "the disk is full or failing",
    sqlite3.SQLITE_CANTOPEN: "the file cannot be opened",
    sqlite3.SQLITE_READONLY: "the file is read-only",
    sqlite3.SQLITE_CORRUPT: "the file is damaged",
    sqlite3.SQLITE_NOTADB: "the file is not a SQLite database",
    sqlite3.SQLITE_PROTOCOL: "another process keeps taking its lock",
}

# With no adapter, sqlite3 searches each such value for one, and that takes longer than storing it.
sqlite3.register_adapter(bool, int)
sqlite3.register_adapter(type(None), lambda _: None)


class SqliteConnection:
    """A batch's connection to SQLite.

    Await `thread` before any other use, and close it at the end. It runs one statement at a time.
    """

    def __init__(self, path: Path, turns: Turns) -> None:
        self._path, self._turns = path, turns
        self._direct = sqlite3.connect(
            path,
            timeout=LOCK_WAIT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=_PREPARED_STATEMENTS,
        )
        self._direct.row_factory = sqlite3.Row
        self._direct.set_progress_handler(self._pause_if_due, _STEPS_BETWEEN_CHECKS)
        self.thread = aiosqlite.Connection(lambda: self._direct, iter_chunk_size=64)

    async def in_thread(self, sql: str) -> list[Row]:
        with explained(self._path):
            return list(await self.thread.execute_fetchall(sql))

    async def rows(self, sql: str, params: Mapping[str, Any]) -> list[Row]:
        sql, lists = _translate(sql)
        if lists:
            params = {**params, **{name: json.dumps(list(params[name])) for name in lists}}
        cursor = await self._in_turns(self._direct.execute, sql, params)
        try:
            return await self._in_turns(cursor.fetchall)
        finally:
            cursor.close()  # One that is left half read would keep its snapshot.

    async def execute(self, *statements: str) -> None:
        for sql in statements:
            await self._in_turns(self._direct.execute, sql)

    async def write_rows(self, groups: Groups) -> None:
        for shape, rows in groups.items():
            sent = 0
            for size in _ROWS_PER_STATEMENT:
                while len(rows) - sent >= size:
                    values = list(chain.from_iterable(rows[sent : sent + size]))
                    await self._in_turns(self._direct.execute, _for_rows(shape, size), values)
                    sent += size

    async def next_serials(self, table: str, column: str, count: int) -> Sequence[int]:
        ((last,),) = await self.rows(f"SELECT coalesce(max({column}), 0) FROM {table}", {})
        return range(last + 1, last + 1 + count)

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        self._direct.execute("BEGIN")
        try:
            yield
        finally:
            with suppress(sqlite3.ProgrammingError):  # It has been closed.
                self._direct.rollback()

    async def _in_turns(self, call: Callable[..., T], *arguments: Any) -> T:
        if self._turns.is_over():
            await self._turns.wait_for_next()
        worker = greenlet(call)
        try:
            result: T = worker.switch(*arguments)
            while not worker.dead:
                await self._turns.wait_for_next()
                result = worker.switch()
        except sqlite3.Error:
            with explained(self._path):
                raise
        finally:
            if not worker.dead:  # The caller was cancelled. This interrupts the statement.
                with suppress(sqlite3.Error):
                    worker.throw()
        return result

    def _pause_if_due(self) -> None:
        if self._turns.is_over() and (caller := getcurrent().parent) is not None:
            caller.switch()


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Raise `Unavailable` for an error that is no fault of the statement."""
    try:
        yield
    except OSError as error:
        raise Unavailable(f"The ledger {path} cannot be used: {error.strerror}.") from error
    except sqlite3.Error as error:
        if cause := _CAUSES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF):
            raise Unavailable(f"The ledger {path} cannot be used: {cause}.") from error
        raise


@lru_cache(maxsize=_PREPARED_STATEMENTS)
def _for_rows(shape: Shape, count: int) -> str:
    if count == 1:
        return shape.sql
    row = ", ".join("?" * shape.width)
    return shape.sql_from("VALUES " + ", ".join([f"({row})"] * count))


@lru_cache(maxsize=1024)
def _translate(sql: str) -> tuple[str, list[str]]:
    in_list = r"\bIN :(\w+)"
    return re.sub(in_list, r"IN (SELECT value FROM json_each(:\1))", sql), re.findall(in_list, sql)
