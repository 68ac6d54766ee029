import asyncio
import json
import socket

import httpx
import pytest

from bot.settings.model import HttpSettings
from bot.web import responses
from bot.web.app import listen
from tests.support.home import PEOPLE


@pytest.fixture
async def api(home):
    home.configure(**PEOPLE)
    await home.serve()
    yield home.api
    assert await home.stop() == 0


async def test_a_task_from_creation_to_its_end_with_every_call_repeated(api):
    body, key = (
        {"task": "Train the model\nwith details", "to": "slack:channel:C1", "runId": 7},
        {"Idempotency-Key": "k"},
    )
    created = await asyncio.gather(*(api.post("/v1/tasks", json=body, headers=key) for _ in range(10)))
    assert sorted(answer.status_code for answer in created) == [200] * 9 + [201]
    (task_id,) = {answer.json()["taskId"] for answer in created}
    for call, body, status in (
        ("start", None, "running"),
        ("progress", {"text": "epoch 3", "percent": 30.5}, "running"),
        ("finish", {"status": "succeeded", "summary": "done"}, "succeeded"),
        ("cancel", None, "succeeded"),
    ):
        for _ in range(2):
            assert (
                responses.Task.model_validate((await api.post(f"/v1/tasks/7/{call}", json=body)).json()).status
                == status
            )
    shown = responses.TaskInFull.model_validate((await api.get(f"/v1/tasks/{task_id.upper()}")).json())
    assert [event.kind for event in shown.timeline] == ["created", "started", "progress", "succeeded"]
    assert (shown.percent, shown.owner_key, shown.notify_policy) == (30, "agent:main:slack:channel:C1", "done_only")


async def test_lists_come_in_pages_and_a_write_never_guesses(home, api):
    ids = [await home.create(runId="same") for _ in range(5)]
    first = responses.TaskPage.model_validate((await api.get("/v1/tasks?limit=3&status=queued&since=1h")).json())
    second = (await api.get("/v1/tasks", params={"limit": 3, "cursor": first.next_cursor})).json()
    assert [task.task_id for task in first.tasks] + [task["taskId"] for task in second["tasks"]] == ids[::-1]
    assert "nextCursor" not in second
    ambiguous = await api.post("/v1/tasks/same/cancel")
    assert (ambiguous.status_code, ambiguous.json()["candidates"]) == (409, ids[::-1])


async def test_only_the_health_checks_work_without_a_token_and_the_description_names_every_call(home, api):
    paths = (await api.get("/openapi.json")).json()["paths"]
    calls = [
        (method, path) for path, methods in paths.items() for method in methods if path not in ("/healthz", "/readyz")
    ]
    assert ("post", "/v1/tasks/{lookup}/finish") in calls
    assert all(paths[path][method]["security"] for method, path in calls)
    async with httpx.AsyncClient(base_url=home.url) as anonymous:
        for authorization in ("", "Bearer", "Bearer wrong", f"Basic {home.token}", "Bearer é".encode()):
            for method, path in [*calls, ("get", "/openapi.json")]:
                assert (
                    await anonymous.request(method, path, headers={"Authorization": authorization})
                ).status_code == 401
        assert (await anonymous.get("/healthz")).json() == {"ok": True}
        assert (await anonymous.get("/readyz")).json() == {"ok": True}


async def test_bad_requests_get_one_sentence_and_store_nothing(home, api):
    async def undeclared_size():
        for _ in range(17):
            yield b" " * 65536

    for body, status, words in (
        ("{", 400, "not valid JSON"),
        (b"\xff\xff\xff", 400, "not valid JSON"),
        ("[]", 400, "must be a JSON object"),
        ("{}", 400, "task: Field required."),
        ('{"task": "x", "lable": "y"}', 400, "lable: There is no such field."),
        ('{"task": "x", "to": "telegram:me"}', 400, "is not an address"),
        ('{"task": "x", "requesterOrigin": {"channel": "irc"}}', 400, "is not a platform"),
        ('{"task": "x", "runId": "a\\u0000"}', 400, "runId"),
        ('{"task": "x", "timeoutSeconds": 1e999}', 400, "timeoutSeconds"),
        ('{"task": "x", "parentTaskId": "nope"}', 404, "There is no task nope."),
        (json.dumps({"task": "x" * (256 * 1024 + 1)}), 413, "256 KiB"),
        (json.dumps({"task": "x" * 1024**2}), 413, "1 MiB"),
        (undeclared_size(), 413, "1 MiB"),
        ('{"task": ' + "[" * 64 + "]" * 64 + "}", 413, "64 levels"),
        ("[" * 100_000, 413, "64 levels"),
    ):
        answer = await api.post("/v1/tasks", content=body)
        assert (answer.status_code, words in answer.json()["error"]) == (status, True), answer.text
    for path, status in (("/v1/tasks/nope", 404), ("/v1/tasks/%00", 404), ("/v1/tasks?since=x", 400), ("/v2", 404)):
        assert (await api.get(path)).status_code == status
    assert await home.tasks() == []


async def test_curls_default_content_type_and_half_an_emoji_are_accepted(api):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert (await api.post("/v1/tasks", content=r'{"task": "cut \ud83d"}', headers=form)).json()["task"] == "cut ?"


async def test_files(home, api):
    files = f"/v1/tasks/{await home.create()}/files"
    data = bytes(range(256)) * 5000
    assert (await api.put(f"{files}/résumé 1.bin", content=data)).json()["size"] == len(data)
    assert (await api.get(f"{files}/résumé 1.bin")).content == data
    await api.put(f"{files}/log", content=f"\x1b[1mtoken {home.token}\n")
    assert (await api.get(f"{files}/log")).text == "token [secret]\n"
    assert (await api.put(f"{files}/big", content=bytes(50 * 1024**2 + 1))).status_code == 413
    assert (await api.get(f"{files}/big")).status_code == 404


async def test_a_reporter_token_reaches_nothing_beyond_its_own(home, api):
    async def bearer(name):
        made = await home.cli("tokens", "add", name, "--for", "ana", "--to", "slack:channel:C1@work", "--json")
        return {"Authorization": f"Bearer {made.json['token']}", "Idempotency-Key": "same"}

    ci, other = await bearer("ci"), await bearer("other")
    theirs = (await api.post("/v1/tasks", json={"task": "theirs", "runId": "run-1"}, headers=other)).json()["taskId"]
    operators = await home.create(requestedBy="ana", runId="run-1")
    own = (await api.post("/v1/tasks", json={"task": "own"}, headers=ci)).json()
    assert (own["requestedBy"], own["ownerKey"]) == ("ana", "agent:main:direct:ana")
    del ci["Idempotency-Key"]
    assert [task["taskId"] for task in (await api.get("/v1/tasks", headers=ci)).json()["tasks"]] == [own["taskId"]]
    for name in (theirs, operators, "run-1"):
        for method, call in (
            ("GET", ""),
            ("POST", "/cancel"),
            ("POST", "/progress"),
            ("PUT", "/files/log"),
            ("GET", "/files/log"),
        ):
            assert (await api.request(method, f"/v1/tasks/{name}{call}", headers=ci)).status_code == 404

    for place, status in (
        ({"to": "discord:user:66"}, 201),
        ({"to": "slack:channel:C1:thread:1.2"}, 201),
        ({"requesterOrigin": {"channel": "slack"}}, 201),
        ({"requesterSessionKey": "agent:main:slack:channel:C1"}, 201),
        ({"to": "slack:channel:C1@default"}, 403),
        ({"to": "slack:channel:C12"}, 403),
        ({"to": "telegram:111"}, 403),
        ({"to": "console"}, 403),
        ({"requesterOrigin": {"to": "111"}}, 403),
        ({"requesterSessionKey": "agent:main:main"}, 403),
        ({"requesterSessionKey": "agent:main:telegram:direct:111"}, 403),
        ({"requestedBy": "me"}, 403),
        ({"parentTaskId": operators}, 404),
    ):
        assert (await api.post("/v1/tasks", json={"task": "x", **place}, headers=ci)).status_code == status, place

    assert "slack:channel:C1@work" in (await home.cli("tokens", "list")).out
    (await home.cli("tokens", "add", "ci")).refused(1, "already a token ci")
    await home.cli("tokens", "rm", "ci")
    assert (await api.get("/v1/tasks", headers=ci)).status_code == 401
    assert (await api.get("/v1/tasks", headers=await bearer("ci"))).json()["tasks"] == []


def test_answers_do_not_wait_for_an_acknowledgement():
    with (
        listen(HttpSettings(port=0)) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


async def test_an_empty_board_counts_the_tasks_of_its_own_agent(telegram, home):
    await home.create(to="telegram:-100456")
    await home.complete(to="telegram:-100456", notifyPolicy="silent")
    assert (await home.post("/v1/tasks", task="work", to="telegram:-100456", agentId="ops"))["agentId"] == "ops"
    assert (await home.api.post("/v1/tasks", json={"task": "work", "agentId": "a:b"})).status_code == 400
    await telegram.command("telegram:111", "telegram:111", "")
    await telegram.wait_for_post("telegram:111", "1 active · 2 total")
