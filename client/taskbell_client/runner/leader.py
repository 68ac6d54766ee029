"""Lead the session of a command's own terminal, as a shell would.

A command that led the session itself could not be suspended, and its exit would hang up what it left running.
This process mirrors the command: it stops when that stops, and ends as that ends.
"""

from __future__ import annotations

import fcntl
import json
import os
import resource
import signal
import sys
import termios
from contextlib import suppress

_PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


def lead(command: list[str]) -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    child = os.fork()
    if child == 0:
        _become(command)

    def pass_on(number: int, _: object) -> None:
        with suppress(OSError):
            os.killpg(child, number)

    with suppress(OSError):
        os.setpgid(child, child)
    for number in _PASSED_ON:
        signal.signal(number, pass_on)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_ON)
    while os.WIFSTOPPED(status := os.waitpid(child, os.WUNTRACED)[1]):
        os.kill(os.getpid(), signal.SIGSTOP)
        pass_on(signal.SIGCONT, None)
    with suppress(OSError):
        os.tcsetpgrp(0, os.getpgrp())
    if os.WIFSIGNALED(status):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        os.kill(os.getpid(), os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))


def _become(command: list[str]) -> None:
    os.setpgid(0, 0)
    os.tcsetpgrp(0, os.getpid())
    for number in (signal.SIGTTOU, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_ON)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def main() -> None:
    # Python has changed these variables as it started. The first argument gives them as they were.
    for name, value in json.loads(sys.argv[1]).items():
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value
    lead(sys.argv[2:])
