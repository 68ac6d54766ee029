import io

import pytest
from slack_sdk.models.blocks import Block

from adapters.contract import Card, Failure, Reply, Upload
from adapters.network import proxy_for
from adapters.slack.adapter import SCOPES
from tests.adapters.harness import BOARD, NOTICE, AdapterHarness, failure_of, running
from tests.fakes.server import json_response
from tests.fakes.slack import BOT_USER, manifest_scopes
from tests.fakes.waiting import until

BOT = f"<@{BOT_USER}>"


@pytest.fixture
async def harness():
    async with running("slack") as harness:
        yield harness


async def say_raw(harness, place, **fields):
    def event(exchange):
        kind, body = harness.fake.message_event(exchange, "")
        return kind, body | {"event": body["event"] | fields}

    return await harness.deliver(place, event)


async def test_what_counts_as_a_command(harness):
    messages = [
        (harness.chat, f"{BOT} tasks", ""),
        (harness.thread, f"{BOT}:  /Tasks show k3x9ab", "show k3x9ab"),
        (harness.chat, f"{BOT} any tasks?", None),
        (harness.chat, f"{BOT} taskss", None),
        (harness.chat, "tasks", None),
        (harness.user, "TASKS status", "status"),
        (harness.user, f"{BOT} tasks", ""),
        (f"{harness.user}:thread:171.001", "tasks help", "help"),
        (harness.user, "hello", None),
    ]
    for place, text, _ in messages:
        await harness.fake.say(place, harness.user, text)
    heard = [(str(inbound.place), inbound.command) for inbound in await harness.heard_so_far()]
    assert heard == [(place, command) for place, _, command in messages]


async def test_links_that_slack_made_are_unwrapped(harness):
    await say_raw(
        harness, harness.user, text="tasks run a=<https://a.example/?b=1&amp;c=2> host=<http://b.example|b.example>"
    )
    assert (await harness.heard_so_far())[0].command == "run a=https://a.example/?b=1&c=2 host=b.example"


async def test_bots_edits_and_second_copies_are_acknowledged_and_ignored(harness):
    await say_raw(harness, harness.user, text="tasks", bot_id="B2")
    await say_raw(harness, harness.user, text="tasks", user=BOT_USER)
    await say_raw(harness, harness.user, text="tasks", subtype="message_changed")
    await say_raw(harness, harness.user, text=f"{BOT} tasks", type="app_mention")
    await say_raw(harness, harness.chat, text=f"{BOT} tasks", type="message")
    await say_raw(harness, harness.chat, text=f"{BOT} tasks", type="app_mention", edited={"ts": "1.1"})
    await say_raw(harness, harness.chat, type="reaction_added")
    assert await harness.heard_so_far() == []
    await until(lambda: not harness.fake.unacknowledged)


async def test_a_slash_command_in_any_dm_is_the_senders_and_is_answered_privately(harness):
    def in_another_dm(exchange):
        kind, body = harness.fake.command_event(exchange, "", 0)
        return kind, body | {"channel_id": "DTWOPEOPLE"}

    exchange = await harness.deliver(harness.user, in_another_dm)
    assert (await until(lambda: exchange.answer)).private
    assert str(harness.host.heard[0].place) == harness.user


async def test_commands_and_presses_are_answered_where_the_bot_cannot_post(harness):
    post = await harness.send(harness.thread)
    harness.fake.refuse(harness.chat)
    assert (await harness.fake.command(harness.chat, harness.user)).private
    assert (await harness.fake.press(post, "Details", harness.user)).address == harness.thread


async def test_the_command_can_have_another_name(harness):
    async with AdapterHarness(harness.fake, "work", command="/jobs") as work:

        def renamed(exchange):
            kind, body = harness.fake.command_event(exchange, "status", 0)
            return kind, body | {"command": "/jobs"}

        await work.deliver(work.chat, renamed)
        await harness.fake.say(work.user, work.user, "jobs help", account="work")
        await until(lambda: len(work.host.heard) == 2)
        hint = await work.send(work.chat, Card(text="/tasks checks lists them."))
        assert hint.text == "/tasks checks lists them.\nHere, type /jobs in place of /tasks"
        assert (await work.send(work.chat, Card(text="GET /v1/tasks"))).text == "GET /v1/tasks"
    assert [inbound.command for inbound in work.host.heard] == ["status", "help"]


async def test_a_mention_cut_off_by_a_stop_is_heard_again(harness):
    await harness.fake.command(harness.thread, harness.user, "slow", wait=False)
    await until(lambda: harness.host.heard)
    await harness.stop()
    async with AdapterHarness(harness.fake) as restarted:
        assert await until(lambda: restarted.host.heard) == harness.host.heard


async def test_a_routine_refresh_of_the_socket_is_no_trouble(harness):
    (old,) = harness.fake.sockets["default"]
    await old.send_json({"type": "disconnect", "reason": "refresh_requested"})
    await until(lambda: harness.fake.sockets["default"] not in ([], [old]))
    harness.host.reply = Reply(Card(text="here"))
    assert (await harness.fake.command(harness.chat, harness.user)).text == "here"
    assert set(harness.host.states) == {"ready"}


async def test_the_push_text_has_title_ref_and_footer(harness):
    post = await harness.send(harness.user, NOTICE)
    assert post.payload["text"] == "✅ make test · k3x9ab · succeeded in 2m 5s · may be a repeat"


async def test_the_sdks_own_models_accept_the_blocks(harness):
    for card in (NOTICE, BOARD, Card(text="done", mentions=("U1",))):
        blocks = (await harness.send(harness.chat, card)).payload["blocks"]
        assert [Block.parse(block).to_dict() for block in blocks] == blocks


async def test_bolts_own_environment_variables_change_nothing(harness, monkeypatch):
    monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb-of-another-account")
    async with AdapterHarness(harness.fake, "work") as work:
        assert (await harness.fake.command(work.thread, work.user, account="work")).account == "work"


def test_the_manifest_asks_for_what_the_check_expects():
    assert manifest_scopes() == set(SCOPES)


async def test_a_missing_scope_is_named_and_stops_only_its_own_call(harness):
    harness.fake.scopes.remove("files:write")
    (problem,) = [check_result for check_result in await harness.adapter.check() if check_result.fix]
    error = await failure_of(
        harness.adapter.upload(harness.address(harness.chat), Upload("a.txt", io.BytesIO(b"a"), ""), "key")
    )
    assert "files:write" in problem.fix
    assert (error.failure, "files:write" in str(error)) == (Failure.PERMANENT, True)
    assert await harness.fake.command(harness.thread, harness.user)


async def test_swapped_tokens_need_a_fix(harness):
    settings = harness.fake.settings()
    swapped = AdapterHarness(harness.fake, bot_token=settings["app_token"], app_token=settings["bot_token"])
    assert [check_result.finding for check_result in await swapped.adapter.check()] == [
        "The bot token is refused",
        "The app token is refused",
    ]


async def test_an_ephemeral_answer_in_a_thread_has_only_arguments_that_slack_lists(harness):
    answer = await harness.fake.press(await harness.send(harness.thread), "Details", harness.user)
    assert (answer.payload.get("user"), harness.fake.violations) == ("U1", [])


async def test_errors_are_sorted(harness):
    codes = {
        Failure.TRANSIENT: "ratelimited rate_limited service_unavailable request_timeout team_added_to_org "
        "external_channel_migrating update_failed message_limit_exceeded",
        Failure.PERMANENT: "channel_not_found is_archived restricted_action messages_tab_disabled invalid_blocks",
        Failure.UNKNOWN: "fatal_error internal_error file_update_failed",
    }
    for failure, names in codes.items():
        for code in names.split():
            harness.fake.fail_next(lambda code=code: json_response({"ok": False, "error": code}))
            assert (await failure_of(harness.send(harness.chat))).failure is failure, code


def test_the_proxy_is_used_except_where_no_proxy_says(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.example:3128")
    monkeypatch.setenv("NO_PROXY", "inside.example")
    assert proxy_for("https://slack.example/api") == proxy_for("wss://slack.example") == "http://proxy.example:3128"
    assert proxy_for("https://inside.example/api") is None
