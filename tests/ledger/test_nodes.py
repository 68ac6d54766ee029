"""What keeps several nodes safe, whatever their locks say."""

import asyncio
import time
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

from bot.cli import follow
from bot.operations import supervision
from bot.operations.calls import Caller
from bot.supervisor import attempt
from ledger import nodes
from ledger.addresses import Origin
from ledger.agents import recovery, sessions, turns
from ledger.database import Ledger
from ledger.delivery import outbox
from ledger.errors import Unavailable
from ledger.flows import engine, records
from ledger.flows.plan import Plan, Step
from ledger.maintenance import downtime
from ledger.store import postgres as postgres_store
from ledger.tasks import attempts, creation, leases, transitions
from ledger.tasks import records as tasks
from ledger.tasks.attempts import Pool
from ledger.tasks.creation import NewTask
from ledger.tasks.launches import Command, Prompt, Retry
from ledger.tasks.outcomes import Outcome
from ledger.tasks.ownership import Requester
from ledger.tasks.records import Status
from ledger.timing import MINUTE, SECOND
from taskbell_client.run import Run
from taskbell_client.transport import Unreachable
from tests.support import postgres
from tests.support.ledgers import ClockedLedger

ME = "telegram:111"


async def act_as(ledger, node):
    ledger.current_rules = replace(ledger.current_rules, node=node)
    await ledger.write(downtime.check_in, nodes.NodeStatus(node, "host", 1))


async def serve_alone(ledger, node, duration):
    for _ in range(duration // (10 * SECOND)):
        ledger.skip(10 * SECOND)
        await act_as(ledger, node)
    await ledger.write(leases.end_on_gone_nodes)


async def test_a_thawed_node_cannot_send_or_undo_what_another_has_taken_up(ledger):
    await ledger.ended(to=ME)
    await act_as(ledger, "a")
    doubted = await ledger.write(outbox.record_unknown, await ledger.claim(ME), "no answer", 0)
    await act_as(ledger, "b")
    second = await ledger.write(outbox.begin_attempt, await ledger.write(outbox.record_absent, await ledger.claim(ME)))
    await act_as(ledger, "a")
    assert [await ledger.write(step, doubted) for step in (outbox.record_absent, outbox.begin_attempt)] == [None, None]
    third = await ledger.write(outbox.begin_attempt, await ledger.claim(ME))
    assert (second.unsettled, third.unsettled) == (False, True)
    await ledger.write(outbox.record_sent, second, "1")
    assert await ledger.due() == []


async def test_an_offer_lapses_and_an_attempt_on_a_gone_node_is_not_run_again(ledger):
    await act_as(ledger, "a")
    task = await ledger.write(
        creation.create, NewTask("x", Requester(), launch=(Command(["x"], retry=Retry(3)), Pool("x")))
    )
    assert await ledger.write(attempts.offer, task.task_id)
    await act_as(ledger, "b")
    assert (await ledger.read(attempts.ready), await ledger.write(attempts.offer, task.task_id)) == ([], False)
    ledger.skip(11 * SECOND)
    assert await ledger.write(attempts.offer, task.task_id)
    assert await ledger.write(attempts.claim, task.task_id, 1, "host")
    await serve_alone(ledger, "a", 4 * MINUTE)
    assert (await ledger.fresh(task)).is_live
    await serve_alone(ledger, "a", 2 * MINUTE)
    assert (await ledger.fresh(task)).error == "The node b stopped answering. It may still be running there."
    assert (await ledger.read(attempts.stalled), (await ledger.read(attempts.of, task.task_id)).state) == ([], "over")


async def test_a_supervisor_whose_claim_was_saved_unanswered_still_runs_the_attempt(ledger):
    task = await ledger.write(creation.create, NewTask("x", Requester(), launch=(Command(["x"]), Pool("x"))))
    loop, losses = asyncio.get_running_loop(), [Unreachable("The change may have been saved.")]

    def report(task_id, action, body):
        claiming = ledger.write(supervision.claim, Caller(), task_id, supervision.Claim.model_validate(body))
        answer = asyncio.run_coroutine_threadsafe(claiming, loop).result()
        if losses:
            raise losses.pop()
        return answer

    def claim():
        run = Run({}, task_id=task.task_id, attempt=1)
        return asyncio.to_thread(attempt.claim, SimpleNamespace(report=report), run, MINUTE)

    assert await claim()
    assert (await ledger.read(attempts.of, task.task_id)).number == 1
    assert not await claim()


async def test_an_unanswered_claim_starts_nothing_that_was_cancelled_meanwhile(ledger):
    task = await ledger.new(launch=(Command(["x"]), Pool("x")))
    await ledger.write(attempts.claim, task.task_id, 1, "host", "holder")
    await ledger.change(transitions.cancel, task, "me")
    assert await ledger.write(attempts.claim, task.task_id, 1, "host", "holder") is None
    assert await ledger.read(attempts.claimed) == []


async def test_waiting_for_work_outlasts_a_crash_of_the_database(capfd):
    with postgres.own_server() as (url, crash):
        async with ClockedLedger(url) as ledger, Ledger(url) as waiter:
            task = await ledger.started()
            async with aclosing(follow.readings(waiter, partial(tasks.get, task_id=task.task_id))) as states:
                assert [(await anext(states)).status for _ in range(2)] == [Status.RUNNING] * 2
                await asyncio.to_thread(crash)
                await ledger.store.rest()
                await ledger.finish(task)
                said = ""
                while "Still waiting" not in said:
                    latest = await anext(states)
                    said += capfd.readouterr().err
                assert latest.status is Status.SUCCEEDED


async def test_an_agents_attempt_on_a_gone_node_is_not_run_again(ledger):
    await act_as(ledger, "a")
    launch = Prompt("main", "x", retry=Retry(3))
    task = await ledger.write(creation.create, NewTask("x", Requester(), launch=(launch, Pool("x"))))
    await ledger.write(attempts.claim, task.task_id, 1, "host")
    await act_as(ledger, "b")
    await ledger.write(recovery.end_cut_off, "a")
    assert (await ledger.fresh(task)).status is Status.LOST


async def test_a_cancel_frees_the_place_of_work_on_a_gone_node(ledger):
    await act_as(ledger, "a")
    first, second = [await ledger.new(launch=(Command(["x"]), Pool("x"))) for _ in range(2)]
    await ledger.write(attempts.claim, first.task_id, 1, "host")
    await ledger.change(transitions.cancel, first, "me")
    await serve_alone(ledger, "b", 4 * MINUTE)
    assert await ledger.read(attempts.ready) == []
    await serve_alone(ledger, "b", 2 * MINUTE)
    assert [attempt.task_id for attempt in await ledger.read(attempts.ready)] == [second.task_id]
    assert (await ledger.fresh(first)).status is Status.CANCELLED


async def test_a_flow_stays_on_its_node_and_moves_only_when_retried(ledger):
    await act_as(ledger, "a")
    flow = await ledger.write(engine.start, Plan("x", tuple(Step(name, Command(["x"])) for name in "12")), Requester())
    (task,) = await ledger.read(records.tasks_of, flow)
    await ledger.write(attempts.claim, task.task_id, 1, "host")
    await ledger.change(leases.end_attempt, task, 1, Outcome(Status.SUCCEEDED))

    async def move(how):
        return await ledger.write(how, await ledger.read(records.get, flow.flow_id))

    await move(engine.advance)
    await serve_alone(ledger, "b", MINUTE)
    assert await ledger.read(attempts.ready) == []
    await serve_alone(ledger, "b", 5 * MINUTE)
    assert (
        await move(engine.advance)
    ).blocked_summary == "Step 2: The node a stopped answering. Only that node can start it."
    await move(engine.retry)
    assert len(await ledger.read(attempts.ready)) == 1


async def test_a_node_that_starts_leaves_the_turns_of_others_alone(ledger):
    await act_as(ledger, "a")
    await ledger.write(sessions.ensure, "key", "main", sessions.SessionKind.CHAT)
    turn = await ledger.write(
        turns.add, turns.TurnKind.CHAT, "key", "", chat_key="key", requester="me", origin=Origin.parse(ME)
    )
    await ledger.write(turns.begin, turn)
    await act_as(ledger, "b")
    await ledger.write(recovery.end_cut_off, "b")
    assert (await ledger.read(turns.is_open, turn), await ledger.read(sessions.may_run_here, "key")) == (True, False)
    await ledger.write(recovery.end_cut_off, "a")
    assert ["node, a, is gone" in notice.payload.text for notice in await ledger.notices()] == [True]


async def test_an_outage_of_all_nodes_makes_none_gone(ledger):
    for node in "ab":
        await act_as(ledger, node)
    ledger.skip(60 * MINUTE)
    await act_as(ledger, "a")
    assert await ledger.read(nodes.gone_nodes) == []


async def test_each_lock_has_one_holder(shared_postgres):
    async with Ledger(shared_postgres) as one, Ledger(shared_postgres) as other:
        assert (await one.store.hold(["a", "b"]), await other.store.hold(["b", "c"])) == ({"a", "b"}, {"c"})
        assert (await one.store.hold(["a", "c"]), await other.store.hold(["b", "c"])) == ({"a"}, {"b", "c"})


@pytest.mark.parametrize(("minutes", "words"), [(10, "ahead of"), (-10, "behind")])
async def test_a_machine_whose_clock_is_wrong_writes_nothing_and_holds_nothing(
    shared_postgres, monkeypatch, minutes, words
):
    right = time.time_ns
    async with Ledger(shared_postgres) as ledger:
        await ledger.write(nodes.last_seen)
        with monkeypatch.context() as patch:
            patch.setattr(time, "time_ns", lambda: right() + minutes * 60 * 10**9)
            await ledger.write(nodes.last_seen)  # A jump is not believed until it has lasted.
            patch.setattr("ledger.clock.BELIEVE_AFTER", 0)
            for call in (lambda: ledger.write(nodes.last_seen), lambda: ledger.store.hold([words])):
                with pytest.raises(Unavailable, match=f"clock is .* {words} the database's"):
                    await call()
            await ledger.read(nodes.last_seen)
        await ledger.write(nodes.last_seen)
        assert await ledger.store.hold([words]) == {words}


@pytest.mark.parametrize("application", ["taskbell", "psql"])
async def test_only_our_own_writer_is_ended_when_it_froze_inside_a_statement(application):
    with postgres.scratch_database() as url:
        async with Ledger(url) as ledger:
            await ledger.read(nodes.last_seen)
            frozen = await postgres_store.asyncpg.connect(url, server_settings={"application_name": application})
            await frozen.execute(f"BEGIN; SELECT pg_advisory_xact_lock({postgres_store.WRITE_LOCK})")
            await frozen.prepare("SELECT 1")
            (outcome,) = await asyncio.gather(ledger.write(nodes.last_seen), return_exceptions=True)
            frozen.terminate()
    assert isinstance(outcome, Unavailable) == (application == "psql")
