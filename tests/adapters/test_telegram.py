import pytest

from adapters.contract import Card, ChatMoved, ConnectError, Failure, Reply
from tests.adapters.harness import AdapterHarness, failure_of, running
from tests.fakes.server import json_response
from tests.fakes.telegram import BOT_NAME
from tests.fakes.waiting import until


@pytest.fixture
async def harness():
    async with running("telegram") as harness:
        yield harness


async def test_what_counts_as_a_command(harness):
    commands = {
        "/tasks": "",
        "  /Tasks   show  k3x9ab ": "show  k3x9ab",
        f"/tasks@{BOT_NAME.upper()} status": "status",
        "/tasks ask two\nlines": "ask two\nlines",
        "/status": "status",
        "/start ref123": "help",
        f"/help@{BOT_NAME}": "help",
        "/taskss": None,
        "see /tasks": None,
    }
    for text in [*commands, "/tasks@OtherBot"]:
        await harness.fake.say(harness.chat, harness.user, text)
    assert [inbound.command for inbound in await harness.heard_so_far()] == list(commands.values())


@pytest.mark.parametrize("as_channel", [False, True])
async def test_an_anonymous_command_comes_from_the_chat_itself(harness, as_channel):
    assert (
        await harness.fake.command_anonymously(harness.thread, "status", as_channel=as_channel)
    ).address == harness.thread
    (heard,) = harness.host.heard
    assert (heard.command, heard.is_anonymous, str(heard.sender)) == ("status", True, harness.chat)


async def test_bots_anonymous_talk_edits_and_channel_posts_are_ignored(harness):
    event, channel = harness.fake.message_event, {"id": -1, "type": "channel"}
    origin = {"type": "channel", "date": 1, "chat": channel, "message_id": 1}
    for text, fields in (
        ("/tasks", {"from": {"id": 9, "is_bot": True, "first_name": "Bot"}}),
        (f"@{BOT_NAME} hello", {"sender_chat": {"id": -1, "type": "group"}}),
        ("/tasks", {"sender_chat": channel, "is_automatic_forward": True, "forward_origin": origin}),
    ):
        await harness.deliver(harness.chat, lambda exchange, text=text, fields=fields: event(exchange, text, **fields))
    for kind in ("edited_message", "channel_post"):
        await harness.deliver(harness.chat, lambda exchange, kind=kind: {kind: event(exchange, "/tasks")["message"]})
    assert await harness.heard_so_far() == []


async def test_a_forwarded_command_is_an_ordinary_message(harness):
    origin = {"type": "hidden_user", "date": 1, "sender_user_name": "Someone"}
    await harness.deliver(
        harness.user, lambda each: harness.fake.message_event(each, "/tasks cancel a", forward_origin=origin)
    )
    assert [inbound.command for inbound in await harness.heard_so_far()] == [None]


async def test_a_chain_of_replies_and_the_general_topic_are_the_group_itself(harness):
    for fields in ({"message_thread_id": 7}, {"message_thread_id": 1, "is_topic_message": True}):
        await harness.deliver(
            harness.chat, lambda each, fields=fields: harness.fake.message_event(each, "/tasks", **fields)
        )
    assert [str(inbound.place) for inbound in await harness.heard_so_far()] == [harness.chat] * 2


async def test_a_command_cut_off_by_a_stop_is_heard_again(harness):
    await harness.fake.command(harness.chat, harness.user, "slow", wait=False)
    await harness.fake.command(harness.user, harness.user)
    await harness.stop()
    async with AdapterHarness(harness.fake) as restarted:
        await until(lambda: restarted.host.heard)
        assert restarted.host.heard[0] == harness.host.heard[0]


async def test_others_are_heard_for_as_long_as_a_command_is_slow_and_it_stays_unconfirmed(harness):
    await harness.fake.command(harness.chat, harness.user, "slow", wait=False)
    for number in range(4):
        assert await harness.fake.command(f"telegram:{200 + number}", harness.user)
    assert harness.fake.unconfirmed["default"][0][1]["message"]["text"] == "/tasks slow"
    assert [inbound.command for inbound in harness.host.heard] == ["slow", "", "", "", ""]


async def test_privacy_mode_hides_a_mention_in_a_group_and_the_check_says_so(harness):
    assert not [check_result for check_result in await harness.adapter.check() if check_result.fix]
    harness.fake.privacy_mode = True
    for text in (f"@{BOT_NAME} hello", "/status"):
        await harness.fake.say(harness.chat, harness.user, text)
    assert [inbound.command for inbound in await harness.heard_so_far()] == ["status"]
    (problem,) = [check_result for check_result in await harness.adapter.check() if check_result.fix]
    assert problem.about_agents_in_groups
    assert "/setprivacy" in problem.fix


async def test_a_stuck_command_does_not_hide_those_a_whole_batch_later(harness, monkeypatch):
    monkeypatch.setattr("adapters.telegram.polling._BLOCKING_SECONDS", 0)
    await harness.fake.command(harness.chat, harness.user, "slow", wait=False)
    for _ in range(120):
        await harness.fake.say(harness.chat, harness.user, "chatter")
    assert len(await harness.heard_so_far()) == 121


async def test_a_short_answer_to_a_press_is_a_toast_unless_it_comes_too_late(harness):
    post = await harness.send(harness.chat)
    harness.host.reply = Reply(Card(text="Cancelled <it>"))
    toast = await harness.fake.press(post, "Details", harness.user)
    harness.fake.presses_expire = True
    message = await harness.fake.press(post, "Details", harness.user)
    assert (toast.text, toast.private) == ("Cancelled <it>", True)
    assert (message.text, message.private) == ("Cancelled <it>", False)


async def test_a_group_that_became_a_supergroup_is_reported_both_ways(harness):
    harness.fake.migrate(-5, -1005)
    assert await until(lambda: harness.host.moves) == [("telegram:-5", "telegram:-1005")]
    error = await failure_of(harness.send("telegram:-5"))
    assert isinstance(error, ChatMoved)
    assert error.new_to == "-1005"


async def test_a_webhook_is_found_by_the_check_is_trouble_mid_run_and_is_removed_at_the_start(harness):
    harness.fake.webhook_url = "https://example.com/hook"
    assert "webhook" in (await harness.adapter.check())[-1].finding
    await harness.fake.say(harness.user, harness.user, "hello")
    await until(lambda: "webhook" in harness.host.states[-1])
    await harness.stop()
    await harness.start()
    assert harness.host.states == ["ready"]


async def test_polling_notices_a_revoked_token(harness):
    harness.fake.revoke()
    with pytest.raises(ConnectError, match="BotFather"):
        await harness.run


async def test_the_menu_is_set_and_a_server_without_menus_still_works(harness, caplog):
    assert await until(lambda: harness.fake.menu) == ["tasks", "status", "help"]
    await harness.stop()
    harness.fake.unknown_methods = {"setMyCommands", "deleteWebhook"}
    await harness.start()
    await until(lambda: "could not set the command menu" in caplog.text)
    assert await harness.fake.command(harness.user, harness.user)


async def test_nothing_can_be_read_back(harness):
    assert (
        await failure_of(harness.adapter.find(harness.address(harness.user), "key", 0))
    ).failure is Failure.PERMANENT


async def test_errors_are_sorted(harness):
    for status, description, failure in (
        (400, "Bad Request: chat not found", Failure.PERMANENT),
        (400, "Bad Request: TOPIC_CLOSED", Failure.PERMANENT),
        (403, "Forbidden: user is deactivated", Failure.PERMANENT),
        (413, "Request Entity Too Large", Failure.PERMANENT),
        (429, "Too Many Requests", Failure.TRANSIENT),
        (502, "Bad Gateway", Failure.UNKNOWN),
        (200, "a success without a message", Failure.UNKNOWN),
    ):
        response = json_response({"ok": False, "description": description}, status)
        harness.fake.fail_next(lambda response=response: response)
        assert (await failure_of(harness.send(harness.chat))).failure is failure, description


async def test_one_bell_mentions_everybody(harness):
    post = await harness.send(harness.chat, Card(title="🔔 Reminder", mentions=("111", "222", "333")))
    assert (post.pings, post.text.replace("\u200b", "")) == (["111", "222", "333"], "🔔 Reminder")
