"""Small files that several processes share."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path

from taskbell_client.transport import Json


def read_json(path: Path) -> Json | None:
    with suppress(OSError, ValueError):
        if isinstance(values := json.loads(path.read_bytes()), dict):
            return values
    return None


def write_json(path: Path, values: Json) -> None:
    replace(path, json.dumps(values).encode())


def replace(path: Path, data: bytes, *, sync: bool = False) -> None:
    """Write it whole or not at all. A file keeps its mode and owner, and a new one is private, as are new folders."""
    for folder in reversed(path.parents):
        if not folder.is_dir():
            folder.mkdir(mode=0o700, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            with suppress(FileNotFoundError, PermissionError):
                old = path.stat()
                os.fchmod(file.fileno(), old.st_mode & 0o777)
                os.fchown(file.fileno(), old.st_uid, old.st_gid)
            if sync:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
