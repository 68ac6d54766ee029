"""The HTTP server's limits and its readiness check, served inside the test's process."""

import asyncio
import json
import logging
import random
import sqlite3
import tracemalloc
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing, suppress
from dataclasses import replace

import httpx
import pytest

from bot.operations.calls import Caller
from bot.settings.model import HttpSettings
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from bot.web import connections, guard, readiness, throttle, uploads
from bot.web.app import Server, create_app, listen
from bot.web.inlets import pings
from ledger.addresses import Origin
from ledger.errors import TooMany
from ledger.inlets import webhooks
from ledger.limits import Limits
from ledger.people import sign_ins, tokens
from ledger.tasks import lookup
from ledger.timing import SECOND
from tests.fakes.waiting import until
from tests.ledger.test_pings import add_key
from tests.support.ci_payloads import gitlab_headers, gitlab_pipeline
from tests.support.home import PEOPLE
from tests.support.ledgers import ClockedLedger

MIB = 1024**2


@asynccontextmanager
async def serving(home, ledger):
    home.configure(**PEOPLE)
    server = Server(create_app(SettingsProvider(StateFolder(home.state)), ledger, "operator"))
    with listen(HttpSettings(port=0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        running = asyncio.create_task(server.serve([listener]))
        try:
            async with httpx.AsyncClient(base_url=url, headers={"Authorization": "Bearer operator"}, timeout=60) as api:
                yield api
        finally:
            server.should_exit = True
            await running


@pytest.fixture
async def ledger(home):
    async with ClockedLedger(home.database) as ledger:
        yield ledger


@pytest.fixture
async def api(home, ledger):
    async with serving(home, ledger) as api:
        yield api


@pytest.fixture
def short_timeouts(monkeypatch):
    monkeypatch.setattr(connections, "HEADER_SECONDS", 1)
    monkeypatch.setattr(connections, "UNREAD_SECONDS", 1)
    monkeypatch.setattr(guard, "BODY_SECONDS", 1)
    monkeypatch.setattr(uploads, "_UPLOAD_SECONDS", 1)


async def bearer(ledger, name):
    return {"Authorization": f"Bearer {await ledger.write(tokens.add, name, 'me', [])}"}


async def new_task(api, **options):
    return f"/v1/tasks/{(await api.post('/v1/tasks', json={'task': 'work'}, **options)).json()['taskId']}"


async def trickle(api, start):
    """Send `start` and then a byte now and again, until the server answers or hangs up. Returns what it said."""
    reader, writer = await asyncio.open_connection("127.0.0.1", api.base_url.port)
    with closing(writer), suppress(ConnectionError):
        writer.write(start.encode())
        async with asyncio.timeout(60):
            while True:
                with suppress(TimeoutError):
                    return await asyncio.wait_for(reader.read(12), 0.2)
                writer.write(b"a" if start else b"")
    return b""


async def test_connections_that_stall_are_closed_and_an_event_stream_is_not(api, ledger, short_timeouts):
    task, long = await new_task(api), "Host: x\r\nContent-Length: 4000\r\n"
    code = await ledger.write(sign_ins.new_link)
    await api.post("/ui/sign-in", data={"code": code}, headers={"Sec-Fetch-Site": "same-origin"})
    stalled = {
        "": b"",
        "GET /healthz HTTP/1.1\r\nX-Slow: ": b"",
        f"POST /ui/sign-in HTTP/1.1\r\n{long}Sec-Fetch-Site: same-origin\r\n\r\n": b"HTTP/1.1 408",
        f"POST /v1/tasks HTTP/1.1\r\n{long}Authorization: Bearer operator\r\n\r\n": b"HTTP/1.1 408",
        f"PUT {task}/files/a HTTP/1.1\r\n{long}Authorization: Bearer operator\r\n\r\n": b"HTTP/1.1 408",
    }
    async with api.stream("GET", "/ui/events") as stream, aclosing(stream.aiter_text()) as events:
        assert "changed" in await anext(events)
        assert await asyncio.gather(*(trickle(api, start) for start in stalled)) == list(stalled.values())
        for _ in range(3):
            await new_task(api)
            assert "changed" in await anext(events)
    assert (await api.get(task)).json()["files"] == []


async def test_a_malformed_body_is_not_logged(api, caplog):
    start = b"POST /v1/tasks HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"
    for parts in ([start + b"not a size\r\n"], [start, b"not a size\r\n"]):
        reader, writer = await asyncio.open_connection("127.0.0.1", api.base_url.port)
        with closing(writer), suppress(ConnectionError):
            for part in parts:
                writer.write(part)
                await reader.read(1)
            await reader.read()
    await new_task(api)
    assert [record for record in caplog.records if record.levelno >= logging.ERROR] == []


async def test_a_download_that_nobody_reads_gives_up_its_turn(home, ledger, short_timeouts, monkeypatch):
    monkeypatch.setattr(throttle, "TRANSFERS_AT_ONCE", 1)
    async with serving(home, ledger) as api:
        file = f"{await new_task(api)}/files/a"
        await api.put(file, content=bytes(30 * MIB))
        async with api.stream("GET", file):
            assert (await api.put(file, content=b"next")).status_code == 200


async def test_a_token_past_its_rate_gets_429_and_others_go_on(api, ledger):
    ledger.current_rules = replace(ledger.current_rules, limits=Limits(token_calls_per_second=1))
    busy, other = await bearer(ledger, "busy"), await bearer(ledger, "other")
    answers = await asyncio.gather(*(api.get("/v1/tasks", headers=busy) for _ in range(60)))
    refused = [answer for answer in answers if answer.status_code != 200]
    assert 0 < len(refused) <= 50
    assert {(answer.status_code, answer.headers["retry-after"]) for answer in refused} == {(429, "1")}
    assert [(await api.get("/v1/tasks", headers=headers)).status_code for headers in (other, {})] == [200, 200]

    async def is_heard():
        return (await api.get("/v1/tasks", headers=busy)).is_success

    await until(is_heard)


async def test_progress_past_the_rate_keeps_its_lease_and_leaves_room_for_the_result(api, ledger):
    ledger.current_rules = replace(ledger.current_rules, limits=Limits(token_calls_per_second=1))
    api.headers.update(await bearer(ledger, "busy"))
    await api.post("/v1/tasks", json={"task": "work", "runId": "run-1", "leaseSeconds": 60})
    refused = 0
    while refused < 3:
        ledger.skip(40 * SECOND)
        refused += (await api.post("/v1/tasks/run-1/progress")).status_code == 429
        assert (await ledger.read(lookup.find, "run-1")).lease_expires_at == ledger.clock() + 60 * SECOND
    assert (await api.post("/v1/tasks/run-1/finish", json={"status": "succeeded"})).status_code == 200


async def test_a_token_can_hold_only_half_of_the_connections(monkeypatch):
    monkeypatch.setattr(throttle, "most_connections", lambda: 6)
    limits, caller = throttle.Throttle(lambda: 200), Caller(tokens.ReporterToken("ci", "digest", "me", (), 0))
    async with AsyncExitStack() as calls:
        for _ in range(3):
            await calls.enter_async_context(limits.admit(caller))
        with pytest.raises(TooMany, match="3 calls open"):
            await calls.enter_async_context(limits.admit(caller))


async def gitlab_webhook(ledger):
    secret = await ledger.write(lambda tx: webhooks.add(tx, "shop", webhooks.Format.GITLAB, tx.people.owner, Origin()))
    return "/webhooks/shop", gitlab_headers(secret)


@pytest.mark.parametrize("kind", ["ping key", "webhook"])
async def test_a_ping_key_or_a_webhook_can_hold_only_half_of_the_connections(home, ledger, monkeypatch, kind):
    monkeypatch.setattr(throttle, "most_connections", lambda: 4)
    monkeypatch.setattr(guard, "BODY_SECONDS", 600)
    monkeypatch.setattr(pings, "BODY_SECONDS", 600)
    path, headers = await gitlab_webhook(ledger) if kind == "webhook" else (f"/ping/{await add_key(ledger)}/a", {})
    body = gitlab_pipeline(1, "running")
    lines = "".join(f"{name}: {value}\r\n" for name, value in (headers | {"Content-Length": len(body)}).items())
    async with serving(home, ledger) as api, AsyncExitStack() as stack:
        answers, writers = [], []
        for _ in range(3):
            reader, writer = await asyncio.open_connection("127.0.0.1", api.base_url.port)
            writers.append(stack.enter_context(closing(writer)))
            writer.write(f"POST {path}?create=1 HTTP/1.1\r\nHost: x\r\n{lines}\r\n".encode())
            answers.append(asyncio.create_task(reader.readexactly(12)))
        await until(lambda: any(answer.done() for answer in answers))
        for writer in writers:
            writer.write(body)
        assert sorted(answer[9:11] for answer in await asyncio.gather(*answers)) == [b"20", b"20", b"42"]


async def test_a_pipeline_event_of_too_many_values_or_jobs_is_refused(api, ledger):
    path, headers = await gitlab_webhook(ledger)
    event = json.loads(gitlab_pipeline(1, "running"))
    for builds, status, words in (([0] * 1_000_000, 413, "1,000,000 values"), ([{}] * 50_001, 400, "50000")):
        answer = await api.post(path, json=event | {"builds": builds}, headers=headers)
        assert (answer.status_code, words in answer.text) == (status, True)


async def test_a_token_past_its_quota_gets_413_and_can_end_its_flow(api, ledger):
    ledger.current_rules = replace(ledger.current_rules, limits=Limits(token_storage_mib=1))
    token = await bearer(ledger, "ci")
    made = await api.post("/v1/flows", json={"goal": "ship", "controllerId": "c"}, headers=token)
    flow, task = f"/v1/flows/{made.json()['flowId']}", await new_task(api, headers=token)
    assert (await api.put(f"{task}/files/a", content=bytes(MIB), headers=token)).status_code == 413
    created = [await api.post("/v1/tasks", json={"task": "x " * 125_000}, headers=token) for _ in range(6)]
    assert [answer.status_code for answer in created] == [201] * 5 + [413]
    for change, status in (({"stateJson": "x" * 9000}, 413), ({"status": "failed"}, 200)):
        body = {"expectedRevision": made.json()["revision"], **change}
        assert (await api.patch(flow, json=body, headers=token)).status_code == status


@pytest.mark.parametrize("name", ["log", "a.bin"])
async def test_a_file_is_never_whole_in_memory(api, name):
    file, piece, size = f"{await new_task(api)}/files/{name}", f"{random.random():<1023}\n".encode() * 64, 0

    async def pieces():
        for _ in range(32 * MIB // len(piece)):
            yield piece

    tracemalloc.start()
    try:
        assert (await api.put(file, content=pieces())).json()["size"] == 32 * MIB
        async with api.stream("GET", file) as download:
            async for received in download.aiter_bytes():
                size += len(received)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size == 32 * MIB
    assert peak < 16 * MIB


async def health(api):
    answers = [await api.get(path, headers={"Authorization": ""}) for path in ("/healthz", "/readyz")]
    assert all(answer.json() == {"ok": answer.is_success} for answer in answers)
    return [answer.status_code for answer in answers]


async def becomes_ready(api):
    async def is_ready():
        return await health(api) == [200, 200]

    await until(is_ready)


async def test_a_node_is_not_ready_while_its_ledger_is_locked_or_newer(api, home, monkeypatch):
    await becomes_ready(api)
    monkeypatch.setattr(readiness, "_ANSWER_SECONDS", 0.5)
    with closing(sqlite3.connect(home.database, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert await health(api) == [200, 503]
        other.execute("ROLLBACK")
        await becomes_ready(api)
        other.execute("UPDATE alembic_version SET version_num = '9999'")
        assert await health(api) == [200, 503]


async def test_a_node_without_its_database_is_alive_but_not_ready(home):
    async with ClockedLedger(f"postgresql:///taskbell?host={home.path}") as ledger, serving(home, ledger) as api:
        assert await health(api) == [200, 503]


async def test_an_idle_connection_with_a_token_outlasts_one_without(api, monkeypatch):
    monkeypatch.setattr(connections, "HEADER_SECONDS", 6)  # Past the 5 s for which httpx and uvicorn keep one.

    async def call(connection, token):
        reader, writer = connection
        writer.write(f"GET /v1/tasks HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n\r\n".encode())
        head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
        await reader.readexactly(int(head.partition("content-length:")[2].split()[0]))
        return int(head.split()[1])

    known, stranger = [await asyncio.open_connection("127.0.0.1", api.base_url.port) for _ in "12"]
    with closing(known[1]), closing(stranger[1]):
        assert [await call(known, "operator"), await call(stranger, "wrong")] == [200, 401]
        with suppress(ConnectionError):
            await stranger[0].read()
        assert await call(known, "operator") == 200
