"""What must not hold the service up, or leave anything behind."""

import asyncio
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from ledger.database import Ledger
from tests.fakes.waiting import until
from tests.support.agents import tell
from tests.support.home import PEOPLE, PLACES

ME = "telegram:111"


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
async def test_a_node_is_not_ready_while_its_ledger_cannot_grow(home):
    await home.serve()
    assert (await home.api.get("/readyz")).status_code == 200
    before = resource.prlimit(home.service.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
    assert (await home.api.post("/v1/tasks", json={"task": "work"})).status_code == 503
    assert [(await home.api.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 503]
    resource.prlimit(home.service.pid, resource.RLIMIT_FSIZE, before)
    assert (await home.api.get("/readyz")).status_code == 200


async def test_a_job_that_polls_for_its_work_or_asks_a_question_holds_no_place(home, fakes):
    jobs = {
        "polls": {"command": "taskbell cron run Inner && until [ -e ~/done ]; do sleep 0.1; done"},
        "asks": {"command": "taskbell ask 'Go on?'"},
    }
    home.configure(chat := fakes["telegram"], **PEOPLE, jobs=jobs, limits={"commands": 1})
    await home.cli("cron", "add", "--name", "Inner", "--every", "1d", "--command", "touch ~/done")
    await home.serve()
    await chat.command(ME, ME, "run asks")
    await chat.wait_for_post(ME, "Go on?", 60)
    await chat.command(ME, ME, "run polls")
    await home.task_where(task="polls", status="succeeded", timeout=60)


async def test_talk_among_people_leaves_no_trace(home, agents, fakes):
    open_chats = [places.chat for places in PLACES.values()]
    home.configure(*fakes.values(), open_chats=open_chats)
    await agents.serve(fakes["slack"])
    for fake in fakes.values():
        places = PLACES[fake.name]
        for place, sender in ((places.chat, places.ana), (places.chat, places.stranger), (places.thread, places.me)):
            await tell(fake, place, sender, "Lunch?", mention=False)
    await tell(fakes["slack"], PLACES["slack"].thread, PLACES["slack"].stranger, "Yes", mention=False)
    for fake in fakes.values():
        await fake.command(PLACES[fake.name].me, PLACES[fake.name].me)
    with closing(sqlite3.connect(home.database)) as database:

        def count(table):
            return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]

        await until(lambda: count("inbound_ids") >= len(fakes))
        assert [count(table) for table in ("inbound_ids", "sessions", "guests", "agent_turns")] == [3, 1, 0, 0]


async def test_what_a_killed_service_kept_of_an_agents_repository_is_removed(home, agents, fakes):
    subprocess.run(["git", "init", "-q"], cwd=agents.folder, check=True)
    chat = await agents.serve(fakes["telegram"])
    agents.on("chat", ["wait_for", "go"])
    await chat.command(ME, ME, "ask agent=codex work")
    await agents.have_heard(1)
    (baseline,) = (home.state / "baselines").iterdir()
    await home.stop(signal.SIGKILL)
    await home.serve()
    await until(lambda: not baseline.exists())


async def test_a_writer_that_waits_goes_before_the_next_commit_of_one_that_never_pauses(home):
    order, waiting = [], []

    async def note(tx, name):
        order.append(name)

    async def hold_until_the_other_waits(tx):
        waiting.append(asyncio.create_task(other.write(note, "other")))
        await asyncio.sleep(0.5)  # By then SQLite polls at its slowest.

    async with Ledger(home.database) as busy, Ledger(home.database) as other:
        await other.write(note, "first")
        await busy.write(hold_until_the_other_waits)
        await busy.write(note, "busy")
        await waiting[0]
    assert order == ["first", "other", "busy"]
