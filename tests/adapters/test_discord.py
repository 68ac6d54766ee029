import asyncio
import io

import pytest

from adapters.contract import Card, ConnectError, Failure, Suggestion, Upload
from adapters.discord.gateway import IdentifyBudget
from tests.adapters.harness import NOTICE, AdapterHarness, failure_of, running
from tests.fakes import discord_objects
from tests.fakes.discord import FakeDiscord
from tests.fakes.discord_objects import BOT_ROLE_ID, OTHER_ROLE_ID
from tests.fakes.server import json_response
from tests.fakes.waiting import until

COMMAND, PRESS, AUTOCOMPLETE = 2, 3, 4


@pytest.fixture
async def harness():
    async with running("discord") as harness:
        yield harness


async def interact(harness, place, kind, data, **fields):
    def event(exchange):
        name, body = harness.fake.interaction_event(exchange, kind, data)
        return name, body | fields

    return await harness.deliver(place, event)


async def test_a_thread_carries_its_parent(harness):
    harness.fake.add_thread(201, 200)
    await harness.fake.press(await harness.fake.command(harness.thread, harness.user), "Refresh", harness.user)
    await harness.fake.say(harness.thread, harness.user, "hello")
    await until(lambda: len(harness.host.heard) == 3)
    await harness.fake.command(harness.chat, harness.user)
    assert [str(inbound.parent) for inbound in harness.host.heard] == [harness.chat] * 3 + ["None"]


async def test_only_the_dm_with_the_bot_is_the_users_place(harness):
    assert not (await harness.fake.command(harness.user, harness.user)).private
    between_people = discord_objects.dm_channel("300", 66)
    exchange = await interact(harness, harness.user, COMMAND, {"name": "status"}, context=2, channel=between_people)
    assert (await until(lambda: exchange.answer)).private
    assert (str(harness.host.heard[-1].place), harness.host.heard[-1].command) == ("discord:channel:300", "status")


async def test_bots_system_messages_and_other_programs_interactions_are_ignored(harness):
    for fields in ({"author": discord_objects.user(9, bot=True)}, {"type": 6}):
        await harness.deliver(
            harness.user, lambda each, fields=fields: harness.fake.message_event(each, "hi", **fields)
        )
    await interact(harness, harness.chat, COMMAND, {"name": "weather"})
    await interact(harness, harness.chat, PRESS, {"component_type": 2, "custom_id": "weather:1"})
    assert await harness.heard_so_far() == []


async def test_a_choice_keeps_the_earlier_words_and_the_limits(harness):
    harness.host.suggestions = [Suggestion("too long", "v" * 100), *[Suggestion("l" * 200, "done_only")] * 30]
    options = [{"name": "action", "value": "notify"}, {"name": "args", "value": "k3x9ab ", "focused": True}]
    await interact(harness, harness.chat, AUTOCOMPLETE, {"name": "tasks", "options": options})
    choices = await until(lambda: harness.fake.choices)
    assert harness.host.heard[0].command == "notify k3x9ab "
    assert [choice["value"] for choice in choices] == ["k3x9ab done_only"] * 25


async def test_the_applications_other_commands_are_kept(harness):
    harness.fake.commands["work"] = [{"name": "weather", "type": 1}, {"name": "tasks", "type": 1}]
    async with AdapterHarness(harness.fake, "work"):
        assert [command["name"] for command in harness.fake.commands["work"]] == ["weather", "tasks", "status"]


async def test_the_translations_of_the_applications_other_commands_are_kept(harness):
    option = {"type": 3, "name": "city", "description_localizations": {"de": "Stadt"}}
    weather = {"name": "weather", "type": 1, "name_localizations": {"de": "wetter"}, "options": [option]}
    harness.fake.commands["work"] = [weather]
    async with AdapterHarness(harness.fake, "work"):
        await until(lambda: len(harness.fake.commands["work"]) == 3)
    assert harness.fake.commands["work"][0] == weather


@pytest.mark.parametrize(
    ("role", "content", "heard_as"),
    [
        (BOT_ROLE_ID, f"<@&{BOT_ROLE_ID}>, hello", (True, "hello", False)),
        (BOT_ROLE_ID, "", (True, "", True)),  # Without the Message Content intent.
        (OTHER_ROLE_ID, f"<@&{OTHER_ROLE_ID}> hello", (False, f"<@&{OTHER_ROLE_ID}> hello", False)),
    ],
)
async def test_a_mention_of_the_bots_own_role_is_to_the_bot(harness, role, content, heard_as):
    await harness.deliver(harness.chat, lambda each: harness.fake.message_event(each, content, mention_roles=[role]))
    (heard,) = await until(lambda: harness.host.heard)
    assert (heard.is_to_bot, heard.text, heard.is_text_withheld) == heard_as


async def test_a_repeated_key_posts_once_even_if_the_first_copy_was_deleted(harness):
    post = await harness.send(harness.chat, key="key")
    assert await harness.adapter.send(harness.address(harness.chat), NOTICE, "key") == post.id
    harness.fake.delete(post)
    await harness.send(harness.chat, key="key")
    assert harness.fake.posts == [post]


async def test_an_upload_is_found(harness):
    address = harness.address(harness.user)
    message_id = await harness.adapter.upload(address, Upload("log.txt", io.BytesIO(b"log"), ""), "key")
    assert await harness.adapter.find(address, "key", 0) == message_id


async def test_a_mention_comes_with_push_text(harness):
    post = await harness.send(
        harness.chat, Card(title="❌ deploy", ref="k3x9ab", footer="may be a repeat", mentions=("55",))
    )
    assert post.payload["content"] == "<@55> ❌ deploy · k3x9ab · may be a repeat"


async def test_a_dropped_gateway_is_resumed_with_what_it_missed(harness):
    await harness.fake.gateway.close("default", 4000)
    await harness.fake.command(harness.chat, harness.user, "status", wait=False)
    assert (await until(lambda: harness.host.heard))[0].command == "status"
    assert harness.fake.gateway.identifies == 1


async def test_a_session_that_discord_forgot_is_replaced(harness):
    harness.fake.gateway.sessions.clear()
    await harness.fake.gateway.close("default", 4000)
    assert await harness.fake.command(harness.chat, harness.user)
    assert harness.fake.gateway.identifies == 2


@pytest.mark.parametrize(("code", "words"), [(4004, "Reset Token"), (4014, "code 4014")])
async def test_a_fatal_close_needs_a_fix(harness, code, words):
    await harness.fake.gateway.close("default", code)
    with pytest.raises(ConnectError, match=words) as caught:
        await harness.run
    assert caught.value.needs_fix


async def test_sending_works_while_the_gateway_has_never_answered(harness):
    async with AdapterHarness(harness.fake, "work", gateway_url=f"{harness.fake.gateway.url}/nowhere") as work:
        assert work.host.states != ["ready"]
        assert (await work.send(work.chat)).account == "work"


async def test_without_a_gateway_url_the_api_is_asked(harness):
    async with AdapterHarness(harness.fake, "work", gateway_url=None) as work:
        assert work.host.states == ["ready"]


def test_endless_reconnecting_stays_within_the_identify_budget(monkeypatch):
    now, identifies, budget = 0, 0, IdentifyBudget()
    with monkeypatch.context() as patch:
        patch.setattr("time.monotonic", lambda: now)
        while now < 24 * 3600:
            budget.spend()
            identifies += 1
            now += 1 + budget.seconds_until_next()
    assert 800 < identifies < 900


async def test_the_check_finds_an_interactions_endpoint(harness):
    harness.fake.interactions_endpoint = "https://example.com/interactions"
    (problem,) = [check_result for check_result in await harness.adapter.check() if check_result.fix]
    assert "Interactions Endpoint URL" in problem.finding


async def test_errors_are_sorted(harness):
    temporary = (20022, 20029, 30034, 30046, 40003, 40004, 40006, 40062, 110001, 160006)
    answers = {
        Failure.TRANSIENT: [(429, 20028), (503, 130000), (403, 40333), *((400, code) for code in temporary)],
        Failure.PERMANENT: [(404, 10003), (403, 50013), (403, 160005), (400, 50008), (413, 40005), (400, 200000)],
        Failure.UNKNOWN: [(500, 0), (502, 0), (503, 0), (504, 0), (524, 0)],
    }
    for failure, errors in answers.items():
        for status, code in errors:
            response = json_response({"code": code, "message": "No"}, status)
            harness.fake.fail_next(lambda response=response: response)
            assert (await failure_of(harness.send(harness.chat))).failure is failure, (status, code)
    assert harness.fake.posts == []


async def test_a_failure_to_open_a_dm_is_never_unknown(harness):
    harness.fake.can_open_dms = False
    assert (await failure_of(harness.send(harness.user))).failure is Failure.TRANSIENT


async def test_a_run_that_ends_while_it_registers_its_commands_leaves_no_complaint(caplog, monkeypatch):
    async def answered_at_the_worst_moment(client):
        while client.loop:  # The SDK lets go of it once its connections are closed.
            await asyncio.sleep(0)
        return []

    monkeypatch.setattr("adapters.discord.commands._others", answered_at_the_worst_moment)
    monkeypatch.setattr("adapters.discord.client.PREPARE_SECONDS", 0)
    async with FakeDiscord() as fake:
        harness = AdapterHarness(fake, message_content=True)
        with pytest.raises(ConnectError, match="4014"):
            await harness.adapter.run(harness.host)
    assert "slash commands" not in caplog.text
