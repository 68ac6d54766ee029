"""Runs kept on disk until the ledger has their results.

Each has a folder. `run.json` is written once, and stays locked while a process answers for the run. `end.json` gets
its full size at the start and is overwritten in place, so a disk that fills up meanwhile cannot lose the result.
An entry that cannot be understood is set aside: its `run.json` is renamed, and nothing in its folder is deleted.
"""

from __future__ import annotations

import fcntl
import json
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import IO

from taskbell_client.problems import warn_once
from taskbell_client.run import Run
from taskbell_client.transport import Json

_RESERVED_BYTES = 128 * 1024
_CHANGING = ("key", "pid", "ended_at", "result", "files")
_SET_ASIDE = "run.json.bad"
_MESSAGE = ".message"  # Ends a message's folder name, so that messages are found without reading every entry.
_MESSAGE_PATIENCE_SECONDS = 3
_PAUSE_SECONDS = 0.02
_TYPES: dict[str, type | tuple[type, ...]] = {
    "request": dict,
    "key": str,
    "task_id": (str, type(None)),
    "attempt": (int, type(None)),
    "began_at": int,
    "pid": (int, type(None)),
    "ended_at": (int, type(None)),
    "result": (dict, type(None)),
    "files": dict,
}


class _BadEntry(Exception):
    """Says why an entry cannot be understood."""


class Entry:
    def __init__(self, folder: Path, lock: IO[bytes], run: Run) -> None:
        self.folder = folder
        self.run = run
        self._lock = lock
        self._saved = b""

    def save(self) -> None:
        changing = json.dumps({name: getattr(self.run, name) for name in _CHANGING}).encode()
        if changing == self._saved:
            return
        with (self.folder / "end.json").open("r+b") as file:
            # Only a result must outlast a power cut. Without one, the run is lost whatever else is known.
            _write(file, changing.ljust(_RESERVED_BYTES), sync=self.run.result is not None)
        self._saved = changing

    def release(self) -> None:
        self._lock.close()

    def remove(self) -> None:
        # First, so that no half-removed entry can look like a run without a result.
        (self.folder / "run.json").unlink(missing_ok=True)
        _remove(self.folder)
        self.release()


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def reserve(self, run: Run) -> Entry:
        """Make a run's entry, and lock it. Raises OSError if there is no room."""
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        folder = self.folder / f"{run.began_at}-{run.key}{_MESSAGE if run.is_message else ''}"
        folder.mkdir(mode=0o700)
        try:
            (folder / "end.json").touch()
            entry = Entry(folder, (folder / "run.new").open("wb", buffering=0), run)
            fcntl.flock(entry._lock, fcntl.LOCK_EX)
            _write(entry._lock, json.dumps(run.to_json()).encode(), sync=True)
            entry.save()
            (folder / "run.new").rename(folder / "run.json")
            for directory in (folder, self.folder):
                _sync_directory(directory)
        except OSError:
            _remove(folder)
            raise
        return entry

    def unattended(self) -> Iterator[Entry]:
        """Yield the entries that no process holds, oldest first. Each is locked until the next is asked for."""
        return _claimed(sorted(self.folder.glob("*/run.json")))

    def in_sending_order(self) -> Iterator[Entry]:
        """As `unattended`, but a result comes after the messages that were written before it."""
        messages = self._messages()
        for entry in _claimed(
            sorted(path for path in self.folder.glob("*/run.json") if path.parent.suffix != _MESSAGE)
        ):
            if messages:
                earlier = _written_by(messages, entry.run.ended_at)
                del messages[: len(earlier)]
                yield from _claimed(earlier, _MESSAGE_PATIENCE_SECONDS)
            yield entry
        yield from _claimed(messages, _MESSAGE_PATIENCE_SECONDS)

    def messages_before(self, run: Run) -> Iterator[Entry]:
        """As `unattended`, for what was written before a message or a result. It waits a little for one being sent."""
        if not run.is_message:
            return _claimed(_written_by(self._messages(), run.ended_at), _MESSAGE_PATIENCE_SECONDS)
        own = f"{run.began_at}-{run.key}"
        return _claimed((path for path in self._messages() if path.parent.name < own), _MESSAGE_PATIENCE_SECONDS)

    def has_messages(self) -> bool:
        return bool(self._messages())

    def _messages(self) -> list[Path]:
        return sorted(self.folder.glob(f"*{_MESSAGE}/run.json"))

    def set_aside(self) -> list[str]:
        """A sentence for each entry that has been set aside, which names it."""
        return [_describe(path) for path in sorted(self.folder.glob(f"*/{_SET_ASIDE}"))]

    def has_unattended(self) -> bool:
        return any(True for _ in self.unattended())

    def runs(self) -> Iterator[Run]:
        """Every run that can be read, attended or not."""
        for path in self.folder.glob("*/run.json"):
            with suppress(FileNotFoundError, _BadEntry):
                yield _read(path)

    def run_with_key(self, key: str) -> Run | None:
        for path in self.folder.glob(f"*-{key}/run.json") if key.isalnum() else ():
            with suppress(FileNotFoundError, _BadEntry):
                return _read(path)
        return None

    def drop_unfinished(self, key: str) -> None:
        """Remove a run's entry if it has no result. The caller knows how it ended, and the entry would say `lost`."""
        for path in self.folder.glob(f"*-{key}/run.json"):
            with suppress(FileNotFoundError, _BadEntry):
                if (run := _read(path)).result is None:
                    Entry(path.parent, path.open("rb"), run).remove()


def _written_by(paths: list[Path], at: int | None) -> list[Path]:
    """The first of these sorted entries, up to a time. Their folders' names start with when they began."""
    return list(takewhile(lambda path: at is None or path.parent.name.partition("-")[0] <= str(at), paths))


def _claimed(paths: Iterable[Path], seconds: float = 0) -> Iterator[Entry]:
    """Lock each entry in turn. Those that others hold are passed over, after waiting `seconds` in all."""
    for path in paths:
        try:
            lock = _open(path)
        except FileNotFoundError:
            continue
        except _BadEntry:
            _set_aside(path)
            continue
        with lock:
            while not (is_locked := _try_lock(lock)) and seconds > 0:
                time.sleep(_PAUSE_SECONDS)
                seconds -= _PAUSE_SECONDS
            if not is_locked:
                continue
            try:
                run = _read(path)
            except FileNotFoundError:
                continue
            except _BadEntry:
                _set_aside(path)
                continue
            yield Entry(path.parent, lock, run)


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _read(path: Path) -> Run:
    try:
        with _open(path) as file:
            values = json.load(file)
    except (ValueError, RecursionError):
        raise _BadEntry("run.json is not JSON") from None
    changes = {}
    # A power cut in the middle of a save leaves a run without a result, which is the truth.
    with suppress(ValueError, RecursionError), _open(path.with_name("end.json"), path) as file:
        changes = json.load(file)
    if not (isinstance(values, dict) and isinstance(changes, dict)):
        raise _BadEntry("it holds no JSON object")
    return _checked(values | changes)


def _checked(values: Json) -> Run:
    if unknown := values.keys() - Run({}).to_json().keys():
        raise _BadEntry(f"it has the unknown field {min(unknown)[:40]!r}, perhaps from a later version")
    try:
        run = Run.from_json(values)
    except (KeyError, TypeError):
        raise _BadEntry("a field is missing or not valid") from None
    wrong = [name for name, expected in _TYPES.items() if not isinstance(getattr(run, name), expected)]
    if wrong or (run.result is not None and run.ended_at is None):
        raise _BadEntry(f"its field {(wrong or ['ended_at'])[0]!r} is not valid")
    if run.service is not None and not (run.service and {type(run.service.url), type(run.service.token)} == {str}):
        raise _BadEntry("its field 'service' is not valid")
    return run


def _open(path: Path, part_of: Path | None = None) -> IO[bytes]:
    """Open one of an entry's files.

    Raises FileNotFoundError only if the entry has been removed. `part_of` is its `run.json`, if `path` is not.
    """
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise _BadEntry(f"{path.name} is not a file")
        return path.open("rb")
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        if isinstance(error, PermissionError) or (is_missing and part_of and part_of.exists()):
            raise _BadEntry(f"{path.name} cannot be opened: {error.strerror}") from None
        raise


def _set_aside(path: Path) -> None:
    with suppress(OSError):  # Where it cannot be renamed, it is passed over each time.
        path = path.rename(path.with_name(_SET_ASIDE))
    warn_once(_describe(path))


def _describe(path: Path) -> str:
    why = "it could not be read"
    try:
        _read(path)
    except (_BadEntry, OSError) as error:
        why = str(error)
    return (
        f"The spool entry {path.parent} is set aside, and its result is not sent: {why}. "
        f"Delete the folder, or repair it and rename {_SET_ASIDE} to run.json."
    )


def _write(file: IO[bytes], data: bytes, *, sync: bool) -> None:
    if file.write(data) != len(data):
        raise OSError("The disk is full.")
    file.flush()
    if sync:
        _sync(file.fileno())


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        _sync(descriptor)
    finally:
        os.close(descriptor)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    # On macOS that only reaches the drive's cache. Some file systems there can do no more.
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        with suppress(OSError):
            fcntl.fcntl(descriptor, full_sync)


def _remove(folder: Path) -> None:
    try:
        for path in folder.iterdir():
            path.unlink()
        folder.rmdir()
    except OSError:
        import shutil  # Only for an entry with folders in it, since it loads three compression libraries.

        shutil.rmtree(folder, ignore_errors=True)
