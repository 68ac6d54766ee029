"""The clock is a day ahead for a while, and then right again."""

import pytest

from ledger.delivery import clock_jumps, outbox
from ledger.maintenance import sweep
from ledger.tasks import transitions
from ledger.tasks.records import NotifyPolicy
from ledger.tasks.transitions import Progress
from ledger.timing import DAY, MINUTE
from tests.fakes.waiting import until
from tests.support.delivery import delivered, post_office

ME = "telegram:111"


async def test_a_wait_keeps_its_length_and_nothing_is_given_up(desk):
    await desk.check_in()
    await desk.ended(to=ME)
    message = await desk.claim(ME)
    await desk.ended(to=ME)
    desk.skip(DAY + MINUTE)
    await desk.write(outbox.record_not_sent, message, "flood wait", MINUTE, doubt_remains=False)
    await desk.check_in()
    await desk.write(sweep.settle_deliveries)
    assert not await desk.read(clock_jumps.is_needed)
    desk.skip(-DAY - MINUTE)
    assert await desk.read(clock_jumps.is_needed)
    await desk.write(clock_jumps.rewind)
    assert await desk.read(outbox.results_due) == {ME: desk.clock() + MINUTE}
    assert not await desk.read(clock_jumps.is_needed)
    assert await desk.notices("state = 'queued'") == []


@pytest.mark.parametrize("fault", ["429", "drop_after_accept"])
async def test_a_send_that_failed_meanwhile_resumes_with_its_chat(sqlite_desk, fake, places, fault):
    desk = sqlite_desk
    fake.nonce_seconds = 0
    async with post_office(desk, fake, send_timeout=1500):
        desk.skip(DAY)
        fake.fail_next(fault)
        first = await desk.ended(to=places.chat)

        async def has_failed():
            return {"send_failed", "send_unknown"} & set(await desk.events(first))

        await until(has_failed)
        desk.skip(-DAY)
        await delivered(desk, first, await desk.ended(to=places.chat))
    labels = ["may be a repeat" in post.text for post in fake.posts if first.task_id in post.text]
    assert labels == ([False, True] if (fake.name, fault) == ("telegram", "drop_after_accept") else [False])


async def test_a_live_card_that_was_shown_meanwhile_is_corrected_and_goes_on(sqlite_desk, fakes):
    desk, fake = sqlite_desk, fakes["discord"]
    async with post_office(desk, fake, card_every=10):
        task = await desk.started("train", "discord:channel:200", notify_policy=NotifyPolicy.STATE_CHANGES)
        card = await fake.wait_for_post("discord:channel:200")
        desk.skip(DAY)
        await desk.change(transitions.advance, task, Progress("one"))
        await until(lambda: "running for 1d" in card.text)
        await until(lambda: desk.read(lambda tx: tx.value("SELECT card_due_at IS NULL FROM task_delivery_state")))
        desk.skip(-DAY)
        await until(lambda: "running for 1d" not in card.text)
        await desk.finish(task)
        await until(lambda: "succeeded" in card.text)
