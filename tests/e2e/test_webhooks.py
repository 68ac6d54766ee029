"""`taskbell webhooks`, and deliveries to a real service."""

import json
import os
from pathlib import Path
from urllib.parse import urlencode

import httpx
import pytest

from tests.support.ci_payloads import VARIABLE, github_headers, github_run, gitlab_headers, gitlab_pipeline

MODULES = Path(os.environ.get("TASKBELL_TEST_NODE_MODULES", ""))
CHAT = "telegram:-100123"


@pytest.fixture
async def sender():
    async with httpx.AsyncClient(timeout=60) as client:
        yield client


async def add(home, format):
    made = (await home.cli("webhooks", "add", "shop", "--format", format, "--to", CHAT, "--json")).json
    assert made["url"] == f"{home.url}/webhooks/shop"
    return made["url"], made["secret"]


@pytest.mark.skipif(not MODULES.name, reason="needs GitHub's examples from npm: set TASKBELL_TEST_NODE_MODULES")
async def test_github(telegram, home, sender):
    url, secret = await add(home, "github")

    async def deliver(body, event="workflow_run", secret=secret):
        return await sender.post(url, content=body, headers=github_headers(secret, body, event))

    events = json.loads((MODULES / "@octokit/webhooks-examples/api.github.com/index.json").read_text())
    for event in events:
        for example in event["examples"] if event["name"] in ("workflow_run", "workflow_job", "ping") else ():
            assert (await deliver(json.dumps(example).encode(), event["name"])).status_code == 200
    assert {task["label"]: task["status"] for task in await home.tasks()} == {
        "Manually triggered workflow on main from octo-org/octo-repo · Codertocat/Hello-World": "queued",
        "test on master · octo-org/octo-repo": "succeeded",
    }

    await deliver(github_run(1, "in_progress"))
    board = (await telegram.command(CHAT, "telegram:111")).text
    assert "Tests on main" in board and "CI · running" in board
    assert "https://github.example/acme/shop/actions/runs/1" in board

    failure = github_run(1, "failure")
    assert (await deliver(failure, secret="another")).status_code == 401
    assert (await sender.post(url, content=failure, headers={"X-GitHub-Event": "workflow_run"})).status_code == 401
    assert (await deliver(b'{"workflow_run": {}}')).json()["error"].startswith("The event cannot be read, at workflow_")
    assert (await deliver(b" " * (1024 * 1024 + 1))).status_code == 413
    await home.task_where(runId="1", status="running")

    await deliver(urlencode({"payload": failure}).encode())
    assert "Mend the basket" in (await telegram.wait_for_post(CHAT, "failed after")).text
    new_secret = (await home.cli("webhooks", "replace", "shop", "--json")).json["secret"]
    assert (await deliver(github_run(2, "success"))).status_code == 401
    await deliver(github_run(2, "success"), secret=new_secret)
    await telegram.wait_for_post(CHAT, "It works again")


async def test_gitlab(telegram, home, sender):
    url, secret = await add(home, "gitlab")

    async def deliver(body, event="Pipeline Hook", secret=secret):
        return (await sender.post(url, content=body, headers=gitlab_headers(secret, event))).status_code

    assert await deliver(gitlab_pipeline(1, "failed"), secret="another") == 401
    assert await deliver(b"{}", "Push Hook") == 200
    assert await deliver(b"not JSON") == 400
    assert await home.tasks() == []
    assert await deliver(gitlab_pipeline(1, "failed", padding=3 * 1024 * 1024)) == 200
    await telegram.wait_for_post(CHAT, "Failed: rspec.")
    stored = b"".join(path.read_bytes() for path in home.database.parent.glob("taskbell.sqlite*"))
    assert b"rspec" in stored
    assert VARIABLE.encode() not in stored
    assert secret.encode() not in stored

    (listed,) = (await home.cli("webhooks", "list", "--json")).json["webhooks"]
    assert (listed["name"], listed["to"], listed["person"], listed["url"]) == ("shop", CHAT, "me", url)
    assert (await home.cli("webhooks", "rm", "shop")).code == 0
    assert await deliver(gitlab_pipeline(2, "failed")) == 404
