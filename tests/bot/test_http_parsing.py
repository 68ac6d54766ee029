"""Requests that the fast parser would mishandle by itself."""

import asyncio
from contextlib import closing, suppress

import pytest

from tests.bot.test_http_limits import serving


@pytest.fixture
async def exchange(home, sqlite_ledger):
    async with serving(home, sqlite_ledger) as api:

        async def until_it_hangs_up(request):
            reader, writer = await asyncio.open_connection("127.0.0.1", api.base_url.port)
            with closing(writer), suppress(ConnectionError):
                writer.write(request)
                return await reader.read()
            return b""

        yield until_it_hangs_up


async def test_a_request_that_offers_http2_keeps_its_body(exchange):
    request = (
        b"POST /v1/tasks HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer operator\r\nUpgrade: h2c\r\n"
        b'Connection: Upgrade, close\r\nContent-Length: 15\r\n\r\n{"task":"work"}'
    )
    assert (await exchange(request)).startswith(b"HTTP/1.1 201")


async def test_headers_and_pipelined_requests_are_limited(exchange):
    start = b"GET /healthz HTTP/1.1\r\nHost: x\r\n"
    assert b"limited to 64 KiB" in await exchange(start + b"Long: " + b"a" * (64 * 1024 - len(start)))
    last = start + b"Connection: close\r\n\r\n"
    assert (await exchange((start + b"\r\n") * 9 + last)).count(b"200 OK") == 10
    assert (await exchange((start + b"\r\n") * 999 + last)).count(b"200 OK") < 1000


async def test_half_an_emoji_costs_no_result(home, sqlite_ledger):
    async with serving(home, sqlite_ledger) as api:
        body = rb'{"calls": [{"path": "/v1/tasks", "body": {"task": "cut \ud83d"}}]}'
        assert (await api.post("/v1/batch", content=body)).json()["results"][0]["body"]["task"] == "cut ?"
