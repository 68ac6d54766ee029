"""A loopback server that can go down and come back, with the faults and rate limits of a chat platform."""

import asyncio
import json
import socket
import time
from collections import defaultdict, deque

from aiohttp import web

FAULTS = ("429", "500", "500_after_accept", "hang", "hang_after_accept", "drop_after_accept")
_JITTER = 0.9  # Requests that left evenly spaced arrive a little bunched.


class Refusal(Exception):
    """Ends a request with this response."""

    def __init__(self, response):
        self.response = response


def json_response(body, status=200, headers=None):
    # Without a charset, which discord.py cannot stand.
    headers = {"Content-Type": "application/json", **(headers or {})}
    return web.Response(body=json.dumps(body).encode(), status=status, headers=headers)


class FakeServer:
    """Subclasses give `routes()`, `too_many_requests(seconds)` and `server_error()`."""

    def __init__(self):
        self.fault = lambda: None
        self.enforce_rates = False
        self.tls = None  # A server's SSL context, set before the start.
        self.rate_limited = 0
        self._next_faults = deque()
        self._recent_calls = defaultdict(deque)
        self._runner = None
        self._port = 0

    async def __aenter__(self):
        self._reserve_port()
        await self.come_back()
        return self

    async def __aexit__(self, *_):
        await self.go_down()
        self._socket.close()

    @property
    def url(self):
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{self._port}"

    async def go_down(self):
        if self._runner is None:
            return
        runner, self._runner = self._runner, None
        for site in runner.sites:
            await site.stop()
        self._reserve_port()
        await asyncio.sleep(0)  # Lets connections that were just accepted register.
        for connection in runner.server.connections:
            if connection.transport:
                connection.transport.abort()
        await runner.cleanup()

    async def come_back(self):
        if self._runner is not None:
            return
        app = web.Application(middlewares=[_answer_refusals], client_max_size=80 * 1024 * 1024)
        app.add_routes(self.routes())
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05, access_log=None)
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket, backlog=1024, ssl_context=self.tls).start()

    def fail_next(self, *faults):
        """Each fault is one of `FAULTS`, or a function that gives the response."""
        assert all(callable(fault) or fault in FAULTS for fault in faults), faults
        self._next_faults.extend(faults)

    async def posting(self, request, accept, rates=()):
        """Serve a call that posts or edits. `accept` does it, and each rate is (bucket, count, seconds)."""
        fault = self._next_faults.popleft() if self._next_faults else self.fault()
        if callable(fault):
            return fault()
        if fault == "429":
            return self.too_many_requests(1)
        if fault not in ("500", "hang"):
            self._count_against(rates)
            response = accept()
            if fault is None:
                return response
        if fault == "drop_after_accept" and request.transport:
            request.transport.abort()
        if fault.startswith("hang"):
            await asyncio.Future()  # Cancelled when the client gives up.
        return self.server_error()

    def _count_against(self, rates):
        if not self.enforce_rates:
            return
        now = time.monotonic()
        for bucket, count, seconds in rates:
            calls = self._recent_calls[bucket, seconds]
            while calls and calls[0] <= now - seconds * _JITTER:
                calls.popleft()
            if len(calls) >= count:
                self.rate_limited += 1
                raise Refusal(self.too_many_requests(calls[0] + seconds - now))
        for bucket, _, seconds in rates:
            self._recent_calls[bucket, seconds].append(now)

    def _reserve_port(self):
        """Bound but not listening: connections are refused, and no other test can take the port."""
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind(("127.0.0.1", self._port))
        self._port = self._socket.getsockname()[1]


@web.middleware
async def _answer_refusals(request, handler):
    try:
        return await handler(request)
    except Refusal as refusal:
        return refusal.response
