import asyncio

import pytest

from ledger import approvals
from ledger.addresses import Origin
from ledger.delivery import question_copies
from ledger.errors import Conflict, Forbidden, Invalid, NotFound
from ledger.flows import actions, engine, lookup, managed, records, runs
from ledger.flows import transitions as flows
from ledger.flows.plan import Gate, Plan, Step
from ledger.maintenance import audit, sweep
from ledger.tasks import attempts, transitions
from ledger.tasks import records as tasks
from ledger.tasks.attempts import Pool
from ledger.tasks.launches import Command, Retry
from ledger.tasks.lookup import EVERYTHING, Scope
from ledger.tasks.ownership import Requester
from ledger.tasks.records import SERVICE, Runtime, Status
from ledger.timing import DAY, HOUR, MINUTE, SECOND
from tests.support.ledgers import ANA, ME, ClockedLedger, person

GATED = "steps: [{id: build, run: x}, {id: gate, approval: %s, stdin: $build.stdout}, {id: ship, run: x}]"


async def managed_flow(ledger, status="running", **values):
    requester = Requester(origin=Origin.parse("slack:channel:C1"), person_id="ana")
    return await ledger.write(
        flows.create, "Ship it", "ci", requester, status=status, notify_policy="done_only", **values
    )


async def on_fresh(ledger, operation, flow, *args):
    async def write(tx):
        return await operation(tx, await records.get(tx, flow.flow_id), *args)

    return await ledger.write(write)


async def decide(ledger, ref, name, kind):
    async def write(tx):
        return await actions.decide(tx, await actions.find_approval(tx, ref, name, EVERYTHING), name, kind)

    return await ledger.write(write)


async def at_once(ledger, *writes):
    """Each on a connection of its own. Returns those that were not refused."""

    async def alone(write):
        async with ClockedLedger(ledger.database) as own:
            own.frozen_at = ledger.clock()
            return await write(own)

    outcomes = await asyncio.gather(*map(alone, writes), return_exceptions=True)
    assert all(isinstance(outcome, Conflict) for outcome in outcomes if isinstance(outcome, Exception)), outcomes
    return [outcome for outcome in outcomes if not isinstance(outcome, Exception)]


async def at_the_gate(simulator, approval="required", **place):
    flow = await simulator.flow(GATED % approval, **place)
    await simulator.run_next(printed=b"v1.4\n")
    return await simulator.fresh(flow)


async def test_of_thirty_writers_with_one_revision_exactly_one_wins(ledger):
    flow = await managed_flow(ledger)
    (winner,) = await at_once(
        ledger, *(lambda own, n=n: on_fresh(own, managed.patch, flow, 0, {"state_json": n}) for n in range(30))
    )
    assert (await ledger.read(records.get, flow.flow_id)) == winner
    assert winner.revision == 1


async def test_a_managed_flows_tasks_inherit_and_its_cancel_is_final(ledger):
    flow = await managed_flow(ledger)
    child = await ledger.started(flow=flow, notify_policy=None)
    assert (child.owner_key, child.origin, child.requested_by, child.notify_policy) == (
        flow.owner_key,
        flow.origin,
        "ana",
        "silent",
    )
    flow = await on_fresh(ledger, flows.cancel, flow, "Cancelled by me.")
    assert (flow.status, (await ledger.fresh(child)).status, len(await ledger.notices())) == (
        "cancelled",
        "cancelled",
        1,
    )
    for refused in (ledger.new(flow=flow), on_fresh(ledger, managed.patch, flow, flow.revision, {"status": "running"})):
        with pytest.raises(Conflict):
            await refused


async def test_a_managed_wait_ends_by_its_time_or_by_a_signal_even_an_early_one(ledger, simulator):
    flow = await managed_flow(ledger)
    flow = await on_fresh(ledger, managed.patch, flow, 0, {"wait_json": {"until": ledger.clock() + HOUR}})
    assert (await on_fresh(ledger, actions.signal, flow, "green", {"build": 7})).status == "waiting"
    ledger.skip(HOUR)
    flow = await simulator.fresh(flow)
    assert (flow.status, flow.wait) == ("running", {})
    flow = await on_fresh(ledger, managed.patch, flow, flow.revision, {"wait_json": {"event": "green"}})
    assert (flow.status, flow.signals[0]["payload"]) == ("running", {"build": 7})
    flow = await on_fresh(ledger, managed.patch, flow, flow.revision, {"wait_json": {"event": "green"}})
    assert (flow.status, (await on_fresh(ledger, actions.signal, flow, "green")).status) == ("waiting", "running")


async def test_a_mirrored_flow_follows_its_task_and_goes_with_it(ledger):
    task = await ledger.started("Fix the test", "telegram:111", runtime=Runtime.ACP)
    flow = await ledger.read(lookup.find, "agent:main:main")
    assert (flow.flow_id, flow.sync_mode, flow.status, flow.goal) == (
        task.parent_flow_id,
        "task_mirrored",
        "running",
        "Fix the test",
    )
    with pytest.raises(Conflict, match="cannot be patched"):
        await on_fresh(ledger, managed.patch, flow, flow.revision, {})
    flow = await on_fresh(ledger, flows.cancel, flow, "Cancelled.")
    assert (flow.status, flow.ended_at, len(await ledger.notices())) == (
        "cancelled",
        (await ledger.fresh(task)).ended_at,
        1,
    )
    await ledger.accept_at("telegram:111")
    assert (await sweep.sweep(ledger)).flows_pruned == 0
    ledger.skip(7 * DAY)
    assert await ledger.read(sweep.preview) == await sweep.sweep(ledger) == sweep.Swept(0, 0, 1, 0, 1)


async def test_a_failed_step_fails_the_flow_and_retry_goes_on_from_it(ledger, simulator):
    flow = await simulator.flow(
        "steps: [{id: a, run: x}, {id: no, run: x, when: false}, {id: b, run: x}, {id: c, run: x}]"
    )
    assert [await simulator.run_next(), await simulator.run_next(Status.FAILED)] == ["a", "b"]
    flow = await simulator.fresh(flow)
    assert (flow.status, flow.current_step, flow.error) == ("failed", "b", "Step b: It broke.")
    assert len(await at_once(ledger, *[lambda own: on_fresh(own, engine.retry, flow)] * 3)) == 1
    assert [await simulator.run_next(), await simulator.run_next()] == ["b", "c"]
    assert (await simulator.fresh(flow)).status == "succeeded"
    assert [(notice.payload.status, notice.payload.retry) for notice in await ledger.notices()] == [
        ("failed", True),
        ("succeeded", False),
    ]


@pytest.mark.parametrize(("status", "words"), [(Status.LOST, "It broke"), (Status.SUCCEEDED, "no valid JSON")])
async def test_a_step_that_is_lost_or_gives_no_json_blocks_the_flow(ledger, simulator, status, words):
    flow = await simulator.flow("steps: [{id: a, run: x}, {id: b, run: x, stdin: $a.json}]")
    await simulator.run_next(status)
    flow = await simulator.fresh(flow)
    assert (flow.status, words in flow.blocked_summary, (await ledger.notices())[0].payload.blocked) == (
        "blocked",
        True,
        True,
    )
    ledger.skip(2 * DAY)
    await sweep.sweep(ledger)
    assert await ledger.read(tasks.get, flow.blocked_task_id)
    await on_fresh(ledger, engine.retry, flow)
    assert [await simulator.run_next(printed=b"{}"), await simulator.run_next()] == ["a", "b"]


async def test_waits(ledger, simulator):
    flow = await simulator.flow(
        "steps: [{id: a, wait: 10m}, {id: b, wait: green}, {id: c, wait: {event: green, timeout: 1h}}]"
    )
    with pytest.raises(Invalid, match="It waits for: green"):
        await on_fresh(ledger, actions.signal, flow, "gren")
    assert (await on_fresh(ledger, actions.signal, flow, "green")).current_step == "a"
    ledger.skip(10 * MINUTE)
    assert (await simulator.fresh(flow)).current_step == "c"
    ledger.skip(HOUR)
    assert (await simulator.fresh(flow)).error == "Step c: no green signal came within 1h."


async def test_approve_and_reject_together_give_one_decision(ledger, simulator):
    flow = await at_the_gate(simulator)
    (question,) = await ledger.notices()
    assert (question.address, question.payload.output, question.payload.mentions) == (
        "slack:channel:C1",
        "v1.4",
        ["ana", "me"],
    )
    (won,) = await at_once(
        ledger,
        lambda own: decide(own, question.approval_id, "ana", "approve"),
        lambda own: decide(own, flow.flow_id, "me", "reject"),
    )
    flow = await simulator.fresh(flow)
    assert (flow.status, won.verdict) in [("running", "approved by ana"), ("cancelled", "rejected by me")]
    assert len(await ledger.read(attempts.ready)) == won.is_approved


async def test_only_an_approver_decides_and_a_dm_flow_asks_each_in_their_own_dm(ledger, simulator):
    await ledger.set_people(ME, ANA, person("bo", "telegram:333"), person("op", "telegram:444", operator=True))
    flow = await at_the_gate(simulator, "{self_approve: false}", to="telegram:222")
    await ledger.beat()
    assert await ledger.due() == ["telegram:111", "telegram:444"]
    with pytest.raises(Forbidden, match="Only me or op can decide"):
        await decide(ledger, flow.flow_id, "ana", "approve")
    with pytest.raises(NotFound):
        await ledger.read(actions.find_approval, flow.flow_id, "bo", Scope.of_chat("agent:main:direct:bo", "bo"))
    await ledger.set_people(ME, ANA)
    with pytest.raises(Forbidden):
        await decide(ledger, flow.flow_id, "op", "approve")
    assert (await simulator.fresh(flow)).revision == flow.revision


async def test_a_flow_that_nobody_could_approve_does_not_start(simulator):
    with pytest.raises(Invalid, match="Nobody could approve the step gate"):
        await simulator.flow(GATED % "{self_approve: no}", requester="me")


async def test_an_expired_approval_cancels_the_flow_and_cannot_be_given_late(ledger, simulator):
    flow = await at_the_gate(simulator, "{approvers: [ana], timeout: 1h}")
    await ledger.write(question_copies.mark_shown, flow.wait["approvalId"])
    ledger.skip(HOUR)
    with pytest.raises(Conflict, match="it expired"):
        await decide(ledger, flow.flow_id, "ana", "approve")
    flow = await simulator.fresh(flow)
    assert (flow.status, flow.error) == ("cancelled", "Step gate was not answered in time.")


async def test_a_flow_that_ran_out_of_time_at_a_question_asks_again_without_running_its_command(ledger, simulator):
    gated = Step("plan", Command(["x"], pipes="text"), gate=Gate())
    flow = await ledger.write(engine.start, Plan("x", (gated, Step("ship", Command(["x"]))), timeout=HOUR), Requester())
    await simulator.run_next(printed=b"the plan")
    assert (await simulator.fresh(flow)).wait["until"] == ledger.clock() + HOUR
    ledger.skip(HOUR)
    assert (await simulator.fresh(flow)).status == "failed"
    assert ((await on_fresh(ledger, engine.retry, flow)).status, await ledger.read(attempts.ready)) == ("waiting", [])


async def test_an_old_button_cannot_answer_a_later_question(ledger, simulator):
    flow = await simulator.flow("steps: [{id: one, approval: yes}, {id: two, approval: yes}, {id: ship, run: x}]")
    await decide(ledger, flow.wait["approvalId"], "ana", "approve")
    with pytest.raises(Conflict, match="already settled: approved by ana"):
        await decide(ledger, flow.wait["approvalId"], "me", "approve")
    with pytest.raises(Conflict, match="the open one is flow › two"):
        await decide(ledger, flow.flow_id, "me", "approve")
    await on_fresh(ledger, flows.cancel, flow, "Cancelled.")
    later = await ledger.read(approvals.find, (await ledger.read(runs.get, flow.flow_id, "two")).approval_id)
    assert later.verdict == "no longer needed"


async def test_attempts_never_overlap_and_a_repeated_report_counts_once(ledger, simulator):
    work = (Command(["x"], retry=Retry(attempts=2)), Pool("job"))
    first, second = [await ledger.new(to="telegram:111", launch=work, created_by=SERVICE) for _ in range(2)]
    attempt = await simulator.claim()
    assert await ledger.write(attempts.claim, first.task_id, 1, "another") is None
    for _ in range(2):
        assert (await simulator.end(attempt, Status.LOST)).status == "running"
    assert await ledger.read(attempts.ready) == []
    ledger.skip(SECOND)
    again = await simulator.claim()
    assert (again.task_id, (await simulator.end(attempt, Status.LOST)).status) == (first.task_id, "running")
    await ledger.change(transitions.cancel, first, "me")
    assert await ledger.read(attempts.ready) == []
    await simulator.end(again, Status.CANCELLED)
    assert (await simulator.claim()).task_id == second.task_id


async def test_waiting_for_a_slot_a_deadline_or_an_approval_gives_no_finding(ledger, simulator):
    for _ in range(2):
        await ledger.new(launch=(Command(["x"], timeout=2 * HOUR), Pool("job")), created_by=SERVICE)
    await simulator.claim()
    await simulator.flow("steps: [{id: a, wait: 2h}]")
    await simulator.flow("steps: [{id: a, approval: required}, {id: b, run: x}]")
    ledger.skip(HOUR)
    assert await ledger.read(audit.findings) == []


async def test_every_flow_finding_and_what_the_sweep_does(ledger):
    made = {
        "stale_running missing_linked_tasks": await managed_flow(ledger),
        "stale_waiting": await managed_flow(ledger, "waiting", wait_json="{}"),
        "stale_blocked blocked_task_missing": await managed_flow(ledger, "blocked", blocked_task_id="gone"),
    }
    ledger.skip(HOUR)
    made["cancel_stuck"] = await managed_flow(ledger, cancel_requested_at=ledger.clock() - 5 * MINUTE)
    made["restore_failed"] = broken = await managed_flow(ledger, state_json="{")
    made["inconsistent_timestamps"] = await managed_flow(ledger, "succeeded", ended_at=1, imported=True)
    found = {(finding.subject.ref, finding.code) for finding in await ledger.read(audit.findings)}
    assert found == {(flow.flow_id, code) for codes, flow in made.items() for code in codes.split()}
    assert len(await ledger.read(lookup.page, None, 10)) == 6
    assert (await on_fresh(ledger, flows.cancel, broken, "Cancelled.")).is_readable
    assert (await sweep.sweep(ledger)).flows_reconciled == 1
    ledger.skip(7 * DAY)
    swept = await sweep.sweep(ledger)
    assert (swept.flows_reconciled, swept.flows_pruned, await ledger.read(audit.findings)) == (3, 1, [])
    assert (await ledger.read(records.get, made["stale_waiting"].flow_id)).status == "lost"
