"""Where a program's reports go, and where they wait when they cannot."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import NamedTuple

from taskbell_client.http_transport import HttpTransport, LocalTransport
from taskbell_client.run import Endpoint
from taskbell_client.runner import flusher
from taskbell_client.runner.connector import Connector
from taskbell_client.spool import Spool
from taskbell_client.transport import Transport

NOWHERE = "Set TASKBELL_URL and TASKBELL_TOKEN, or run `taskbell init` on this machine."


def service_in_environment() -> Endpoint | None:
    url = os.environ.get("TASKBELL_URL", "").strip()
    return Endpoint(url, os.environ.get("TASKBELL_TOKEN", "").strip()) if url else None


def state_folder() -> Path:
    # Path.expanduser raises for a user who has no home, as in many containers.
    return Path(os.path.expanduser(os.environ.get("TASKBELL_STATE_DIR") or "~/.taskbell")).absolute()  # noqa: PTH111


def spool_in(folder: Path) -> Spool:
    return Spool(folder / "spool")


class Location(NamedTuple):
    service: Endpoint | None  # None for the service of this machine.
    transport: Transport
    spool: Spool

    @classmethod
    def find(cls) -> Location:
        """Find where this process reports to. Raises ValueError, with the fix, if there is nowhere."""
        folder = state_folder()
        if service := service_in_environment():
            return cls(service, HttpTransport(service.url, service.token), spool_in(folder))
        if LocalTransport.is_set_up_in(folder):
            return cls(None, LocalTransport(folder), spool_in(folder))
        raise ValueError(NOWHERE)

    def retry_in_background(self) -> None:
        """Start a process that outlives this one. This machine's own service needs none: it watches the spool."""
        # In a frozen or embedding program, `sys.executable` is that program.
        is_python = Path(sys.executable or "").name.lower().startswith(("python", "pypy"))
        if self.service and is_python:
            flusher.start_if_needed(Connector(self.spool.folder.parent))
