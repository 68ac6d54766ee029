import asyncio

import pytest

from ledger import approvals
from ledger.addresses import Origin
from ledger.errors import Conflict, Forbidden, Invalid, NotFound
from ledger.flows import actions, engine, lookup, managed, records
from ledger.flows import transitions as flows
from ledger.flows.plan import Gate, Plan, Step
from ledger.maintenance import audit, sweep
from ledger.tasks import attempts, transitions
from ledger.tasks import records as tasks
from ledger.tasks.attempts import Launch, Pool, Retry
from ledger.tasks.lookup import EVERYTHING, Reach
from ledger.tasks.ownership import Asking
from ledger.tasks.records import SERVICE, Runtime, Status
from ledger.timing import DAY, HOUR, MINUTE, SECOND
from tests.support.ledgers import ANA, ME, Desk, person

GATED = "steps: [{id: build, run: x}, {id: gate, approval: %s, stdin: $build.stdout}, {id: ship, run: x}]"


async def managed_flow(desk, status="running", **values):
    asking = Asking(origin=Origin.parse("slack:channel:C1"), requester="ana")
    return await desk.write(flows.create, "Ship it", "ci", asking, status=status, notify_policy="done_only", **values)


async def on_fresh(ledger, operation, flow, *args):
    async def write(tx):
        return await operation(tx, await records.get(tx, flow.flow_id), *args)

    return await ledger.write(write)


async def decide(ledger, ref, name, kind):
    async def write(tx):
        return await actions.decide(tx, await actions.find_approval(tx, ref, name, EVERYTHING), name, kind)

    return await ledger.write(write)


async def at_once(desk, *writes):
    """Each on a connection of its own. Returns those that were not refused."""

    async def alone(write):
        async with Desk(desk.database) as own:
            own.frozen_at = desk.clock()
            return await write(own)

    outcomes = await asyncio.gather(*map(alone, writes), return_exceptions=True)
    assert all(isinstance(outcome, Conflict) for outcome in outcomes if isinstance(outcome, Exception)), outcomes
    return [outcome for outcome in outcomes if not isinstance(outcome, Exception)]


async def at_the_gate(shop, approval="required", **place):
    flow = await shop.flow(GATED % approval, **place)
    await shop.run_next(printed=b"v1.4\n")
    return await shop.fresh(flow)


async def test_of_thirty_writers_with_one_revision_exactly_one_wins(desk):
    flow = await managed_flow(desk)
    (winner,) = await at_once(
        desk, *(lambda own, n=n: on_fresh(own, managed.patch, flow, 0, {"state_json": n}) for n in range(30))
    )
    assert (await desk.read(records.get, flow.flow_id)) == winner
    assert winner.revision == 1


async def test_a_managed_flows_tasks_inherit_and_its_cancel_is_final(desk):
    flow = await managed_flow(desk)
    child = await desk.started(flow=flow, notify_policy=None)
    assert (child.owner_key, child.origin, child.requested_by, child.notify_policy) == (
        flow.owner_key,
        flow.origin,
        "ana",
        "silent",
    )
    flow = await on_fresh(desk, flows.cancel, flow, "Cancelled by me.")
    assert (flow.status, (await desk.fresh(child)).status, len(await desk.notices())) == ("cancelled", "cancelled", 1)
    for refused in (desk.new(flow=flow), on_fresh(desk, managed.patch, flow, flow.revision, {"status": "running"})):
        with pytest.raises(Conflict):
            await refused


async def test_a_managed_wait_ends_by_its_time_or_by_a_signal_even_an_early_one(desk, shop):
    flow = await managed_flow(desk)
    flow = await on_fresh(desk, managed.patch, flow, 0, {"wait_json": {"until": desk.clock() + HOUR}})
    assert (await on_fresh(desk, actions.signal, flow, "green", {"build": 7})).status == "waiting"
    desk.skip(HOUR)
    flow = await shop.fresh(flow)
    assert (flow.status, flow.wait) == ("running", {})
    flow = await on_fresh(desk, managed.patch, flow, flow.revision, {"wait_json": {"event": "green"}})
    assert (flow.status, flow.signals[0]["payload"]) == ("running", {"build": 7})
    flow = await on_fresh(desk, managed.patch, flow, flow.revision, {"wait_json": {"event": "green"}})
    assert (flow.status, (await on_fresh(desk, actions.signal, flow, "green")).status) == ("waiting", "running")


async def test_a_mirrored_flow_follows_its_task_and_goes_with_it(desk):
    task = await desk.started("Fix the test", "telegram:111", runtime=Runtime.ACP)
    flow = await desk.read(lookup.find, "agent:main:main")
    assert (flow.flow_id, flow.sync_mode, flow.status, flow.goal) == (
        task.parent_flow_id,
        "task_mirrored",
        "running",
        "Fix the test",
    )
    with pytest.raises(Conflict, match="cannot be patched"):
        await on_fresh(desk, managed.patch, flow, flow.revision, {})
    flow = await on_fresh(desk, flows.cancel, flow, "Cancelled.")
    assert (flow.status, flow.ended_at, len(await desk.notices())) == (
        "cancelled",
        (await desk.fresh(task)).ended_at,
        1,
    )
    await desk.accept_at("telegram:111")
    assert (await sweep.sweep(desk)).flows_pruned == 0
    desk.skip(7 * DAY)
    assert await desk.read(sweep.preview) == await sweep.sweep(desk) == sweep.Swept(0, 0, 1, 0, 1)


async def test_a_failed_step_fails_the_flow_and_retry_goes_on_from_it(desk, shop):
    flow = await shop.flow("steps: [{id: a, run: x}, {id: no, run: x, when: false}, {id: b, run: x}, {id: c, run: x}]")
    assert [await shop.run_next(), await shop.run_next(Status.FAILED)] == ["a", "b"]
    flow = await shop.fresh(flow)
    assert (flow.status, flow.current_step, flow.error) == ("failed", "b", "Step b: It broke.")
    assert len(await at_once(desk, *[lambda own: on_fresh(own, engine.retry, flow)] * 3)) == 1
    assert [await shop.run_next(), await shop.run_next()] == ["b", "c"]
    assert (await shop.fresh(flow)).status == "succeeded"
    assert [(notice.facts.status, notice.facts.retry) for notice in await desk.notices()] == [
        ("failed", True),
        ("succeeded", False),
    ]


@pytest.mark.parametrize(("status", "words"), [(Status.LOST, "It broke"), (Status.SUCCEEDED, "no valid JSON")])
async def test_a_step_that_is_lost_or_gives_no_json_blocks_the_flow(desk, shop, status, words):
    flow = await shop.flow("steps: [{id: a, run: x}, {id: b, run: x, stdin: $a.json}]")
    await shop.run_next(status)
    flow = await shop.fresh(flow)
    assert (flow.status, words in flow.blocked_summary, (await desk.notices())[0].facts.blocked) == (
        "blocked",
        True,
        True,
    )
    desk.skip(2 * DAY)
    await sweep.sweep(desk)
    assert await desk.read(tasks.get, flow.blocked_task_id)
    await on_fresh(desk, engine.retry, flow)
    assert [await shop.run_next(printed=b"{}"), await shop.run_next()] == ["a", "b"]


async def test_waits(desk, shop):
    flow = await shop.flow(
        "steps: [{id: a, wait: 10m}, {id: b, wait: green}, {id: c, wait: {event: green, timeout: 1h}}]"
    )
    with pytest.raises(Invalid, match="It waits for: green"):
        await on_fresh(desk, actions.signal, flow, "gren")
    assert (await on_fresh(desk, actions.signal, flow, "green")).current_step == "a"
    desk.skip(10 * MINUTE)
    assert (await shop.fresh(flow)).current_step == "c"
    desk.skip(HOUR)
    assert (await shop.fresh(flow)).error == "Step c: no green signal came within 1h."


async def test_approve_and_reject_together_give_one_decision(desk, shop):
    flow = await at_the_gate(shop)
    (question,) = await desk.notices()
    assert (question.address, question.facts.output, question.facts.mentions) == (
        "slack:channel:C1",
        "v1.4",
        ["ana", "me"],
    )
    (won,) = await at_once(
        desk,
        lambda own: decide(own, question.approval_id, "ana", "approve"),
        lambda own: decide(own, flow.flow_id, "me", "reject"),
    )
    flow = await shop.fresh(flow)
    assert (flow.status, won.verdict) in [("running", "approved by ana"), ("cancelled", "rejected by me")]
    assert len(await desk.read(attempts.ready)) == won.is_approved


async def test_only_an_approver_decides_and_a_dm_flow_asks_each_in_their_own_dm(desk, shop):
    await desk.set_people(ME, ANA, person("bo", "telegram:333"), person("op", "telegram:444", operator=True))
    flow = await at_the_gate(shop, "{self_approve: false}", to="telegram:222")
    await desk.beat()
    assert await desk.due() == ["telegram:111", "telegram:444"]
    with pytest.raises(Forbidden, match="Only me or op can decide"):
        await decide(desk, flow.flow_id, "ana", "approve")
    with pytest.raises(NotFound):
        await desk.read(actions.find_approval, flow.flow_id, "bo", Reach.of_chat("agent:main:direct:bo", "bo"))
    await desk.set_people(ME, ANA)
    with pytest.raises(Forbidden):
        await decide(desk, flow.flow_id, "op", "approve")
    assert (await shop.fresh(flow)).revision == flow.revision


async def test_a_flow_that_nobody_could_approve_does_not_start(shop):
    with pytest.raises(Invalid, match="Nobody could approve the step gate"):
        await shop.flow(GATED % "{self_approve: no}", requester="me")


async def test_an_expired_approval_cancels_the_flow_and_cannot_be_given_late(desk, shop):
    flow = await at_the_gate(shop, "{approvers: [ana], timeout: 1h}")
    await desk.write(approvals.mark_shown, flow.wait["approvalId"])
    desk.skip(HOUR)
    with pytest.raises(Conflict, match="it expired"):
        await decide(desk, flow.flow_id, "ana", "approve")
    flow = await shop.fresh(flow)
    assert (flow.status, flow.error) == ("cancelled", "Step gate was not answered in time.")


async def test_a_flow_that_ran_out_of_time_at_a_question_asks_again_without_running_its_command(desk, shop):
    gated = Step("plan", Launch(["x"], pipes="text"), gate=Gate())
    flow = await desk.write(engine.start, Plan("x", (gated, Step("ship", Launch(["x"]))), timeout=HOUR), Asking())
    await shop.run_next(printed=b"the plan")
    assert (await shop.fresh(flow)).wait["until"] == desk.clock() + HOUR
    desk.skip(HOUR)
    assert (await shop.fresh(flow)).status == "failed"
    assert ((await on_fresh(desk, engine.retry, flow)).status, await desk.read(attempts.ready)) == ("waiting", [])


async def test_an_old_button_cannot_answer_a_later_question(desk, shop):
    flow = await shop.flow("steps: [{id: one, approval: yes}, {id: two, approval: yes}, {id: ship, run: x}]")
    await decide(desk, flow.wait["approvalId"], "ana", "approve")
    with pytest.raises(Conflict, match="already settled: approved by ana"):
        await decide(desk, flow.wait["approvalId"], "me", "approve")
    with pytest.raises(Conflict, match="the open one is flow › two"):
        await decide(desk, flow.flow_id, "me", "approve")
    await on_fresh(desk, flows.cancel, flow, "Cancelled.")
    later = await desk.read(approvals.find, (await shop.fresh(flow)).state["steps"]["two"]["approvalId"])
    assert later.verdict == "no longer needed"


async def test_attempts_never_overlap_and_a_repeated_report_counts_once(desk, shop):
    work = (Launch(["x"], retry=Retry(attempts=2)), Pool("job"))
    first, second = [await desk.new(to="telegram:111", launch=work, created_by=SERVICE) for _ in range(2)]
    attempt = await shop.claim()
    assert await desk.write(attempts.claim, first.task_id, 1, "another") is None
    for _ in range(2):
        assert (await shop.end(attempt, Status.LOST)).status == "running"
    assert await desk.read(attempts.ready) == []
    desk.skip(SECOND)
    again = await shop.claim()
    assert (again.task_id, (await shop.end(attempt, Status.LOST)).status) == (first.task_id, "running")
    await desk.change(transitions.cancel, first, "me")
    assert await desk.read(attempts.ready) == []
    await shop.end(again, Status.CANCELLED)
    assert (await shop.claim()).task_id == second.task_id


async def test_waiting_for_a_slot_a_deadline_or_an_approval_gives_no_finding(desk, shop):
    for _ in range(2):
        await desk.new(launch=(Launch(["x"], timeout=2 * HOUR), Pool("job")), created_by=SERVICE)
    await shop.claim()
    await shop.flow("steps: [{id: a, wait: 2h}]")
    await shop.flow("steps: [{id: a, approval: required}, {id: b, run: x}]")
    desk.skip(HOUR)
    assert await desk.read(audit.findings) == []


async def test_every_flow_finding_and_what_the_sweep_does(desk):
    made = {
        "stale_running missing_linked_tasks": await managed_flow(desk),
        "stale_waiting": await managed_flow(desk, "waiting", wait_json="{}"),
        "stale_blocked blocked_task_missing": await managed_flow(desk, "blocked", blocked_task_id="gone"),
    }
    desk.skip(HOUR)
    made["cancel_stuck"] = await managed_flow(desk, cancel_requested_at=desk.clock() - 5 * MINUTE)
    made["restore_failed"] = broken = await managed_flow(desk, state_json="{")
    made["inconsistent_timestamps"] = await managed_flow(desk, "succeeded", ended_at=1, imported=True)
    found = {(finding.subject.ref, finding.code) for finding in await desk.read(audit.findings)}
    assert found == {(flow.flow_id, code) for codes, flow in made.items() for code in codes.split()}
    assert len(await desk.read(lookup.page, None, 10)) == 6
    assert (await on_fresh(desk, flows.cancel, broken, "Cancelled.")).is_readable
    assert (await sweep.sweep(desk)).flows_reconciled == 1
    desk.skip(7 * DAY)
    swept = await sweep.sweep(desk)
    assert (swept.flows_reconciled, swept.flows_pruned, await desk.read(audit.findings)) == (3, 1, [])
    assert (await desk.read(records.get, made["stale_waiting"].flow_id)).status == "lost"
