"""The run ids, keys and agents that reporters give their tasks."""

import pytest

from bot.operations import flow_reports, task_reports
from bot.operations.calls import Caller
from bot.operations.task_reports import Create, Finish
from ledger.agents import sessions
from ledger.errors import Ambiguous, Forbidden
from ledger.maintenance import sweep
from ledger.people import tokens
from ledger.tasks import listing, lookup
from ledger.tasks.listing import AgentCounts
from ledger.tasks.records import Runtime, Status
from ledger.timing import DAY

OPERATOR = Caller()


@pytest.fixture
async def reporter(ledger):
    return Caller(await ledger.read(tokens.identify, await ledger.write(tokens.add, "ci", "me", [])))


async def create(ledger, caller, **body):
    ledger.skip(1)
    return (await ledger.write(task_reports.create, caller, Create.model_validate({"task": "work", **body}), None))[0]


async def finish(ledger, caller, name):
    return (await ledger.write(task_reports.finish, caller, name, Finish(status="succeeded"))).task_id


@pytest.mark.parametrize(
    ("name", "operators", "reporters"),
    [
        ("train-7", "runId", "runId"),
        ("train-7", "runId", "childSessionKey"),
        ("agent:main:subagent:x", "childSessionKey", "childSessionKey"),
        ("agent:main:subagent:x", "childSessionKey", "runId"),
        ("agent:main:main", "requesterSessionKey", "requesterSessionKey"),
        ("agent:main:main", "requesterSessionKey", "runId"),
    ],
)
async def test_a_token_that_uses_the_operators_name_takes_none_of_its_reports(
    ledger, reporter, name, operators, reporters
):
    own, theirs = (
        await create(ledger, OPERATOR, **{operators: name}),
        await create(ledger, reporter, **{reporters: name}),
    )
    assert [await finish(ledger, OPERATOR, name) for _ in range(2)] == [own.task_id] * 2
    assert (await ledger.read(lookup.find, name, OPERATOR.scope)).task_id == own.task_id
    assert (await ledger.fresh(theirs)).status is Status.QUEUED
    assert await finish(ledger, reporter, name) == theirs.task_id


async def test_a_tokens_flow_takes_none_of_the_operators_reports(ledger, reporter):
    body = flow_reports.CreateFlow(goal="ship", controllerId="c")
    own, _ = [(await ledger.write(flow_reports.create, caller, body, None))[0] for caller in (OPERATOR, reporter)]
    signalled = await ledger.write(flow_reports.signal, OPERATOR, "agent:main:main", flow_reports.Signal(event="go"))
    assert signalled.flow_id == own.flow_id


async def test_the_operator_reaches_a_tokens_task_by_a_run_id_that_nothing_else_has(ledger, reporter):
    theirs = await create(ledger, reporter, runId="train-7")
    assert await finish(ledger, OPERATOR, "train-7") == theirs.task_id


async def test_a_change_does_not_guess_between_a_tokens_run_id_and_the_start_of_an_id(ledger, reporter):
    start = (await create(ledger, OPERATOR)).task_id[:4]
    await create(ledger, reporter, runId=start)
    with pytest.raises(Ambiguous):
        await finish(ledger, OPERATOR, start)


async def test_a_person_gets_the_operators_run_and_still_chooses_within_a_session(ledger, reporter):
    own, _ = [await create(ledger, caller, runId="train-7") for caller in (OPERATOR, reporter)]
    assert (await ledger.read(lookup.find, "train-7")).task_id == own.task_id
    with pytest.raises(Ambiguous):
        await ledger.read(lookup.find, "agent:main:main", to_change=True)


async def test_a_token_cannot_name_the_session_of_one_of_our_agents(ledger, reporter):
    session = await ledger.write(sessions.new_child, "codex", Runtime.ACP, 1)
    with pytest.raises(Forbidden):
        await create(ledger, reporter, childSessionKey=session.session_key)


async def test_each_agents_tasks_are_counted_as_they_begin_end_and_are_pruned(ledger):
    async def counts():
        return [await ledger.read(listing.agent_counts, f"agent:{agent}:x") for agent in ("main", "ops")]

    await create(ledger, OPERATOR)
    made = [await create(ledger, OPERATOR, agentId="ops") for _ in range(3)]
    await finish(ledger, OPERATOR, made[0].task_id)
    assert await counts() == [AgentCounts("main", 1, 1), AgentCounts("ops", 2, 3)]
    for _ in range(2):
        ledger.skip(60 * DAY)
        await sweep.sweep(ledger)
    assert await counts() == [AgentCounts("main"), AgentCounts("ops")]
