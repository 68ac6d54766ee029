"""The cap on the commands that a node runs at once."""

from dataclasses import replace
from functools import partial

import pytest

from ledger.limits import Limits
from ledger.maintenance import audit
from ledger.tasks import attempts, leases
from ledger.tasks.attempts import Pool
from ledger.tasks.launches import Command, Prompt, Retry
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import SERVICE, Status
from ledger.timing import DAY, MINUTE

COMMAND = Command(["true"])


@pytest.fixture(autouse=True)
def two_places(ledger):
    ledger.current_rules = replace(ledger.current_rules, limits=Limits(commands=2))


async def add(ledger, *pools, launch=COMMAND):
    return [await ledger.new(created_by=SERVICE, launch=(launch, Pool(pool, 10))) for pool in pools]


async def ready(ledger):
    return [attempt.task_id for attempt in await ledger.read(attempts.ready)]


async def claim(ledger, task, number=1):
    return await ledger.write(attempts.claim, task.task_id, number, "here")


async def end(ledger, task, status=Status.SUCCEEDED):
    await ledger.change(partial(leases.end_attempt, number=1, outcome=Outcome(status)), task)


async def test_the_rest_wait_in_order_and_are_neither_stale_nor_lost(ledger):
    first, second, third, _ = await add(ledger, *"abcd")
    assert await ready(ledger) == [first.task_id, second.task_id]
    assert await claim(ledger, first) and await claim(ledger, second)
    assert (await ready(ledger), await claim(ledger, third)) == ([], None)
    await ledger.serve_for(2 * DAY)
    await ledger.write(leases.end_overdue)
    assert (await ledger.fresh(third)).status is Status.QUEUED
    assert {finding.subject.task_id for finding in await ledger.read(audit.findings)} <= {first.task_id, second.task_id}
    await end(ledger, first)
    assert await ready(ledger) == [third.task_id]


async def test_commands_that_nothing_starts_are_still_stale(ledger):
    await add(ledger, *"abc")
    ledger.skip(DAY)
    assert [finding.code for finding in await ledger.read(audit.findings)] == ["stale_queued"] * 3


async def test_one_job_with_many_runs_does_not_keep_another_waiting(ledger):
    busy = await add(ledger, *"aaaaa")
    assert await claim(ledger, busy[0]) and await claim(ledger, busy[1])
    (other,) = await add(ledger, "b")
    await end(ledger, busy[0])
    assert await ready(ledger) == [other.task_id]


async def test_agents_neither_need_a_place_nor_take_one(ledger):
    for agent in await add(ledger, *"abc", launch=Prompt("main", "hello")):
        assert await claim(ledger, agent)
    for command in await add(ledger, *"de"):
        assert await claim(ledger, command)
    (late,) = await add(ledger, "f", launch=Prompt("main", "hello"))
    assert await ready(ledger) == [late.task_id]


async def test_each_node_has_its_own_places(ledger):
    first, second, third = await add(ledger, *"abc")
    assert await claim(ledger, first) and await claim(ledger, second)
    ledger.current_rules = replace(ledger.current_rules, node="another")
    assert await claim(ledger, third)


async def test_a_command_that_waits_for_other_work_gives_up_its_place_for_that_attempt(ledger):
    first, second, third = await add(ledger, *"abc", launch=replace(COMMAND, retry=Retry(2)))
    assert await claim(ledger, first) and await claim(ledger, second)
    await ledger.write(attempts.give_up_place, first.task_id)
    assert await claim(ledger, third)
    await end(ledger, first, Status.FAILED)
    ledger.skip(MINUTE)
    assert await claim(ledger, first, 2) is None
