"""Whether a process of this machine still runs."""

import psutil


def is_alive(process: psutil.Process | int) -> bool:
    """A `Process` also notices that its pid has gone to another."""
    try:
        process = psutil.Process(process) if isinstance(process, int) else process
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
