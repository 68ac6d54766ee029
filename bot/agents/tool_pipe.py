"""The command that an agent starts as our MCP server. It joins its input and output to a socket of the service.

An agent may wait only a second for its tools, so this is run by its path, and imports next to nothing.
"""

import os
import socket
import sys
import threading
from contextlib import suppress

_CHUNK = 65536


def _send_input(service: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, _CHUNK):
            service.sendall(data)
        service.shutdown(socket.SHUT_WR)


def _main(path: str) -> None:
    with socket.socket(socket.AF_UNIX) as service:
        service.connect(path)
        threading.Thread(target=_send_input, args=[service], daemon=True).start()
        while data := service.recv(_CHUNK):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    try:
        _main(sys.argv[1])
    except OSError as error:
        sys.exit(f"Taskbell's tools cannot be reached: {error}")
