"""Pass one of a command's output streams through, keeping a copy."""

from __future__ import annotations

import errno
import os
import select
import signal
import stat
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress

_TIMEOUT_SECONDS = 3
_READ_BYTES = 64 * 1024  # All that a pipe holds. For more, the allocator would map fresh memory at each read.
_MOST_LEFT_IN_A_PIPE = 1024 * 1024
# Waits for its third stream to close, which happens when the supervisor ends for any reason.
_STAND_IN = "read _ <&2; exec cat 2>/dev/null"


class Relay:
    """Copies one stream, in a thread.

    A stand-in `cat` takes over if the supervisor dies, or if the command leaves a daemon behind that still prints.

    Without it, their next line of output would kill them.
    """

    def __init__(self, source: int, destination: int, keep: Callable[[bytes], None]) -> None:
        self._source = source
        self._destination: int | None = destination
        self._keep = keep
        self._is_terminal = os.isatty(source)
        self._ended, self._end = os.pipe()
        mode = os.fstat(destination).st_mode
        self._pipe = destination if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) else None
        self.write_error: OSError | None = None
        self.reader_left = False
        lifeline, _held_open_until_exit = os.pipe()
        self.stand_in = subprocess.Popen(
            ["/bin/sh", "-c", _STAND_IN],
            stdin=source,
            stdout=destination,
            stderr=lifeline,
            cwd="/",
            env={"PATH": os.defpath + os.pathsep + os.environ.get("PATH", "")},
            start_new_session=True,
        )
        os.close(lifeline)
        self._thread = threading.Thread(target=self._pump, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> None:
        """The command has ended: pass on what it left, and do not wait for anything that it started."""
        os.close(self._end)
        self._thread.join(_TIMEOUT_SECONDS)

    def wait_for_reader(self) -> None:
        """Wait until the last output has been read.

        A pager may take any time over that, so the result is sent first.
        """
        self._thread.join()

    def _pump(self) -> None:
        left = _MOST_LEFT_IN_A_PIPE
        while left > 0:
            ready = self._wait()
            # Looked at again, since the last output may have come just after the source was first looked at.
            if self._source not in ready and not select.select([self._source], [], [], 0)[0]:
                if self._pipe in ready:
                    self.reader_left = True
                    self._close()  # A quiet command such as `tail -f` looks out for this.
                return
            data = b""
            with suppress(OSError):  # A terminal says EIO where a pipe says end of file.
                data = os.read(self._source, _READ_BYTES)
            if data:
                self._keep(data)
            if not (data and self._pass_on(data)):
                self._close()
                return
            left -= len(data) if self._ended in ready else 0

    def _wait(self) -> list[int]:
        """Wait for output, for the command's end, or for the reader to leave. Returns the descriptors that tell."""
        if self._pipe is None:  # On macOS, `poll` does not work on terminals.
            return select.select([self._source, self._ended], [], [])[0]
        poll = select.poll()
        poll.register(self._source, select.POLLIN)
        poll.register(self._ended, select.POLLIN)
        poll.register(self._pipe, select.POLLRDBAND)  # It never comes, but macOS reports a hang-up only if we ask.
        return [descriptor for descriptor, _ in poll.poll()]

    def _pass_on(self, data: bytes) -> bool:
        """Write output on. False if the command must find its output closed, as it would have without us."""
        view = memoryview(data)
        while view and self._destination is not None:
            try:
                view = view[os.write(self._destination, view) :]
            except BlockingIOError:
                select.select([], [self._destination], [])
            except OSError as error:
                self._destination = None
                if not self._is_terminal:
                    self.reader_left = error.errno == errno.EPIPE
                    self.write_error = None if self.reader_left else error
                    return False
        return True

    def _close(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.stand_in.pid, signal.SIGKILL)
        # Closing a terminal would hang up a command that has only closed its own streams.
        if not self._is_terminal:
            os.close(self._source)
