"""The clock is a day ahead for a while, and then right again."""

import pytest

from ledger.delivery import clock_jumps, outbox
from ledger.maintenance import sweep
from ledger.tasks import transitions
from ledger.tasks.records import NotifyPolicy
from ledger.tasks.transitions import Progress
from ledger.timing import DAY, MINUTE
from tests.fakes.waiting import until
from tests.support.delivery import delivered, running_delivery

ME = "telegram:111"


async def test_a_wait_keeps_its_length_and_nothing_is_given_up(ledger):
    await ledger.check_in()
    await ledger.ended(to=ME)
    message = await ledger.claim(ME)
    await ledger.ended(to=ME)
    ledger.skip(DAY + MINUTE)
    await ledger.write(outbox.record_not_sent, message, "flood wait", MINUTE, doubt_remains=False)
    await ledger.check_in()
    await ledger.write(sweep.settle_deliveries)
    assert not await ledger.read(clock_jumps.is_needed)
    ledger.skip(-DAY - MINUTE)
    assert await ledger.read(clock_jumps.is_needed)
    await ledger.write(clock_jumps.rewind)
    assert await ledger.read(outbox.results_due) == {ME: ledger.clock() + MINUTE}
    assert not await ledger.read(clock_jumps.is_needed)
    assert await ledger.notices("state = 'queued'") == []


@pytest.mark.parametrize("fault", ["429", "drop_after_accept"])
async def test_a_send_that_failed_meanwhile_resumes_with_its_chat(sqlite_ledger, fake, places, fault):
    ledger = sqlite_ledger
    fake.nonce_seconds = 0
    async with running_delivery(ledger, fake, send_timeout=1500):
        ledger.skip(DAY)
        fake.fail_next(fault)
        first = await ledger.ended(to=places.chat)

        async def has_failed():
            return {"send_failed", "send_unknown"} & set(await ledger.events(first))

        await until(has_failed)
        ledger.skip(-DAY)
        await delivered(ledger, first, await ledger.ended(to=places.chat))
    labels = ["may be a repeat" in post.text for post in fake.posts if first.task_id in post.text]
    assert labels == ([False, True] if (fake.name, fault) == ("telegram", "drop_after_accept") else [False])


async def test_a_live_card_that_was_shown_meanwhile_is_corrected_and_goes_on(sqlite_ledger, fakes):
    ledger, fake = sqlite_ledger, fakes["discord"]
    async with running_delivery(ledger, fake, card_every=10):
        task = await ledger.started("train", "discord:channel:200", notify_policy=NotifyPolicy.STATE_CHANGES)
        card = await fake.wait_for_post("discord:channel:200")
        ledger.skip(DAY)
        await ledger.change(transitions.advance, task, Progress("one"))
        await until(lambda: "running for 1d" in card.text)
        await until(lambda: ledger.read(lambda tx: tx.value("SELECT card_due_at IS NULL FROM task_delivery_state")))
        ledger.skip(-DAY)
        await until(lambda: "running for 1d" not in card.text)
        await ledger.finish(task)
        await until(lambda: "succeeded" in card.text)
