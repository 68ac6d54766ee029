"""A proxy on loopback that adds 1 ms to each round trip to a database. It is a process of its own."""

import asyncio
import socket
import sys
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

ROUND_TRIP_SECONDS = 0.001


@asynccontextmanager
async def far_from(url: str) -> AsyncIterator[str]:
    """Give a URL that reaches the same server through the proxy."""
    server = urlsplit(url)
    proxy = await asyncio.create_subprocess_exec(
        *(sys.executable, "-I", __file__, server.hostname, str(server.port or 5432)),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        user, at, _ = server.netloc.rpartition("@")
        yield server._replace(netloc=f"{user}{at}127.0.0.1:{int(await proxy.stdout.readline())}").geturl()
    finally:
        await proxy.communicate(b"")


def _forward(source: socket.socket, target: socket.socket, delay: float) -> None:
    # Threads, because an event loop's timers are no finer than the delay itself.
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(OSError):
        while data := source.recv(256 * 1024):
            if delay:
                time.sleep(delay)
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def _accept(listener: socket.socket, server: tuple[str, int]) -> None:
    while True:
        client, database = listener.accept()[0], socket.create_connection(server)
        for way in ((client, database, ROUND_TRIP_SECONDS), (database, client, 0)):
            threading.Thread(target=_forward, args=way, daemon=True).start()


if __name__ == "__main__":
    listening = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=_accept, args=(listening, (sys.argv[1], int(sys.argv[2]))), daemon=True).start()
    print(listening.getsockname()[1], flush=True)
    sys.stdin.read()
