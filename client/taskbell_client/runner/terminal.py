"""Give a command a terminal of its own that follows the user's."""

from __future__ import annotations

import fcntl
import os
import select
import signal
import struct
import termios
import threading
import tty
from contextlib import suppress
from typing import Any

STDIN, STDOUT, STDERR = 0, 1, 2
_KEYS: dict[int, int] = {signal.SIGINT: termios.VINTR, signal.SIGQUIT: termios.VQUIT, signal.SIGTSTP: termios.VSUSP}
_LOOK_EVERY_SECONDS = 0.1
_UNATTENDED_SIZE = (50, 200)  # Wide, since programs cut their lines to fit.


def foreground_group() -> int | None:
    """Return the terminal's foreground process group. None if this process has no controlling terminal."""
    try:
        terminal = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        return os.tcgetpgrp(terminal)
    except OSError:
        return None
    finally:
        os.close(terminal)


def in_foreground() -> bool:
    return foreground_group() == os.getpgrp()


def is_interactive() -> bool:
    return os.isatty(STDIN) and os.isatty(STDOUT) and foreground_group() is not None


def open_like(user_terminal: int, *, with_keyboard: bool) -> tuple[int, int]:
    """Our end and the command's end of a new terminal."""
    ours, theirs = os.openpty()
    if not with_keyboard:
        tty.setraw(theirs)  # The user's terminal still does the translating.
    elif in_foreground():
        termios.tcsetattr(theirs, termios.TCSANOW, termios.tcgetattr(user_terminal))
    copy_size(user_terminal, ours)
    return ours, theirs


def copy_size(user_terminal: int, ours: int) -> None:
    with suppress(OSError):
        fcntl.ioctl(ours, termios.TIOCSWINSZ, fcntl.ioctl(user_terminal, termios.TIOCGWINSZ, bytes(8)))


def open_unattended() -> tuple[int, int]:
    """Our end and the command's end of a terminal that nobody looks at, or of a pipe if there is none to be had."""
    try:
        ours, theirs = os.openpty()
    except OSError:
        return os.pipe()
    tty.setraw(theirs)
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", *_UNATTENDED_SIZE, 0, 0))
    return ours, theirs


class Keyboard:
    """Passes keys to the command's terminal, but only while this job is in the foreground."""

    def __init__(self, ours: int) -> None:
        self._ours = ours
        self._saved: list[Any] | None = None
        self._lock = threading.Lock()
        self._paused = True

    def start(self) -> None:
        self.resume()
        threading.Thread(target=self._pump, daemon=True).start()

    def resume(self) -> None:
        with self._lock:
            self._paused = False
            self._take_over()

    def pause(self) -> None:
        """Give the user's terminal back as it was."""
        with self._lock:
            self._paused = True
            if self._saved and in_foreground():
                with suppress(termios.error):
                    termios.tcsetattr(STDIN, termios.TCSADRAIN, self._saved)
            self._saved = None

    def press(self, number: int) -> bool:
        """Type the key that raised a signal. False if the command reads it as a plain key, as an editor does."""
        with suppress(termios.error, OSError):
            modes = termios.tcgetattr(self._ours)
            os.write(self._ours, modes[tty.CC][_KEYS[number]])
            return bool(modes[tty.LFLAG] & termios.ISIG)
        return False

    def _take_over(self) -> bool:
        if self._paused or not in_foreground():
            return False
        if self._saved is None:
            with suppress(termios.error):
                self._saved, raw = termios.tcgetattr(STDIN), termios.tcgetattr(STDIN)
                raw[tty.IFLAG] &= ~(termios.ICRNL | termios.INLCR | termios.IGNCR | termios.IXON)
                raw[tty.OFLAG] &= ~termios.OPOST
                # ISIG stays on, so that Ctrl-C also reaches a script that is running us.
                raw[tty.LFLAG] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN)
                raw[tty.CC][termios.VMIN], raw[tty.CC][termios.VTIME] = 1, 0
                termios.tcsetattr(STDIN, termios.TCSADRAIN, raw)
        return True

    def _pump(self) -> None:
        with suppress(OSError):  # The terminal is gone.
            while True:
                with self._lock:
                    ours_to_read = self._take_over()
                    typed = ours_to_read and select.select([STDIN], [], [], 0)[0]
                    keys = os.read(STDIN, 4096) if typed else b""
                if typed and not keys:
                    return
                while keys:
                    keys = keys[os.write(self._ours, keys) :]
                select.select([STDIN] if ours_to_read else [], [], [], _LOOK_EVERY_SECONDS)
