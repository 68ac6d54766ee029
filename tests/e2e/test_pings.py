"""Healthchecks' ping API on a real service, and clients that were written for Healthchecks."""

import json
import os
from pathlib import Path

import httpx
import pytest

from tests.fakes.waiting import until

CLIENTS = Path(os.environ.get("TASKBELL_TEST_PING_CLIENTS", ""))
CHAT = "telegram:-100123"
UUID = "5bf66975-d4c7-4bf5-bcc8-b8d8a82ea278"

BORG = """#!/bin/sh
[ "$1" = --version ] && echo "borg 1.2.8" && exit
[ -e disk-is-full ] && echo "OSError: No space left on device" >&2 && exit 2
exit 0
"""
HEALTHCHECKS_IO = """
import sys
from healthchecks_io import CheckNotFoundError, Client

site, key, uuid = sys.argv[1:]
client = Client(ping_key=key, ping_url=f"{site}/ping/", api_url=f"{site}/api/")
print(client.start_ping(uuid=uuid), client.exit_code_ping(2, slug="export", data="KeyError: 'price'"))
try:
    client.success_ping(slug="no-such-check")
except CheckNotFoundError:
    print("not found")
"""
DECORATOR = """
import sys
from healthchecks_decorator import healthcheck

healthcheck(url=sys.argv[1], send_start=True)(lambda: None)()
"""


async def set_up(home):
    added = await home.cli("checks", "add", "export", "--every", "1d", "--to", CHAT, "--uuid", UUID, "--json")
    assert added.json["pingUrl"] == f"{home.url}/ping/{UUID}"
    return (await home.cli("checks", "ping-key", "--to", CHAT, "--json")).json["key"]


@pytest.mark.skipif(not CLIENTS.name, reason="needs clients from PyPI: set TASKBELL_TEST_PING_CLIENTS")
async def test_clients_of_healthchecks_report_unchanged(telegram, home):
    key, python = await set_up(home), CLIENTS / "bin" / "python"
    ran = await home.cli("-c", HEALTHCHECKS_IO, home.url, key, UUID, program=python)
    assert ran.out == "(True, 'OK') (True, 'OK')\nnot found\n", ran.err
    assert "Exit code 2." in (await telegram.wait_for_post(CHAT, "KeyError: 'price'")).text
    await home.cli("-c", DECORATOR, f"{home.url}/ping/{UUID}", program=python)
    await telegram.wait_for_post(CHAT, "It works again")
    assert [task["status"] for task in await home.tasks()] == ["succeeded", "failed"]

    (home.path / "borg").write_text(BORG)
    (home.path / "borg").chmod(0o700)
    settings = {
        "repositories": [{"path": str(home.path / "repository")}],
        "local_path": str(home.path / "borg"),
        "user_runtime_directory": str(home.path),
        "healthchecks": {"ping_url": f"{home.url}/ping/{key}/backup", "create_slug": True, "send_logs": True},
    }
    (home.path / "borgmatic.yaml").write_text(json.dumps(settings))
    borgmatic = ("-c", "borgmatic.yaml", "compact")
    ran = await home.cli(*borgmatic, program=CLIENTS / "bin" / "borgmatic")
    assert (ran.code, ran.err) == (0, "")
    (home.path / "disk-is-full").touch()
    await home.cli(*borgmatic, program=CLIENTS / "bin" / "borgmatic")
    assert "backup" in (await telegram.wait_for_post(CHAT, "No space left on device")).text
    runs = [task for task in await home.tasks() if task["task"] == "backup"]
    assert [run["status"] for run in runs] == ["failed", "succeeded"]


async def test_the_answers_are_those_of_healthchecks(telegram, home):
    key = await set_up(home)
    async with httpx.AsyncClient(base_url=f"{home.url}/ping/", timeout=60) as client:
        for path, status, text in (
            (UUID, 200, "OK"),
            (f"{UUID}/", 200, "OK"),
            (f"{UUID}/0", 200, "OK"),
            (f"{UUID}/log?rid={UUID.upper()}", 200, "OK"),
            (f"{key}/export", 200, "OK"),
            (f"{key}/new_one/start?create=1", 201, "Created"),
            (f"{key}/new_one?create=1", 200, "OK"),
            (f"{key}/unknown", 404, "not found"),
            (f"{key}x/export", 404, "not found"),
            (UUID.replace("5", "6"), 404, "not found"),
            *((path, 404, "not found") for path in ("", key, UUID.upper(), f"{UUID}/start/", f"{key}/export/")),
            (f"{UUID}/256", 400, "invalid url format"),
            (f"{key}/Export", 400, "invalid url format"),
            (f"{UUID}?rid=1", 400, "invalid uuid format"),
        ):
            answer = await client.get(path)
            assert (answer.status_code, answer.text) == (status, text), path
        before = len(await home.tasks())
        for method in ("HEAD", "POST", "PUT", "DELETE", "OPTIONS"):
            answer = await client.request(method, UUID)
            assert (answer.headers["Ping-Body-Limit"], answer.headers["Access-Control-Allow-Origin"]) == ("100000", "*")
        assert len(await home.tasks()) == before + 4

        body = (
            f"{UUID} curl {home.url}/ping/{UUID} {home.url}/ping/{key}/export\n".encode() + b"\xff\x00 line\n" * 300_000
        )
        assert (await client.post(f"{UUID}/fail", content=body)).status_code == 200
        failed = await home.task_where(status="failed")
        # It had no start, so nobody knows how long it took.
        assert "failed after" not in (await telegram.wait_for_post(CHAT, "export is down")).text
        log = (await home.api.get(f"/v1/tasks/{failed['taskId']}/files/log")).text
        assert log.startswith(f"[secret] curl {home.url}/ping/[secret] {home.url}/ping/[secret]/export\n\ufffd line\n")
        assert log.endswith("(Cut: a ping keeps its first 100,000 bytes.)\n")
        assert 12_000 < log.count("line") < 12_500

        for secret in (key, UUID):
            assert (await home.api.get("/v1/tasks", headers={"Authorization": f"Bearer {secret}"})).status_code == 401
        new_key = (await home.cli("checks", "ping-key", "--to", CHAT, "--replace")).out.strip()
        assert [(await client.get(f"{each}/export")).status_code for each in (key, new_key)] == [404, 200]

        async def refused():
            answer = await client.get(f"{UUID}/log")
            return answer if answer.status_code == 429 else None

        home.configure(limits={"token_calls_per_second": 1})
        answer = await until(refused)
        assert answer.text.startswith("rate limited")
        assert int(answer.headers["Retry-After"]) >= 1
        assert (await client.get(f"{new_key}/export")).status_code == 200
