"""The installed `taskbell` with what only Telegram has: anonymous admins, privacy mode and flood waits."""

import asyncio
import re
import sys
import time

import pytest

from tests.fakes.waiting import until
from tests.support.home import PEOPLE, PLACES

AT = PLACES["telegram"]
AGENTS = {"main": {"command": [sys.executable]}}


@pytest.fixture
def fake(fakes):
    return fakes["telegram"]


async def test_an_anonymous_admin_may_see_an_open_chats_board_and_do_nothing_else(home, fake):
    home.configure(fake, **PEOPLE, open_chats=[AT.chat], jobs={"greet": {"command": "echo hi", "allow": [AT.chat]}})
    await home.serve()
    task_id = await home.create("deploy", to=AT.chat)
    await home.create("secret plan", to=AT.other_chat)

    board = await fake.command_anonymously(AT.chat)
    assert (task_id in board.text, "secret" in board.text) == (True, False)
    for place, command in ((AT.other_chat, ""), (AT.chat, f"cancel {task_id}"), (AT.chat, "run greet")):
        answer = await fake.command_anonymously(place, command)
        assert re.fullmatch("You are posting anonymously.*", answer.text)
    assert [task["status"] for task in await home.tasks()] == ["queued", "queued"]
    home.check_log()


async def test_an_anonymous_admin_cannot_claim_the_bot(home, fake):
    home.configure(fake)
    await home.serve()
    code = (await until(lambda: re.search(r"/tasks claim (\w+)", home.log)))[1]
    assert "anonymously" in (await fake.command_anonymously(AT.chat, f"claim {code}")).text
    assert "now the owner" in (await fake.command(AT.me, AT.me, f"claim {code}")).text


async def test_a_flood_wait_on_an_answer_holds_all_of_that_chat_and_no_other(home, telegram):
    refused_at = []

    def flood_wait():
        refused_at.append(time.monotonic())
        return telegram.too_many_requests(3)

    async def seconds_until_a_post_in_the_chat():
        await telegram.wait_for_post(AT.chat)
        return time.monotonic() - refused_at[0]

    telegram.fail_next(flood_wait)
    await telegram.command(AT.chat, AT.me, wait=False)
    await until(lambda: refused_at)
    waited = asyncio.create_task(seconds_until_a_post_in_the_chat())
    await telegram.command(AT.chat, AT.ana, "help", wait=False)
    assert await telegram.command(AT.ana, AT.ana)
    await home.complete("deploy", to=AT.chat)
    assert await waited >= 3
    await until(lambda: len(telegram.posts_to(AT.chat)) == 3)


@pytest.mark.parametrize(
    ("settings", "marks"),
    [
        ({"open_chats": [AT.chat]}, []),
        ({"agents": AGENTS}, ["✓"]),
        ({"agents": AGENTS, "open_chats": [AT.chat]}, ["✗"]),
    ],
    ids=["no agent", "no group named", "an agent in a group"],
)
async def test_doctor_and_init_tell_of_privacy_mode_when_there_is_an_agent(home, fake, settings, marks):
    fake.privacy_mode = True
    home.configure(fake, **PEOPLE, **settings)
    for command in (["doctor"], ["init", "--platform", "telegram", "--api-url", fake.url]):
        printed = (await home.cli(*command)).out
        assert "Signed in" in printed
        assert [line[0] for line in printed.splitlines() if "Privacy mode is on" in line] == marks
        assert ("/setprivacy" in printed) == bool(marks)
