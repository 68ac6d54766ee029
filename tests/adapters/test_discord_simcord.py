"""A second opinion: the Discord client against simcord, which other people wrote from the same documentation."""

import io

import discord
import simcord

from adapters.calls import CallGuard
from adapters.connection import Connection
from adapters.contract import Card, Failure, Reply, Suggestion, Upload
from adapters.discord.client import ListeningClient
from adapters.discord.errors import classify
from ledger.addresses import Address
from tests.adapters.harness import BOARD, NOTICE, RecordingHost, failure_of


def new_client(host):
    guard = CallGuard(classify, "")
    return ListeningClient(
        "https://discord.example/api/v10", "default", Connection("discord", host, guard), guard, False
    )


class World:
    def __init__(self, env, host):
        self.env = env
        self.host = host
        self.guild = env.create_guild()
        self.channel = self.guild.create_text_channel("builds")
        self.user = env.create_user("ana")
        self.member = self.guild.add_member(self.user)
        self.address = Address("discord", f"channel:{self.channel.id}")

    @property
    def rest(self):
        return self.env.bot.rest


def simulated(test):
    """Not a fixture, because simcord must be entered and left in the test's own task."""

    async def run():
        host = RecordingHost()
        async with simcord.run(new_client(host)) as env:
            await test(World(env, host))

    return run


@simulated
async def test_a_slash_command_gets_a_private_board_that_refreshes_in_place(world):
    result = await world.member.slash(world.channel, "tasks", action="show", args="k3x9ab")
    assert (world.host.heard[0].place, world.host.heard[0].command) == (world.address, "show k3x9ab")
    assert (result.ephemeral, result.response.embeds[0].title) == (True, "Tasks")
    world.host.reply = Reply(NOTICE, replaces_pressed=True)
    await world.member.click(result.response, label="Refresh")
    assert result.response.embeds[0].title == NOTICE.title


@simulated
async def test_status_works_in_a_dm(world):
    result = await world.user.slash("status")
    assert (world.host.heard[0].place.to, world.host.heard[0].command) == (f"user:{world.user.id}", "status")
    assert not result.ephemeral


@simulated
async def test_no_answer_leaves_no_message(world):
    world.host.reply = None
    result = await world.member.slash(world.channel, "tasks")
    assert (result.acknowledged, result.response) == (True, None)


@simulated
async def test_options_are_completed(world):
    world.host.suggestions = [Suggestion("k3x9ab make test", "k3x9ab")]
    choices = await world.member.autocomplete(world.channel, "tasks", "args", "k3", action="cancel")
    assert world.host.heard[0].command == "cancel k3"
    assert choices == [{"name": "k3x9ab make test", "value": "k3x9ab"}]


@simulated
async def test_a_button_works_after_a_restart(world):
    await world.rest.post(world.address, BOARD, "key")
    await world.env.restart_bot(new_client(world.host))
    result = await world.member.click(world.channel.last_message, label="Cancel task02")
    assert (world.host.heard[0].command, result.ephemeral) == ("cancel task02", True)


@simulated
async def test_a_message_is_sent_found_and_edited_and_a_file_follows(world):
    message_id = await world.rest.post(world.address, NOTICE, "first")
    upload_id = await world.rest.upload(world.address, Upload("log.txt", io.BytesIO(b"41 passed"), "the log"), "second")
    assert [await world.rest.find(world.address, key, 0) for key in ("first", "second", "third")] == [
        message_id,
        upload_id,
        None,
    ]
    await world.rest.edit(world.address, message_id, Card(text="over"))
    edited, upload = world.channel.history()
    assert (edited.embeds[0].description, edited.components) == ("over", [])
    assert await upload.attachments[0].read() == b"41 passed"


@simulated
async def test_history_without_the_permission_cannot_read_back(world):
    denied = {world.guild.default_role: discord.PermissionOverwrite(read_message_history=False)}
    address = Address("discord", f"channel:{world.guild.create_text_channel('blind', overwrites=denied).id}")
    await world.rest.post(address, NOTICE, "key")
    assert (await failure_of(world.rest.find(address, "key", 0))).failure is Failure.PERMANENT
