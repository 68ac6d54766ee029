"""Where a program's reports go, and where they wait when they cannot."""

import fcntl
import os
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from taskbell_client import flushing
from taskbell_client.run import Endpoint
from taskbell_client.spool import Spool
from taskbell_client.transport import Transport

# The program may have found this package on a path of its own making. Last, so that it shadows nothing.
_RUN_FROM_FOLDER = """
import fcntl, sys
sys.path.append(sys.argv.pop(1))
from taskbell_client.__main__ import _main
fcntl.flock(int(sys.argv.pop(1)), fcntl.LOCK_UN)
sys.exit(_main())
"""


def service_in_environment() -> Endpoint | None:
    url = os.environ.get("TASKBELL_URL", "").strip()
    return Endpoint(url, os.environ.get("TASKBELL_TOKEN", "").strip()) if url else None


def state_folder() -> Path:
    # Path.expanduser raises for a user who has no home, as in many containers.
    return Path(os.path.expanduser(os.environ.get("TASKBELL_STATE_DIR") or "~/.taskbell")).absolute()  # noqa: PTH111


def spool_in(folder: Path) -> Spool:
    return Spool(folder / "spool")


@dataclass(frozen=True)
class Location:
    service: Endpoint | None  # None for the service of this machine.
    transport: Transport
    spool: Spool

    @classmethod
    def find(cls) -> "Location":
        """Raises ValueError, with the fix, when there is nowhere to report to."""
        # The application imports this package too, and most of its commands need no HTTP.
        from taskbell_client.http_transport import HttpTransport, LocalTransport

        folder = state_folder()
        if service := service_in_environment():
            return cls(service, HttpTransport(service.url, service.token), spool_in(folder))
        if LocalTransport.is_set_up_in(folder):
            return cls(None, LocalTransport(folder), spool_in(folder))
        raise ValueError("Set TASKBELL_URL and TASKBELL_TOKEN, or run `taskbell init` on this machine.")

    def retry_in_background(self) -> None:
        """Start a process that outlives this one. This machine's own service needs none: it watches the spool."""
        # In a frozen or embedding program, `sys.executable` is that program.
        is_python = Path(sys.executable or "").name.lower().startswith(("python", "pypy"))
        if not (self.service and is_python) or flushing.is_being_flushed(self.spool):
            return
        if not self.spool.has_unattended():
            return
        # The lock is held for it while it starts, or else a loop of quick tasks would start one each.
        lock = os.open(self.spool.folder, os.O_RDONLY)
        try:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._start_flushing(lock)
        finally:
            os.close(lock)

    def _start_flushing(self, lock: int) -> None:
        folder = Path(__file__).absolute().parents[1]
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _RUN_FROM_FOLDER, folder, str(lock), "--keep-trying"],
            pass_fds=[lock],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=os.environ | {"TASKBELL_STATE_DIR": str(self.spool.folder.parent)},
            start_new_session=True,
        )
        threading.Thread(target=process.wait, name="taskbell-reaper", daemon=True).start()
