"""The cap on the commands that a node runs at once."""

from dataclasses import replace
from functools import partial

import pytest

from ledger.delivery.results import Outcome
from ledger.limits import Limits
from ledger.maintenance import audit
from ledger.tasks import attempts, leases
from ledger.tasks.attempts import Launch, Pool, Prompt, Retry
from ledger.tasks.records import SERVICE, Status
from ledger.timing import DAY, MINUTE

COMMAND = Launch(["true"])


@pytest.fixture(autouse=True)
def two_places(desk):
    desk.current_rules = replace(desk.current_rules, limits=Limits(commands=2))


async def add(desk, *pools, launch=COMMAND):
    return [await desk.new(created_by=SERVICE, launch=(launch, Pool(pool, 10))) for pool in pools]


async def ready(desk):
    return [attempt.task_id for attempt in await desk.read(attempts.ready)]


async def claim(desk, task, number=1):
    return await desk.write(attempts.claim, task.task_id, number, "here")


async def end(desk, task, status=Status.SUCCEEDED):
    await desk.change(partial(leases.end_attempt, number=1, outcome=Outcome(status)), task)


async def test_the_rest_wait_in_order_and_are_neither_stale_nor_lost(desk):
    first, second, third, _ = await add(desk, *"abcd")
    assert await ready(desk) == [first.task_id, second.task_id]
    assert await claim(desk, first) and await claim(desk, second)
    assert (await ready(desk), await claim(desk, third)) == ([], None)
    await desk.serve_for(2 * DAY)
    await desk.write(leases.end_overdue)
    assert (await desk.fresh(third)).status is Status.QUEUED
    assert {finding.subject.task_id for finding in await desk.read(audit.findings)} <= {first.task_id, second.task_id}
    await end(desk, first)
    assert await ready(desk) == [third.task_id]


async def test_commands_that_nothing_starts_are_still_stale(desk):
    await add(desk, *"abc")
    desk.skip(DAY)
    assert [finding.code for finding in await desk.read(audit.findings)] == ["stale_queued"] * 3


async def test_one_job_with_many_runs_does_not_keep_another_waiting(desk):
    busy = await add(desk, *"aaaaa")
    assert await claim(desk, busy[0]) and await claim(desk, busy[1])
    (other,) = await add(desk, "b")
    await end(desk, busy[0])
    assert await ready(desk) == [other.task_id]


async def test_agents_neither_need_a_place_nor_take_one(desk):
    for agent in await add(desk, *"abc", launch=Launch(prompt=Prompt("main", "hello"))):
        assert await claim(desk, agent)
    for command in await add(desk, *"de"):
        assert await claim(desk, command)
    (late,) = await add(desk, "f", launch=Launch(prompt=Prompt("main", "hello")))
    assert await ready(desk) == [late.task_id]


async def test_each_node_has_its_own_places(desk):
    first, second, third = await add(desk, *"abc")
    assert await claim(desk, first) and await claim(desk, second)
    desk.current_rules = replace(desk.current_rules, node="another")
    assert await claim(desk, third)


async def test_a_command_that_waits_for_other_work_gives_up_its_place_for_that_attempt(desk):
    first, second, third = await add(desk, *"abc", launch=replace(COMMAND, retry=Retry(2)))
    assert await claim(desk, first) and await claim(desk, second)
    await desk.write(attempts.give_up_place, first.task_id)
    assert await claim(desk, third)
    await end(desk, first, Status.FAILED)
    desk.skip(MINUTE)
    assert await claim(desk, first, 2) is None
