"""Once an approval is settled, no copy of its question keeps its buttons."""

import pytest

from ledger import approvals
from ledger.delivery import outbox, question_copies
from ledger.flows import actions
from ledger.timing import DAY, MINUTE
from tests.fakes.waiting import until
from tests.support.delivery import post_office
from tests.support.work import Workshop

GATED = "steps: [{id: gate, approval: 'Ship v1.4?'}, {id: ship, run: x}]"


@pytest.fixture
def desk(sqlite_desk):
    return sqlite_desk


async def settle(desk, flow, how):
    async def decide(tx):
        await actions.decide(tx, await approvals.find(tx, flow.flow_id), "ana", "approve")

    if how == "approved by ana":
        await desk.write(decide)
    elif how == "no longer needed":
        await desk.write(approvals.withdraw, {"flow_id": flow.flow_id})
    else:
        desk.skip(DAY + MINUTE)
        await desk.write(actions.wake, flow.flow_id)


async def has_nothing_to_send(desk):
    return not await desk.read(outbox.addresses_in_use)


@pytest.mark.parametrize("how", ["approved by ana", "no longer needed", "not answered in time"])
async def test_every_copy_shows_how_it_was_settled(desk, tmp_path, fake, places, how):
    async with post_office(desk, fake):
        await desk.speak(places.me)
        flow = await Workshop(desk, tmp_path).flow(GATED, to=places.ana)
        copies = [await fake.wait_for_post(dm, "Ship v1.4?") for dm in (places.ana, places.me)]
        assert [list(copy.buttons) for copy in copies] == [["Approve", "Reject"]] * 2
        await until(lambda: has_nothing_to_send(desk))
        await settle(desk, flow, how)
        await until(lambda: not any(copy.buttons for copy in copies))
    assert all("Ship v1.4?" in copy.text and how in copy.text for copy in copies)


async def test_the_edit_outlasts_a_restart_and_a_failure(desk, tmp_path, fakes):
    fake, chat = fakes["slack"], "slack:channel:C1"
    async with post_office(desk, fake):
        flow = await Workshop(desk, tmp_path).flow(GATED, to=chat)
        copy = await fake.wait_for_post(chat)
    await settle(desk, flow, "approved by ana")
    fake.fail_next("500")

    async def is_postponed():
        return (await desk.read(question_copies.due))[chat] > desk.clock()

    async with post_office(desk, fake):
        await until(is_postponed)
        desk.skip(MINUTE)
        await until(lambda: not copy.buttons)
        await until(lambda: has_nothing_to_send(desk))


async def test_a_copy_that_was_in_doubt_at_the_time_is_found_and_edited(desk, tmp_path, fakes):
    fake, chat = fakes["slack"], "slack:channel:C1"
    fake.fail_next("hang_after_accept")
    async with post_office(desk, fake, send_timeout=1500):
        flow = await Workshop(desk, tmp_path).flow(GATED, to=chat)
        copy = await fake.wait_for_post(chat)
        await settle(desk, flow, "approved by ana")
        await until(lambda: not copy.buttons)
    assert fake.posts == [copy]


@pytest.mark.parametrize("attempt", ["failed before", "refused after"])
async def test_a_copy_that_was_never_posted_is_not_sent_afterwards(desk, tmp_path, attempt):
    chat = "slack:channel:C1"
    flow = await Workshop(desk, tmp_path).flow(GATED, to=chat)
    message = await desk.claim(chat)
    if attempt == "failed before":
        await desk.write(outbox.record_not_sent, message, "busy", 0, doubt_remains=False)
    await settle(desk, flow, "approved by ana")
    if attempt == "refused after":
        await desk.write(outbox.give_up, message, "blocked", outbox.Setback.REFUSED, doubt_remains=False)
    assert (await desk.due(), await desk.notices("kind = 'approval'")) == ([], [])
