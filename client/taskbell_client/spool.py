"""Runs kept on disk until the ledger has their results.

Each has a folder. `run.json` is written once, and stays locked while a process answers for the run. `end.json` gets
its full size at the start and is overwritten in place, so a disk that fills up meanwhile cannot lose the result.
"""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO

from taskbell_client.run import Run

_RESERVED_BYTES = 128 * 1024
_CHANGING = ("pid", "ended_at", "result", "files")


class Entry:
    def __init__(self, folder: Path, lock: IO[bytes], run: Run) -> None:
        self.folder = folder
        self.run = run
        self._lock = lock

    def save(self) -> None:
        changing = json.dumps({name: getattr(self.run, name) for name in _CHANGING}).encode()
        with (self.folder / "end.json").open("r+b") as file:
            _write_through(file, changing.ljust(_RESERVED_BYTES))

    def release(self) -> None:
        self._lock.close()

    def remove(self) -> None:
        # First, so that no half-removed entry can look like a run without a result.
        (self.folder / "run.json").unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.release()


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def reserve(self, run: Run) -> Entry:
        """Raises OSError if there is no room."""
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        folder = self.folder / f"{run.began_at}-{run.key}"
        folder.mkdir(mode=0o700)
        try:
            (folder / "end.json").touch()
            entry = Entry(folder, (folder / "run.new").open("wb", buffering=0), run)
            fcntl.flock(entry._lock, fcntl.LOCK_EX)
            _write_through(entry._lock, json.dumps(asdict(run)).encode())
            entry.save()
            (folder / "run.new").rename(folder / "run.json")
            for directory in (folder, self.folder):
                _sync_directory(directory)
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return entry

    def unattended(self) -> Iterator[Entry]:
        """The entries that no process answers for, oldest first. Each is locked until the next is asked for."""
        for path in sorted(self.folder.glob("*/run.json")):
            try:
                lock = path.open("rb")
            except FileNotFoundError:
                continue
            with lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    run = _read(path)
                except (BlockingIOError, FileNotFoundError):
                    continue
                yield Entry(path.parent, lock, run)

    def has_unattended(self) -> bool:
        return any(True for _ in self.unattended())

    def runs(self) -> Iterator[Run]:
        """Every run, attended or not."""
        for path in self.folder.glob("*/run.json"):
            with suppress(FileNotFoundError):
                yield _read(path)

    def drop_unfinished(self, key: str) -> None:
        """For one who knows how a run ended, so that the entry of its dying process does not say `lost`."""
        for path in self.folder.glob(f"*-{key}/run.json"):
            with suppress(FileNotFoundError):
                if (run := _read(path)).result is None:
                    Entry(path.parent, path.open("rb"), run).remove()


def _read(path: Path) -> Run:
    values = json.loads(path.read_bytes())
    # A power cut in the middle of a save leaves a run without a result, which is the truth.
    with suppress(ValueError):
        values |= json.loads(path.with_name("end.json").read_bytes())
    return Run.from_json(values)


def _write_through(file: IO[bytes], data: bytes) -> None:
    if file.write(data) != len(data):
        raise OSError("The disk is full.")
    file.flush()
    os.fsync(file.fileno())


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
