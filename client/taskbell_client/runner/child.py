"""Start a command so that it can hardly tell that it is watched."""

from __future__ import annotations

import errno
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from taskbell_client.runner import detached, terminal
from taskbell_client.runner.processes import SET_AT_START_UP
from taskbell_client.runner.relay import Relay
from taskbell_client.runner.terminal import STDERR, STDIN, STDOUT, Keyboard

_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_OWN_GROUP: dict[str, Any] = {"process_group": 0} if sys.version_info >= (3, 11) else {"preexec_fn": os.setpgrp}


def fill_closed_streams() -> None:
    """Open /dev/null on each closed standard stream, or our next file would take its place and get the output."""
    for stream in (STDIN, STDOUT, STDERR):
        try:
            os.fstat(stream)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)


class Child:
    """The command's process, which runs in one of three ways.

    With keyboard and screen both on the user's terminal, it gets a terminal of its own. In a pipeline at a terminal it
    stays in our job, where it can prompt. With no terminal it gets its own process group, so that a signal sent to ours
    reaches it once and not twice.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        keep_stdout: Callable[[bytes], None],
        keep_stderr: Callable[[bytes], None],
        prints_to_a_terminal: bool,
    ) -> None:
        """Raises OSError if the command cannot be started."""
        command = _runnable(command, environment)
        interactive = terminal.is_interactive()
        self.shares_our_job = not interactive and terminal.foreground_group() is not None
        self.relays: list[Relay] = []
        self._terminals: dict[int, int] = {}
        self._prints_to_a_terminal = prints_to_a_terminal
        stdout = self._open_stream(STDOUT, keep_stdout, with_keyboard=interactive)
        # One stream for both keeps their lines in order.
        stderr = stdout if os.path.sameopenfile(STDOUT, STDERR) else self._open_stream(STDERR, keep_stderr)
        self.keyboard = Keyboard(self._terminals[STDOUT]) if interactive else None
        leader = _leader(environment) if interactive else []
        try:
            self._process = subprocess.Popen(
                [*leader, *command],
                stdin=stdout if interactive else None,
                stdout=stdout,
                stderr=stderr,
                env=environment,
                close_fds=False,  # For `<(...)` and make's job server. None of our own is inheritable.
                start_new_session=interactive,
                **({} if interactive or self.shares_our_job else _OWN_GROUP),
            )
        finally:
            for stream in {stdout, stderr}:
                os.close(stream)
        self.pid = self._process.pid
        if self.keyboard:
            self.keyboard.start()
        for relay in self.relays:
            relay.start()

    @property
    def helper_pids(self) -> set[int]:
        """Our own processes among our descendants."""
        return {relay.stand_in.pid for relay in self.relays} | ({self.pid} if self.keyboard else set())

    def pass_on(self, number: int) -> bool:
        """Pass a signal on. False if it reached the command as a plain key, and not as a signal."""
        if number == signal.SIGWINCH:
            for user_terminal, ours in self._terminals.items():
                terminal.copy_size(user_terminal, ours)
        elif self.keyboard and number in _FROM_THE_KEYBOARD:
            return self.keyboard.press(number)
        elif not (self.shares_our_job and number in _FROM_THE_KEYBOARD and terminal.in_foreground()):
            with suppress(OSError):
                (os.kill if self.keyboard or self.shares_our_job else os.killpg)(self.pid, number)
        return True

    def finish(self) -> None:
        for relay in self.relays:
            relay.finish()
        if self.keyboard:
            self.keyboard.pause()

    def wait_for_readers(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)  # There is nothing left to protect.
        for relay in self.relays:
            relay.wait_for_reader()

    def _open_stream(self, destination: int, keep: Callable[[bytes], None], *, with_keyboard: bool = False) -> int:
        if os.isatty(destination):
            ours, theirs = terminal.open_like(destination, with_keyboard=with_keyboard)
            self._terminals[destination] = ours
        else:
            ours, theirs = terminal.open_unattended() if self._prints_to_a_terminal else os.pipe()
        self.relays.append(Relay(ours, destination, keep))
        return theirs


def _leader(environment: Mapping[str, str]) -> list[str]:
    as_given = json.dumps({name: environment.get(name) for name in SET_AT_START_UP})
    return [*detached.command_for(f"{__package__}.leader"), as_given]


def _runnable(command: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    # Not `shutil.which`, whose import is a twenty-fifth of a short command's time.
    folders = [] if "/" in command[0] else os.get_exec_path(environment)
    paths = [f"{folder or '.'}/{command[0]}" for folder in folders] or [command[0]]
    program = next((path for path in paths if os.access(path, os.X_OK) and not Path(path).is_dir()), None)
    if program is None:
        if "/" in command[0] and Path(command[0]).exists():
            raise PermissionError(errno.EACCES, "it is not an executable file")
        raise FileNotFoundError(errno.ENOENT, "command not found")
    start = b"#!"
    with suppress(OSError), Path(program).open("rb") as file:
        start = file.read(128)
    # As in a shell, a text file with no #! line is a shell script.
    return list(command) if start.startswith(b"#!") or b"\0" in start else ["/bin/sh", program, *command[1:]]
