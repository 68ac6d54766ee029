"""CI runs as tasks: what is told, whatever the order of the events."""

from itertools import permutations

import pytest

from bot.web.inlets import github, gitlab
from ledger.addresses import Address, Origin
from ledger.errors import NotFound
from ledger.inlets import ci_runs, webhooks
from ledger.maintenance import move_chat, sweep
from ledger.tasks import leases, transitions
from ledger.tasks import records as tasks
from ledger.timing import DAY
from tests.support.ci_payloads import github_run, gitlab_pipeline
from tests.support.ledgers import ME


class Ci:
    def __init__(self, ledger):
        self.ledger = ledger
        self._seen = 0

    async def send(self, event):
        return await self.ledger.write(ci_runs.record, await self.ledger.read(webhooks.get, "shop"), event)

    async def github(self, *args, **details):
        return await self.send(github.read(github_run(*args, **details)))

    async def gitlab(self, *args, **details):
        return await self.send(gitlab.read(gitlab_pipeline(*args, **details)))

    async def news(self):
        found = (await self.ledger.notices())[self._seen :]
        self._seen += len(found)
        return [(notice.payload.status, notice.payload.remark.partition("\n")[2]) for notice in found]


@pytest.fixture
async def ci(ledger):
    async def add(tx):
        await webhooks.add(tx, "shop", "github", tx.people.require("ana").id, Origin.parse("telegram:-123"))

    await ledger.write(add)
    return Ci(ledger)


async def test_failures_and_the_recovery_are_told_and_nothing_else(ci):
    for number, conclusion in enumerate(["success", "failure", "cancelled", "timed_out", "skipped", "success"]):
        await ci.github(number, conclusion)
    await ci.github(9, "success")
    assert await ci.news() == [
        ("failed", ""),
        ("timed_out", "2 failures in a row."),
        ("succeeded", "It works again, after 2 failures."),
    ]
    first = (await ci.ledger.notices())[0]
    assert (first.address, first.payload.title) == ("telegram:-123", "Tests on main · acme/shop")
    assert (first.payload.text, first.payload.duration) == ("https://github.example/acme/shop/actions/runs/1", 120_000)


async def test_a_fork_another_branch_or_another_workflow_clears_nothing(ci):
    await ci.github(1, "failure")
    fork = await ci.github(2, "success", head="stranger/shop")
    await ci.github(3, "success", branch="next")
    await ci.github(4, "success", workflow="Documents")
    assert fork.title == "Tests on main from stranger/shop · acme/shop"
    assert await ci.news() == [("failed", "")]

    await ci.gitlab(1, "failed")
    await ci.gitlab(2, "success", source_project=8)
    await ci.gitlab(3, "success", source="parent_pipeline")
    assert await ci.news() == [("failed", "")]
    await ci.gitlab(4, "success", source_project=7)
    assert await ci.news() == [("succeeded", "It works again, after 1 failure.")]


async def test_a_run_is_one_task_and_one_notice_in_any_order_and_with_repeats(ci):
    for number, order in enumerate(permutations(["queued", "in_progress", "failure"])):
        seen = [await ci.github(number, state, branch=f"b{number}") for state in order * 2]
        assert {task.task_id for task in seen} == {seen[0].task_id}
        assert (seen[-1].status, await ci.news()) == ("failed", [("failed", "")])


async def test_the_result_of_an_earlier_run_or_attempt_does_not_change_the_branch(ci):
    await ci.github(2, "failure", attempt=2)
    await ci.github(1, "success")
    await ci.github(2, "success", attempt=1)
    assert await ci.news() == [("failed", "")]
    await ci.github(2, "success", attempt=3)
    await ci.github(1, "failure", attempt=2)
    assert await ci.news() == [("succeeded", "It works again, after 1 failure.")]


async def test_a_retried_pipeline_is_a_new_task_though_it_keeps_its_id(ci):
    first = await ci.gitlab(1, "running")
    assert (await ci.gitlab(1, "failed", job=2)).task_id == first.task_id  # GitLab retried a job by itself.
    assert (await ci.gitlab(1, "running", job=2)).error == "Failed: rspec."
    retry = await ci.gitlab(1, "running", job=3)
    assert (await ci.gitlab(1, "failed", job=2)).status == "running"
    assert (await ci.gitlab(1, "success", job=3, minute=5)).task_id == retry.task_id != first.task_id
    await ci.gitlab(1, "failed", job=2)
    assert await ci.news() == [("failed", ""), ("succeeded", "It works again, after 1 failure.")]


async def test_a_run_that_never_ends_is_told_unless_it_waits_for_someone(ci):
    await ci.github(1, "in_progress")
    waiting = await ci.gitlab(2, "manual")
    assert waiting.progress_summary == "Waiting for a manual job: https://gitlab.example/acme/shop/-/pipelines/2"
    await ci.ledger.serve_for(DAY + 1)
    assert await ci.ledger.write(leases.end_overdue) == 2
    assert await ci.news() == [("timed_out", "https://github.example/acme/shop/actions/runs/1")]

    await ci.github(1, "failure")
    assert (await ci.gitlab(2, "running")).status == "running"
    assert await ci.news() == [("failed", "")]


async def test_a_run_that_was_cancelled_only_here_still_tells_its_failure(ci):
    await ci.ledger.change(transitions.cancel, await ci.github(1, "in_progress"), "ana")
    await ci.github(1, "failure")
    assert await ci.news() == [("failed", "")]


async def test_a_failure_outlives_its_task_and_follows_its_group(ci):
    await ci.github(1, "failure")
    await ci.ledger.accept_at("telegram:-123")
    await ci.ledger.write(move_chat.record, Address.parse("telegram:-123"), Address.parse("telegram:-100123"))
    ci.ledger.skip(40 * DAY)
    assert (await sweep.sweep(ci.ledger)).pruned == 1
    assert await ci.ledger.read(lambda tx: tx.value("SELECT count(*) FROM ci_runs")) == 0
    await ci.github(1, "failure")
    await ci.github(2, "success")
    (notice,) = await ci.ledger.notices()
    assert (notice.address, notice.payload.status) == ("telegram:-100123", "succeeded")


async def test_removing_a_webhook_ends_its_runs_quietly(ci):
    task = await ci.github(1, "in_progress")
    await ci.ledger.write(ci_runs.remove_webhook, "shop")
    assert (await ci.ledger.read(tasks.get, task.task_id)).error == "The webhook shop was removed."
    assert await ci.news() == []


async def test_a_webhook_stops_when_its_person_is_removed(ci):
    await ci.ledger.set_people(ME)
    with pytest.raises(NotFound):
        await ci.github(1, "failure")
