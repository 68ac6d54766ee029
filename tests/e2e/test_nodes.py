"""Several services on one PostgreSQL ledger."""

import signal

import pytest

from tests.fakes.waiting import until
from tests.support import postgres
from tests.support.agents import SCRIPTED, tell
from tests.support.control_ui import UiClient
from tests.support.home import PEOPLE, is_gone
from tests.support.nodes import holder_of, homes_in

ME = "telegram:111"


@pytest.fixture
async def serve_two(tmp_path):
    """The first node holds the account."""
    with postgres.scratch_database() as url:
        async with homes_in(tmp_path, 2) as homes:

            async def serve(fake, **settings):
                for home in homes:
                    home.configure(fake, database=url, **PEOPLE, **settings)
                    await home.serve()
                assert await holder_of(fake.name, homes) is homes[0]
                return homes

            yield serve
            for home in homes:
                home.check_log()


async def test_a_frozen_nodes_send_is_taken_over_and_labelled(serve_two, fake, places):
    first, second = await serve_two(fake, timing={"send_timeout": "3s"})
    fake.fail_next(lambda: first.send(signal.SIGSTOP) or fake.server_error())
    task_id = await second.complete(to=places.me)
    assert "may be a repeat" in (await fake.wait_for_post(places.me, task_id, 90)).text
    assert task_id in (await fake.command(places.me, places.me)).text
    first.send(signal.SIGCONT)
    await until(lambda: "standby" in first.log)
    later = await first.complete(to=places.me)
    assert "may be a repeat" not in (await fake.wait_for_post(places.me, later)).text
    assert sum(task_id in post.text and not post.is_reply for post in fake.posts) == 1


async def test_work_runs_where_it_was_entered_and_a_cancel_reaches_it(serve_two, fakes):
    chat = fakes["telegram"]
    first, second = await serve_two(chat)
    (second.path / "flow.yaml").write_text("steps: [{id: a, run: echo $HOME > a}, {id: b, run: cat a; echo $HOME}]")
    assert (await second.cli("tasks", "flow", "run", "flow.yaml", "--wait")).out.count(str(second.path)) == 2
    await second.cli("cron", "add", "--name", "Long", "--at", "1s", "--command", "echo $$ > ~/pid; sleep 600")
    pid, task = await second.pid_in("pid"), await first.task_where(runtime="cron")
    await chat.command(ME, ME, f"cancel {task['taskId']}")
    await until(lambda: is_gone(pid))
    status = (await second.cli("status")).out
    assert [words in status for words in ("node0/state", "node1/state", "connected as", "standby")] == [True] * 4
    async with UiClient(second) as owner:
        await owner.sign_in()
        page = await owner.read("/ui/health")
    assert [words in page for words in ("node0/state", "node1/state", "standby", "icon failed")] == [True] * 3 + [False]


async def test_a_conversation_stays_on_its_node_until_that_stops(serve_two, fakes, tmp_path):
    chat = fakes["telegram"]
    homes = await serve_two(chat, agents={"main": {"command": SCRIPTED, "cwd": "~"}})

    async def turns_on_each_node_after(count):
        await tell(chat, ME, ME, "hello")
        await until(lambda: len(chat.posts) == count, 60)
        logs = [home.path / "heard.jsonl" for home in homes]
        return [log.read_text().count('"prompt"') if log.exists() else 0 for log in logs]

    heard = [await turns_on_each_node_after(count) for count in (1, 2, 3)][-1]
    assert sorted(heard) == [0, 3]
    await homes[heard.index(3)].stop()
    assert sorted(await turns_on_each_node_after(4)) == [1, 3]
