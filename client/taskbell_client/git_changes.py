"""What changed in a folder of a git repository since some moment, whether it was committed or not.

The repository is only read: the snapshots go to an index and an object store of their own.
"""

from __future__ import annotations

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import IO

from taskbell_client.scrubbing import Scrubber

_SECONDS = 20
_LARGEST_UNTRACKED_BYTES = 5 * 1024 * 1024
_STAT = "--stat=46,28,12"  # As wide as a phone, with twelve files at most.
_FAILURES = (OSError, subprocess.SubprocessError)
# Whoever may edit the repository can name programs in its settings, and those must not run with our rights.
_SETTINGS = {
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "core.quotePath": "false",
    "core.safecrlf": "false",
    "core.splitIndex": "false",
    "protocol.allow": "never",
}


class Baseline:
    """A folder's files as they were. It keeps its state in `store`, so another process can pick it up."""

    def __init__(self, folder: Path, store: Path) -> None:
        self.store = store
        self._folder = folder
        self._environment = {
            name: os.environ[name] for name in ("PATH", "HOME", "XDG_CONFIG_HOME") if name in os.environ
        }
        self._environment |= {"LC_ALL": "C", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}

    @classmethod
    def take(cls, folder: Path, store: Path) -> Baseline | None:
        """Take a snapshot. None if the folder is in no repository, or git is missing, fails or takes too long."""
        baseline = cls(folder, store)
        try:
            index = baseline._path_of("index")
            (baseline.store / "objects").mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                shutil.copy2(index, baseline.store / "index")  # With its times, git reads only the files that changed.
            (baseline.store / "tree").write_text(baseline._snapshot())
        except _FAILURES:
            baseline.discard()
            return None
        return baseline

    def write_patch(self, target: IO[bytes]) -> bool:
        """Write the diffstat, a blank line and the patch. False if nothing has changed, or git cannot tell."""
        try:
            before, after = (self.store / "tree").read_text(), self._snapshot()
            options = ("-r", "-M", "--patch", _STAT, "--no-ext-diff", "--no-textconv", "--no-color")
            self._git("diff-tree", *options, before, after, "--", ".", output=target)
        except _FAILURES:
            return False
        return target.seek(0, os.SEEK_END) > 0

    def save_masked_patch(self, path: Path, scrub: Scrubber) -> bool:
        """As `write_patch`, for a machine whose secrets the service does not know. Raises OSError."""
        raw = self.store / "patch"
        with raw.open("wb") as target:
            if not self.write_patch(target):
                return False
        with raw.open(encoding="utf-8", errors="replace", newline="") as text, path.open("wb") as target:
            target.writelines(block.encode() for block in scrub.blocks(text))
        return True

    def discard(self) -> None:
        shutil.rmtree(self.store, ignore_errors=True)

    def _snapshot(self) -> str:
        self._isolate()
        tracked = self._git("ls-files", "-z", "--cached")
        untracked = self._git("ls-files", "-z", "--others", "--exclude-standard").split(b"\0")[:-1]
        names = tracked + b"".join(name + b"\0" for name in untracked if self._is_small(name))
        self._git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", given=names)
        return self._git("write-tree").decode().strip()

    def _isolate(self) -> None:
        if "GIT_INDEX_FILE" not in self._environment:
            self._environment |= {
                "GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{self._path_of("objects")}"',  # Quoted, in case it has a colon.
                "GIT_OBJECT_DIRECTORY": str(self.store / "objects"),
                "GIT_INDEX_FILE": str(self.store / "index"),
            }
        names = os.fsdecode(self._git("config", "--list", "--name-only", "-z")).split("\0")
        settings = _SETTINGS | {name: "" for name in names if name.startswith("filter.")}
        self._environment["GIT_CONFIG_COUNT"] = str(len(settings))
        for number, (name, value) in enumerate(settings.items()):
            self._environment |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}

    def _is_small(self, name: bytes) -> bool:
        with suppress(OSError):
            return (self._folder / os.fsdecode(name)).lstat().st_size <= _LARGEST_UNTRACKED_BYTES
        return False

    def _path_of(self, part: str) -> Path:
        # Git before 2.31 lacks this option, and would also disregard the settings that are given in the environment.
        path = Path(os.fsdecode(self._git("rev-parse", "--path-format=absolute", "--git-path", part)).rstrip("\n"))
        if not path.is_absolute():
            raise OSError("git is too old")
        return path

    def _git(self, *arguments: str, given: bytes = b"", output: IO[bytes] | None = None) -> bytes:
        done = subprocess.run(
            ["git", *arguments],
            cwd=self._folder,
            env=self._environment,
            input=given,
            stdout=output or subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=_SECONDS,
            check=True,
        )
        return done.stdout or b""
