"""Facts about this machine's processes."""

import os
from contextlib import suppress

import psutil

# Python sets the first as it starts in the C locale. On macOS, the system and Python's launcher set the others.
SET_AT_START_UP = ("LC_CTYPE", "__CF_USER_TEXT_ENCODING", "__PYVENV_LAUNCHER__")


def is_alive(process: psutil.Process | int) -> bool:
    """A `Process` also notices that its pid has gone to another."""
    try:
        process = psutil.Process(process) if isinstance(process, int) else process
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def caller_environment() -> dict[str, str]:
    """This process's environment, without the changes that Python made as it started. Give commands this one."""
    environment = dict(os.environ)
    with suppress(psutil.Error, OSError):
        given = psutil.Process().environ()
        for name in SET_AT_START_UP:
            environment.pop(name, None)
        environment |= {name: given[name] for name in SET_AT_START_UP if name in given}
    return environment
