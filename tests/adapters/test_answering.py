"""What every adapter promises about commands, presses and their answers."""

import asyncio
import time

import pytest

from adapters.contract import Button, Card, Reply
from tests.adapters.harness import BOARD, NOTICE, AdapterHarness
from tests.fakes.waiting import until


async def test_a_command_is_heard_and_answered_where_it_was_given(harness):
    for place in (harness.user, harness.chat, harness.thread):
        answer = await harness.fake.command(place, harness.user, "run job a=<b>&amp; c")
        heard = harness.host.heard[-1]
        assert (str(heard.place), str(heard.sender)) == (place, harness.user)
        assert (heard.command, heard.pressed) == ("run job a=<b>&amp; c", False)
        assert (answer.address, answer.is_reply) == (place, True)
        assert "task05" in answer.text
    assert len({inbound.id for inbound in harness.host.heard}) == len(harness.fake.posts) == 3


async def test_an_answer_in_a_shared_chat_is_private_where_the_platform_can(harness):
    answer = await harness.fake.command(harness.chat, harness.user)
    assert harness.host.heard[0].command == ""
    assert answer.private == (harness.fake.name != "telegram")


async def test_no_answer_shows_nothing(harness):
    post = await harness.send(harness.chat)
    harness.host.reply = None
    assert await harness.fake.command(harness.chat, harness.user) is None
    assert await harness.fake.press(post, "Details", harness.user) is None
    assert len(harness.host.heard) == 2
    assert harness.fake.posts == [post]


async def test_an_ordinary_message_is_no_command(harness):
    await harness.fake.say(harness.user, harness.user, "good morning")
    (heard,) = await until(lambda: harness.host.heard)
    assert (str(heard.place), heard.command) == (harness.user, None)


async def test_an_old_command_tells_its_age(harness):
    await harness.fake.command(harness.chat, harness.user, age=3600)
    assert harness.host.heard[0].sent_at < (time.time() - 3599) * 1000
    assert harness.host.heard[0].sent_at > (time.time() - 7200) * 1000


async def test_a_redelivery_has_the_same_id(harness):
    await harness.fake.command(harness.thread, harness.user)
    await harness.fake.redeliver()
    await until(lambda: len(harness.host.heard) == 2)
    assert harness.host.heard[0].id == harness.host.heard[1].id


async def test_a_button_works_after_a_restart(harness):
    post = await harness.send(harness.thread, BOARD)
    await harness.stop()
    async with AdapterHarness(harness.fake) as restarted:
        answer = await harness.fake.press(post, "Cancel task03", harness.user)
    (heard,) = restarted.host.heard
    assert (str(heard.place), heard.command, heard.pressed) == (harness.thread, "cancel task03", True)
    assert answer is not post
    assert (answer.address, answer.private) == (harness.thread, harness.fake.name != "telegram")


async def test_a_press_on_an_answer_keeps_its_thread_and_can_replace_it(harness):
    answer = await harness.fake.press(await harness.send(harness.thread), "Details", harness.user)
    harness.host.reply = Reply(NOTICE, replaces_pressed=True)
    assert await harness.fake.press(answer, "Refresh", harness.user) is answer
    assert (str(harness.host.heard[-1].place), harness.host.heard[-1].command) == (harness.thread, "")
    assert (answer.edits, answer.buttons) == (1, {"Details": "show k3x9ab"})


async def test_an_answer_waits_out_a_rate_limit(harness):
    harness.fake.fail_next("429")
    assert await harness.fake.command(harness.user, harness.user) is harness.fake.posts[0]


async def test_each_attempt_at_an_answer_in_the_chat_is_paced_and_the_host_sees_its_rate_limit(harness):
    harness.fake.fail_next("429")
    if harness.fake.name == "discord":  # Only a message is answered in the chat. An interaction has limits of its own.
        harness.host.handle = lambda inbound: asyncio.sleep(0, Reply(BOARD))
        await harness.fake.say(harness.user, harness.user, "hello")
    else:
        await harness.fake.command(harness.user, harness.user)
    await until(lambda: len(harness.host.paced_attempts) == 2)
    assert harness.host.paced_attempts == [(harness.user, 1), (harness.user, None)]


@pytest.mark.parametrize("harness", ["telegram", "slack"], indirect=True)
@pytest.mark.parametrize("replaces", [True, False])
async def test_the_answer_to_a_press_is_paced(harness, replaces):
    harness.host.reply = Reply(BOARD, replaces_pressed=replaces)
    await harness.fake.press(await harness.send(harness.thread), "Details", harness.user)
    assert await until(lambda: harness.host.paced_attempts) == [(harness.thread, None)]


async def test_an_answer_with_a_doubtful_outcome_is_not_repeated(harness, caplog):
    harness.fake.fail_next("500_after_accept")
    await harness.fake.command(harness.user, harness.user)
    await until(lambda: "could not answer a command" in caplog.text)
    assert len(harness.fake.posts) == 1


async def test_a_slow_command_holds_up_no_other(harness):
    slow = asyncio.create_task(harness.fake.command(harness.chat, harness.user, "slow"))
    await until(lambda: harness.host.heard)
    assert (await harness.fake.command(harness.user, harness.user)).address == harness.user
    harness.host.release.set()
    assert (await slow).address == harness.chat
    assert [inbound.command for inbound in harness.host.heard] == ["slow", ""]


@pytest.mark.parametrize("harness", ["slack", "discord"], indirect=True)
@pytest.mark.usefixtures("prompt_acknowledgements")
class TestDeadline:
    async def test_a_slow_command_is_acknowledged_first(self, harness):
        exchange = await harness.deliver(harness.chat, lambda exchange: harness.fake.command_event(exchange, "slow", 0))
        await until(lambda: exchange.acknowledged)
        harness.host.release.set()
        assert (await until(lambda: exchange.answer)).private

    @pytest.mark.parametrize("replaces", [True, False])
    async def test_a_slow_press_is_acknowledged_first(self, harness, replaces):
        post = await harness.send(harness.chat, Card(text="?", buttons=(Button("Go", "slow"),)))
        harness.host.reply = Reply(NOTICE, replaces_pressed=replaces)

        def press(exchange):
            exchange.pressed = post
            return harness.fake.press_event(exchange, post.handles["Go"])

        exchange = await harness.deliver(harness.chat, press)
        await until(lambda: exchange.acknowledged)
        harness.host.release.set()
        answer = await until(lambda: exchange.answer)
        assert (answer is post, answer.private) == (replaces, not replaces)
