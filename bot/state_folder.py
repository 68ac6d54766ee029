"""The folder that holds the settings, the ledger and the operator token, readable by its owner alone."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bot.errors import CommandError
from ledger.paths import typed_path
from ledger.people.tokens import new_secret
from taskbell_client.file_names import URL_FILE


@dataclass(frozen=True)
class StateFolder:
    path: Path

    @classmethod
    def from_environment(cls) -> "StateFolder":
        return cls(typed_path(os.environ.get("TASKBELL_STATE_DIR") or "~/.taskbell").absolute())

    @property
    def settings(self) -> Path:
        return self.path / "taskbell.toml"

    @property
    def database(self) -> Path:
        return self.path / "state" / "taskbell.sqlite"

    @property
    def spool(self) -> Path:
        return self.path / "spool"

    @property
    def baselines(self) -> Path:
        """The state of each running agent's repository when its task began."""
        return self.path / "baselines"

    @property
    def clock(self) -> Path:
        """The service's latest reading of the time, for processes that start while the system clock is wrong."""
        return self.path / "clock"

    @property
    def token_file(self) -> Path:
        return self.path / "operator-token"

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)

    def stored_token(self) -> str | None:
        return self.token_file.read_text().strip() or None if self.token_file.exists() else None

    def operator_token(self) -> str:
        token = os.environ.get("TASKBELL_TOKEN", "").strip() or self.stored_token()
        if token is None:
            token = new_secret()
            write_private(self.token_file, token + "\n")
        return token

    @contextmanager
    def served(self) -> Iterator[None]:
        """Be the folder's only service, and close it to other users."""
        self.create()
        if self.path.stat().st_uid == os.getuid():
            self.path.chmod(0o700)
        with open(self.path / "serve.lock", "a+", opener=lambda path, flags: os.open(path, flags, 0o600)) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.seek(0)
                raise CommandError(
                    f"Another `taskbell serve` (pid {lock.read().strip() or 'unknown'}) is already running on "
                    f"{self.path}. Stop it first, or set TASKBELL_STATE_DIR to another folder."
                ) from None
            lock.truncate(0)
            print(os.getpid(), file=lock, flush=True)
            yield

    @contextmanager
    def listening_at(self, url: str) -> Iterator[None]:
        """Publish the service's URL to this machine's runners and clients. The lock shows that it still holds."""
        path = self.path / URL_FILE
        write_private(path, url)
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                path.unlink(missing_ok=True)


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step, so that no reader sees half of it."""
    path = path.resolve()
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
