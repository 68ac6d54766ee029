"""A consistent copy of a SQLite ledger that may be in use, and the way back from one."""

import fcntl
import os
import sqlite3
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from ledger.errors import Conflict, Invalid, Unavailable
from ledger.store.base import LOCK_WAIT_SECONDS


def back_up(source: Path, target: Path) -> None:
    """Copy the ledger. The target gets its contents only once they are whole, checked and on disk."""
    if not target.parent.is_dir():
        raise Invalid(f"There is no folder {target.parent}.")
    if target.parent.samefile(source.parent) and target.name.startswith(f"{source.name}-"):
        raise Invalid(f"SQLite keeps names like {target.name} for the ledger's own files. Choose another.")
    if os.path.lexists(target):
        raise _taken(target)
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".taskbell-backup-") as folder:
            draft = Path(folder, "draft")
            draft.touch(mode=0o600)
            _snapshot(source, draft)
            _sync(draft)
            # A rename alone would replace a file made meanwhile, and not every file system has hard links.
            target.touch(mode=0o600, exist_ok=False)
            draft.replace(target)
        _sync(target.parent)
    except FileExistsError:
        raise _taken(target) from None
    except (OSError, sqlite3.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise Unavailable(f"{source} cannot be backed up to {target}: {cause}.") from error


def draft_from(backup: Path, draft: Path) -> None:
    """Copy a backup to `draft`, and check it. The backup is not changed."""
    if not backup.is_file():
        raise Invalid(f"There is no file {backup}.")
    draft.touch(mode=0o600)
    try:
        _snapshot(backup, draft)
    except sqlite3.Error as error:
        raise Invalid(f"{backup} is not a backup of a Taskbell ledger: {error}.") from error


def put_in_place(draft: Path, ledger: Path, kept_as: Path) -> None:
    """Make `draft` the ledger. The one that it replaces is kept, with its log, even if it is damaged."""
    _sync(draft)
    if ledger.exists():
        _refuse_if_open(ledger)
    for suffix in ("-shm", "-wal", ""):
        with suppress(FileNotFoundError):
            Path(f"{ledger}{suffix}").rename(f"{kept_as}{suffix}")
    draft.rename(ledger)
    _sync(ledger.parent)


def _refuse_if_open(ledger: Path) -> None:
    try:
        with closing(sqlite3.connect(ledger, timeout=1, isolation_level=None)) as database:
            database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY:
            raise Conflict(f"Another process has {ledger} open. Let running commands end, and try again.") from None


def _taken(target: Path) -> Conflict:
    return Conflict(f"{target} already exists, and was left as it is. Give another name, or a folder.")


def _snapshot(source: Path, draft: Path) -> None:
    with (
        closing(sqlite3.connect(source, timeout=LOCK_WAIT_SECONDS, isolation_level=None)) as ledger,
        closing(sqlite3.connect(draft)) as copy,
    ):
        # Reading first fixes the moment, and fails on a lock for which `backup` would wait for ever.
        ledger.execute("BEGIN")
        ledger.execute("SELECT * FROM alembic_version").fetchall()
        ledger.backup(copy)
        ledger.execute("COMMIT")
        (verdict,) = copy.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise Unavailable(f"Nothing was copied, because {source} is damaged: {' '.join(verdict.split())}.")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # There, fsync does not reach the disk.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)
