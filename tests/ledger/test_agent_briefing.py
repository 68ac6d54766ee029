"""What reaches a model of the work in a chat, and what its tools do with that work."""

import pytest

from bot.agents import tools
from bot.operations import revocation
from bot.runtimes import jobs
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger.addresses import Address, Origin
from ledger.agents import briefing, sessions, turns
from ledger.agents.heartbeat import Narrator
from ledger.delivery import notices, system_events
from ledger.delivery.notices import Facts, Kind
from ledger.tasks import creation
from ledger.tasks import records as tasks
from ledger.tasks.creation import Lease
from ledger.tasks.records import Status
from ledger.tasks.transitions import Progress, advance
from ledger.timing import SECOND
from tests.support.ledgers import ACCOUNTS

DM, ME = "agent:main:direct:me", "telegram:111"
NARRATOR = Narrator(lambda *_: True)


def settings_with(tmp_path, allow='"me"'):
    text = f'[agents.main]\ncommand = ["x"]\n[jobs.build]\ncommand = "true"\nallow = [{allow}]\n'
    people = '[people.me]\nids = ["telegram:111"]\n[people.ana]\nids = ["telegram:222"]\n'
    return SettingsProvider(
        StateFolder(tmp_path), f'owner = "me"\nopen_chats = ["discord:channel:200"]\n{people}{text}'
    )


async def caller_at(desk, settings, place=ME, who="me", also_in=()):
    async def begin(tx):
        key = tx.people.session_at(Address.parse(place))
        await sessions.ensure(tx, key, "main", sessions.Kind.CHAT)
        where = {"chat_key": key, "origin": Origin.parse(place), "also_in": tuple(map(Address.parse, also_in))}
        await turns.begin(tx, await turns.add(tx, turns.Kind.CHAT, key, "", requester=who, **where))
        return await tools.caller_in(tx, settings, key)

    return await desk.write(begin)


async def run_job(desk, caller):
    accepted = await desk.write(tools.run_job, caller, await jobs.prepare(caller.settings, "build", {}))
    return await desk.read(tasks.get, accepted["taskId"])


@pytest.mark.parametrize("kind", [Kind.RESULT, Kind.LATE_RESULT, Kind.FLOW_RESULT, Kind.ALERT])
async def test_news_of_work_that_no_agent_started_is_posted_plainly_and_known_only_in_outline(desk, kind):
    await desk.check_in(ACCOUNTS)
    await desk.write(sessions.ensure, DM, "main", sessions.Kind.CHAT)
    facts = Facts("Backup", "b12345", Status.FAILED, remark="PRIVATE", text="PRIVATE", output="PRIVATE")
    await desk.write(notices.owe, kind, facts, session_key=DM, requester="me", origin=Origin())
    await desk.write(system_events.beat, DM, ACCOUNTS, NARRATOR)
    assert await desk.read(turns.next_up) == []
    await desk.accept_at(ME)
    context = await desk.write(briefing.take_context, DM)
    assert [word in context for word in ("Backup", "b12345", "failed", "PRIVATE")] == [True, True, True, False]


async def test_tools_and_context_give_the_output_only_of_what_an_agent_started(desk, tmp_path):
    caller = await caller_at(desk, settings_with(tmp_path))
    await desk.finish(await run_job(desk, caller), summary="ITS OWN")
    await desk.accept_at(ME)
    await desk.ended("failed one", ME, status=Status.FAILED, summary="PRIVATE", error="PRIVATE")
    await desk.accept_at(ME)
    running = await desk.change(advance, await desk.started("running one", ME), Progress("PRIVATE", 5, "PRIVATE"))
    listed, context = str(await desk.read(tools.list_tasks, caller)), await desk.write(briefing.take_context, DM)
    status = str(await desk.read(tools.status, caller))
    cancelled = str(await desk.write(tools.cancel, caller, running.task_id))
    assert "PRIVATE" not in listed + context + status + cancelled
    assert all("ITS OWN" in text and "failed one" in text for text in (listed, context))
    assert all(running.task_id in text for text in (listed, status, cancelled))


async def test_a_reply_gives_the_output_only_in_the_chat_of_that_message(desk):
    await desk.ended("backup", ME, summary="3 files")
    await desk.accept_at(ME)
    assert "3 files" in await desk.read(briefing.replied_to, Address.parse(ME), "1")
    assert await desk.read(briefing.replied_to, Address.parse("telegram:222"), "1") == ""
    assert await desk.read(briefing.replied_to, Address.parse(ME), None) == ""


async def test_cancel_reaches_work_that_went_on_after_it_was_lost(desk, tmp_path):
    lost = await desk.ended("deploy", ME, status=Status.LOST, lease=Lease(SECOND))
    going_on = await desk.write(creation.continue_lost, lost)
    answer = await desk.write(tools.cancel, await caller_at(desk, settings_with(tmp_path)), lost.task_id)
    assert (answer["taskId"], (await desk.fresh(going_on)).status) == (going_on.task_id, "cancelled")


@pytest.mark.parametrize(
    ("place", "also_in", "allow"),
    [("telegram:222", [], '"ana"'), ("discord:channel:201", ["discord:channel:200"], '"discord:channel:200"')],
)
async def test_a_waiting_job_of_job_run_is_cancelled_when_its_asker_loses_allow(desk, tmp_path, place, also_in, allow):
    before, after = settings_with(tmp_path, allow), settings_with(tmp_path)
    job = await run_job(desk, await caller_at(desk, before, place, "ana", also_in))
    await desk.write(revocation.cancel_what_is_forbidden, before)
    assert (await desk.fresh(job)).status == "queued"
    await desk.write(revocation.cancel_what_is_forbidden, after)
    assert "ana may no longer run build" in (await desk.fresh(job)).error
