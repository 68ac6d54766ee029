"""Once an approval is settled, no copy of its question keeps its buttons."""

import pytest

from ledger import approvals
from ledger.delivery import outbox, question_copies
from ledger.flows import actions
from ledger.timing import DAY, MINUTE
from tests.fakes.waiting import until
from tests.support.delivery import running_delivery
from tests.support.work import Simulator

GATED = "steps: [{id: gate, approval: 'Ship v1.4?'}, {id: ship, run: x}]"


@pytest.fixture
def ledger(sqlite_ledger):
    return sqlite_ledger


async def settle(ledger, flow, how):
    async def decide(tx):
        await actions.decide(tx, await approvals.find(tx, flow.flow_id), "ana", "approve")

    if how == "approved by ana":
        await ledger.write(decide)
    elif how == "no longer needed":
        await ledger.write(approvals.withdraw, {"flow_id": flow.flow_id})
    else:
        ledger.skip(DAY + MINUTE)
        await ledger.write(actions.wake, flow.flow_id)


async def has_nothing_to_send(ledger):
    return not await ledger.read(outbox.addresses_in_use)


@pytest.mark.parametrize("how", ["approved by ana", "no longer needed", "not answered in time"])
async def test_every_copy_shows_how_it_was_settled(ledger, tmp_path, fake, places, how):
    async with running_delivery(ledger, fake):
        await ledger.speak(places.me)
        flow = await Simulator(ledger, tmp_path).flow(GATED, to=places.ana)
        copies = [await fake.wait_for_post(dm, "Ship v1.4?") for dm in (places.ana, places.me)]
        assert [list(copy.buttons) for copy in copies] == [["Approve", "Reject"]] * 2
        await until(lambda: has_nothing_to_send(ledger))
        await settle(ledger, flow, how)
        await until(lambda: not any(copy.buttons for copy in copies))
    assert all("Ship v1.4?" in copy.text and how in copy.text for copy in copies)


async def test_the_edit_outlasts_a_restart_and_a_failure(ledger, tmp_path, fakes):
    fake, chat = fakes["slack"], "slack:channel:C1"
    async with running_delivery(ledger, fake):
        flow = await Simulator(ledger, tmp_path).flow(GATED, to=chat)
        copy = await fake.wait_for_post(chat)
    await settle(ledger, flow, "approved by ana")
    fake.fail_next("500")

    async def is_postponed():
        return (await ledger.read(question_copies.due))[chat] > ledger.clock()

    async with running_delivery(ledger, fake):
        await until(is_postponed)
        ledger.skip(MINUTE)
        await until(lambda: not copy.buttons)
        await until(lambda: has_nothing_to_send(ledger))


async def test_a_copy_that_was_in_doubt_at_the_time_is_found_and_edited(ledger, tmp_path, fakes):
    fake, chat = fakes["slack"], "slack:channel:C1"
    fake.fail_next("hang_after_accept")
    async with running_delivery(ledger, fake, send_timeout=1500):
        flow = await Simulator(ledger, tmp_path).flow(GATED, to=chat)
        copy = await fake.wait_for_post(chat)
        await settle(ledger, flow, "approved by ana")
        await until(lambda: not copy.buttons)
    assert fake.posts == [copy]


@pytest.mark.parametrize("attempt", ["failed before", "refused after"])
async def test_a_copy_that_was_never_posted_is_not_sent_afterwards(ledger, tmp_path, attempt):
    chat = "slack:channel:C1"
    flow = await Simulator(ledger, tmp_path).flow(GATED, to=chat)
    message = await ledger.claim(chat)
    if attempt == "failed before":
        await ledger.write(outbox.record_not_sent, message, "busy", 0, doubt_remains=False)
    await settle(ledger, flow, "approved by ana")
    if attempt == "refused after":
        await ledger.write(outbox.give_up, message, "blocked", outbox.FailureKind.REFUSED, doubt_remains=False)
    assert (await ledger.due(), await ledger.notices("kind = 'approval'")) == ([], [])


async def test_a_copy_that_may_have_been_posted_is_followed_by_the_decision(ledger, tmp_path, fakes):
    fake, chat = fakes["telegram"], "telegram:111"
    flow = await Simulator(ledger, tmp_path).flow(GATED, to=chat)
    message = await ledger.write(outbox.record_unknown, await ledger.claim(chat), "no answer", 0)
    await ledger.write(outbox.record_unsettled, message)
    await settle(ledger, flow, "approved by ana")
    async with running_delivery(ledger, fake):
        repeat = await fake.wait_for_post(chat, "may be a repeat")
    assert ("approved by ana" in repeat.text, repeat.buttons) == (True, {})


async def test_every_copy_shows_the_first_of_two_approvals(ledger, tmp_path, fake, places):
    async with running_delivery(ledger, fake):
        await ledger.speak(places.me)
        gated = GATED.replace("'Ship v1.4?'", "{prompt: 'Ship v1.4?', approvers: [me, ana], count: 2}")
        flow = await Simulator(ledger, tmp_path).flow(gated, to=places.ana)
        copies = [await fake.wait_for_post(dm, "Ship v1.4?") for dm in (places.ana, places.me)]
        await until(lambda: has_nothing_to_send(ledger))
        await settle(ledger, flow, "approved by ana")
        await until(lambda: all("approved by ana, 1 of 2" in copy.text for copy in copies))
        await until(lambda: has_nothing_to_send(ledger))
    assert [list(copy.buttons) for copy in copies] == [["Approve", "Reject"]] * 2
