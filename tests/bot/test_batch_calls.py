"""`POST /v1/batch`, and a new task that is already running or ended."""

from dataclasses import replace

import pytest

from ledger.limits import Limits
from ledger.tasks import lookup
from ledger.timing import SECOND
from tests.bot.test_http_limits import bearer, serving


@pytest.fixture
async def api(home, ledger):
    async with serving(home, ledger) as api:
        yield api


def creating(key=None, **body):
    return {"path": "/v1/tasks", "body": {"task": "work", **body}, "idempotencyKey": key}


async def batch(api, *calls, **options):
    answer = await api.post("/v1/batch", json={"calls": calls}, **options)
    assert answer.status_code == 200, answer.text
    return answer.json()["results"]


async def test_calls_are_made_in_order_and_a_refused_one_spoils_no_other(api, ledger):
    results = await batch(
        api,
        creating("a", runId="run 1", to="telegram:111"),
        {"path": "/v1/tasks/run%201/start"},
        {"path": "/v1/tasks/nothing/finish", "body": {"status": "failed"}},
        {"path": "/v1/flows", "body": {}},
        creating(colour="red"),
        7,
        creating("a"),
        {"path": "/v1/tasks/run 1/finish", "body": {"status": "succeeded", "summary": "Done."}},
    )
    assert [result["status"] for result in results] == [201, 200, 404, 404, 400, 400, 200, 200]
    assert [results[n]["body"]["status"] for n in (0, 1, 6, 7)] == ["queued", "running", "running", "succeeded"]
    assert "colour" in results[4]["body"]["error"]
    assert (await api.get("/v1/tasks")).json()["tasks"] == [results[7]["body"]]
    assert len(await ledger.notices()) == 1


async def test_a_batch_has_500_calls_at_most(api):
    assert await batch(api) == []
    assert (await api.post("/v1/batch", json={"calls": [creating()] * 501})).status_code == 413
    results = await batch(api, *[creating(status="succeeded")] * 500)
    assert len({result["body"]["taskId"] for result in results}) == 500


async def test_each_call_counts_towards_the_rate_and_stays_in_the_tokens_scope(api, ledger):
    ledger.current_rules = replace(ledger.current_rules, limits=Limits(token_calls_per_second=1))
    other, token = await ledger.new(), await bearer(ledger, "ci")
    results = await batch(api, {"path": f"/v1/tasks/{other.task_id}/start"}, *[creating()] * 29, headers=token)
    statuses = [result["status"] for result in results]
    assert statuses == [404, *[201] * statuses.count(201), *[429] * statuses.count(429)]
    assert 9 <= statuses.count(201) < 29
    assert results[-1]["retryAfter"] == 1


async def test_a_task_can_be_made_ended_and_a_repeat_changes_nothing(api, ledger):
    ended = {"to": "telegram:111", "status": "failed", "error": "No disk.", "ageMs": 9000, "durationMs": 4000}
    first, again = await batch(api, creating("a", **ended), creating("a", **ended))
    assert (first["status"], again["status"], again["body"]) == (201, 200, first["body"])
    task = await ledger.read(lookup.find, first["body"]["taskId"])
    assert (task.error, task.started_at, task.ended_at) == ("No disk.", ledger.clock() - 9000, ledger.clock() - 5000)
    assert await ledger.events(task) == ["created", "started", "failed"]
    assert len(await ledger.notices()) == 1


async def test_a_repeat_with_a_result_ends_the_task_that_its_key_made(api):
    await batch(api, creating("a", status="running"))
    ended, senseless = await batch(api, creating("a", status="succeeded"), creating(summary="Done."))
    assert (ended["status"], ended["body"]["status"], senseless["status"]) == (200, "succeeded", 400)


async def test_an_empty_progress_report_is_written_only_once_the_lease_has_aged(api, ledger):
    await batch(api, creating(runId="run", leaseSeconds=60))
    for seconds, left in ((9, 51), (2, 60)):
        ledger.skip(seconds * SECOND)
        assert (await api.post("/v1/tasks/run/progress")).json()["status"] == "queued"
        assert (await ledger.read(lookup.find, "run")).lease_expires_at == ledger.clock() + left * SECOND
