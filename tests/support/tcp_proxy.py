"""A loopback proxy to the tests' PostgreSQL that can go silent, as a network does: nothing passes, not even a close."""

import asyncio
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit


class TcpProxy:
    def __init__(self, url):
        self.url = url
        self._server = urlsplit(url)
        self._is_cut = False
        self._ends, self._silent, self._carriers = set(), set(), set()

    def cut(self):
        self._is_cut = True
        self._silent |= self._ends

    def mend(self):
        """For new connections only. The old ones stay silent, as when a firewall has forgotten them."""
        self._is_cut = False

    @asynccontextmanager
    async def laid(self):
        """`url` leads through it."""
        listener = await asyncio.start_server(self._carry, "127.0.0.1", 0)
        user, at, _ = self._server.netloc.rpartition("@")
        self.url = self._server._replace(netloc=f"{user}{at}127.0.0.1:{listener.sockets[0].getsockname()[1]}").geturl()
        try:
            yield self
        finally:
            listener.close()
            self._silent.clear()
            for end in self._ends:
                end.transport.abort()
            await asyncio.gather(*self._carriers)

    async def _carry(self, from_client, to_client):
        self._carriers.add(asyncio.current_task())
        self._ends.add(to_client)
        if self._is_cut:
            return
        from_server, to_server = await asyncio.open_connection(self._server.hostname, self._server.port or 5432)
        self._ends.add(to_server)
        await asyncio.gather(self._forward(from_client, to_server), self._forward(from_server, to_client))

    async def _forward(self, source, end):
        with suppress(OSError):
            while data := await source.read(65536):
                if end not in self._silent and not end.is_closing():
                    end.write(data)
        if end not in self._silent:
            end.close()
