"""Call a function in a process of its own, with a limit on its processor time and its memory.

This is for work whose cost a user's input decides. A thread will not do, since nothing can stop one.
"""

import asyncio
import importlib
import json
import os
import resource
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

SECONDS = 5
_BYTES = 512 * 1024 * 1024


class TooCostly(Exception):
    """The call ran out of time or memory."""


async def call(function: Callable[..., str], *arguments: Any) -> str:
    """Call a function with JSON arguments in a limited process. Its `ValueError` is raised again here."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", __name__, function.__module__, function.__name__),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    try:
        answer, complaint = await process.communicate(json.dumps(arguments).encode())
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if process.returncode == 1:
        raise RuntimeError(complaint.decode(errors="replace"))
    if process.returncode:
        raise TooCostly
    text, refusal = json.loads(answer)
    if refusal is not None:
        raise ValueError(refusal)
    return str(text)


def _main(module: str, name: str) -> None:
    function = getattr(importlib.import_module(module), name)
    for limit, most in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_CPU, SECONDS), (resource.RLIMIT_DATA, _BYTES)):
        with suppress(ValueError, OSError):  # The limit is lower already, or the system has none of this kind.
            resource.setrlimit(limit, (most, most))
    try:
        json.dump([function(*json.load(sys.stdin)), None], sys.stdout)
    except ValueError as error:
        json.dump([None, str(error)], sys.stdout)
    except (MemoryError, SystemError):  # The second is raised where there was no room to make the first.
        os._exit(2)


if __name__ == "__main__":
    _main(*sys.argv[1:])
