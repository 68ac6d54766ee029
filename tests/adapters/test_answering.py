"""What every adapter promises about commands, presses and their answers."""

import asyncio
import time

import pytest

from adapters.contract import Button, Card, Reply
from tests.adapters.harness import BOARD, NOTICE, Bench
from tests.fakes.waiting import until


async def test_a_command_is_heard_and_answered_where_it_was_given(bench):
    for place in (bench.user, bench.chat, bench.thread):
        answer = await bench.fake.command(place, bench.user, "run job a=<b>&amp; c")
        heard = bench.host.heard[-1]
        assert (str(heard.place), str(heard.sender)) == (place, bench.user)
        assert (heard.command, heard.pressed) == ("run job a=<b>&amp; c", False)
        assert (answer.address, answer.is_reply) == (place, True)
        assert "task05" in answer.text
    assert len({inbound.id for inbound in bench.host.heard}) == len(bench.fake.posts) == 3


async def test_an_answer_in_a_shared_chat_is_private_where_the_platform_can(bench):
    answer = await bench.fake.command(bench.chat, bench.user)
    assert bench.host.heard[0].command == ""
    assert answer.private == (bench.fake.name != "telegram")


async def test_no_answer_shows_nothing(bench):
    post = await bench.send(bench.chat)
    bench.host.reply = None
    assert await bench.fake.command(bench.chat, bench.user) is None
    assert await bench.fake.press(post, "Details", bench.user) is None
    assert len(bench.host.heard) == 2
    assert bench.fake.posts == [post]


async def test_an_ordinary_message_is_no_command(bench):
    await bench.fake.say(bench.user, bench.user, "good morning")
    (heard,) = await until(lambda: bench.host.heard)
    assert (str(heard.place), heard.command) == (bench.user, None)


async def test_an_old_command_tells_its_age(bench):
    await bench.fake.command(bench.chat, bench.user, age=3600)
    assert bench.host.heard[0].sent_at < (time.time() - 3599) * 1000
    assert bench.host.heard[0].sent_at > (time.time() - 7200) * 1000


async def test_a_redelivery_has_the_same_id(bench):
    await bench.fake.command(bench.thread, bench.user)
    await bench.fake.redeliver()
    await until(lambda: len(bench.host.heard) == 2)
    assert bench.host.heard[0].id == bench.host.heard[1].id


async def test_a_button_works_after_a_restart(bench):
    post = await bench.send(bench.thread, BOARD)
    await bench.stop()
    async with Bench(bench.fake) as restarted:
        answer = await bench.fake.press(post, "Cancel task03", bench.user)
    (heard,) = restarted.host.heard
    assert (str(heard.place), heard.command, heard.pressed) == (bench.thread, "cancel task03", True)
    assert answer is not post
    assert (answer.address, answer.private) == (bench.thread, bench.fake.name != "telegram")


async def test_a_press_on_an_answer_keeps_its_thread_and_can_replace_it(bench):
    answer = await bench.fake.press(await bench.send(bench.thread), "Details", bench.user)
    bench.host.reply = Reply(NOTICE, replaces_pressed=True)
    assert await bench.fake.press(answer, "Refresh", bench.user) is answer
    assert (str(bench.host.heard[-1].place), bench.host.heard[-1].command) == (bench.thread, "")
    assert (answer.edits, answer.buttons) == (1, {"Details": "show k3x9ab"})


async def test_an_answer_waits_out_a_rate_limit(bench):
    bench.fake.fail_next("429")
    assert await bench.fake.command(bench.user, bench.user) is bench.fake.posts[0]


async def test_each_attempt_at_an_answer_in_the_chat_is_paced_and_the_host_sees_its_rate_limit(bench):
    bench.fake.fail_next("429")
    if bench.fake.name == "discord":  # Only a message is answered in the chat. An interaction has limits of its own.
        bench.host.handle = lambda inbound: asyncio.sleep(0, Reply(BOARD))
        await bench.fake.say(bench.user, bench.user, "hello")
    else:
        await bench.fake.command(bench.user, bench.user)
    await until(lambda: len(bench.host.paced_attempts) == 2)
    assert bench.host.paced_attempts == [(bench.user, 1), (bench.user, None)]


@pytest.mark.parametrize("bench", ["telegram", "slack"], indirect=True)
@pytest.mark.parametrize("replaces", [True, False])
async def test_the_answer_to_a_press_is_paced(bench, replaces):
    bench.host.reply = Reply(BOARD, replaces_pressed=replaces)
    await bench.fake.press(await bench.send(bench.thread), "Details", bench.user)
    assert await until(lambda: bench.host.paced_attempts) == [(bench.thread, None)]


async def test_an_answer_with_a_doubtful_outcome_is_not_repeated(bench, caplog):
    bench.fake.fail_next("500_after_accept")
    await bench.fake.command(bench.user, bench.user)
    await until(lambda: "could not answer a command" in caplog.text)
    assert len(bench.fake.posts) == 1


async def test_a_slow_command_holds_up_no_other(bench):
    slow = asyncio.create_task(bench.fake.command(bench.chat, bench.user, "slow"))
    await until(lambda: bench.host.heard)
    assert (await bench.fake.command(bench.user, bench.user)).address == bench.user
    bench.host.release.set()
    assert (await slow).address == bench.chat
    assert [inbound.command for inbound in bench.host.heard] == ["slow", ""]


@pytest.mark.parametrize("bench", ["slack", "discord"], indirect=True)
@pytest.mark.usefixtures("prompt_acknowledgements")
class TestDeadline:
    async def test_a_slow_command_is_acknowledged_first(self, bench):
        exchange = await bench.deliver(bench.chat, lambda exchange: bench.fake.command_event(exchange, "slow", 0))
        await until(lambda: exchange.acknowledged)
        bench.host.release.set()
        assert (await until(lambda: exchange.answer)).private

    @pytest.mark.parametrize("replaces", [True, False])
    async def test_a_slow_press_is_acknowledged_first(self, bench, replaces):
        post = await bench.send(bench.chat, Card(text="?", buttons=(Button("Go", "slow"),)))
        bench.host.reply = Reply(NOTICE, replaces_pressed=replaces)

        def press(exchange):
            exchange.pressed = post
            return bench.fake.press_event(exchange, post.handles["Go"])

        exchange = await bench.deliver(bench.chat, press)
        await until(lambda: exchange.acknowledged)
        bench.host.release.set()
        answer = await until(lambda: exchange.answer)
        assert (answer is post, answer.private) == (replaces, not replaces)
