"""An interactive shell on a real pseudo-terminal."""

import asyncio
import fcntl
import os
import re
import signal
import termios
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from tests.fakes.waiting import until
from tests.support.home import TASKBELL

PROMPT = "ready> "


class Terminal:
    def __init__(self, master):
        self.master = master
        self.screen = ""
        self._read_up_to = 0

    def type(self, keys):
        os.write(self.master, keys.encode())

    async def expect(self, pattern):
        """Wait for output that comes after whatever was last expected."""
        try:
            found = await until(lambda: re.compile(pattern).search(self.screen, self._read_up_to), 60)
        except TimeoutError:
            raise TimeoutError(f"{pattern!r} did not appear in {self.screen[self._read_up_to :]!r}") from None
        self._read_up_to = found.end()
        return found

    def hang_up(self):
        if self.master is not None:
            asyncio.get_running_loop().remove_reader(self.master)
            os.close(self.master)
            self.master = None

    def read(self):
        with suppress(OSError):
            self.screen += os.read(self.master, 65536).decode(errors="replace")


def _become_a_login():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTSTP):
        signal.signal(number, signal.SIG_DFL)


@asynccontextmanager
async def shell_at_a_terminal(home):
    master, slave = os.openpty()
    termios.tcsetwinsize(master, (30, 120))
    terminal = Terminal(master)
    asyncio.get_running_loop().add_reader(master, terminal.read)
    env = {"PS1": PROMPT, "TERM": "dumb", "PATH": f"{Path(TASKBELL).parent}{os.pathsep}{home.env['PATH']}"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
    await home.spawn("--norc", "--noediting", "-i", program="bash", env=env, preexec_fn=_become_a_login, **streams)
    os.close(slave)
    try:
        await terminal.expect(PROMPT)
        yield terminal
    finally:
        terminal.hang_up()
