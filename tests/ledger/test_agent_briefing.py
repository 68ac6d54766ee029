"""What reaches a model of the work in a chat, and what its tools do with that work."""

import pytest

from bot.agents import tools
from bot.operations import revocation
from bot.runtimes import jobs
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger.addresses import Address, Origin
from ledger.agents import briefing, sessions, turns
from ledger.agents.heartbeat import HeartbeatAgent
from ledger.delivery import notices, system_events
from ledger.delivery.notices import NoticeKind, NoticePayload
from ledger.tasks import creation
from ledger.tasks import records as tasks
from ledger.tasks.creation import Lease
from ledger.tasks.records import Status
from ledger.tasks.transitions import Progress, advance
from ledger.timing import SECOND
from tests.support.ledgers import ACCOUNTS

DM, ME = "agent:main:direct:me", "telegram:111"
NARRATOR = HeartbeatAgent(lambda *_: True)


def settings_with(tmp_path, allow='"me"'):
    text = f'[agents.main]\ncommand = ["x"]\n[jobs.build]\ncommand = "true"\nallow = [{allow}]\n'
    people = '[people.me]\nids = ["telegram:111"]\n[people.ana]\nids = ["telegram:222"]\n'
    return SettingsProvider(
        StateFolder(tmp_path), f'owner = "me"\nopen_chats = ["discord:channel:200"]\n{people}{text}'
    )


async def caller_at(ledger, settings, place=ME, who="me", also_in=()):
    async def begin(tx):
        key = tx.people.session_at(Address.parse(place))
        await sessions.ensure(tx, key, "main", sessions.SessionKind.CHAT)
        where = {"chat_key": key, "origin": Origin.parse(place), "also_in": tuple(map(Address.parse, also_in))}
        await turns.begin(tx, await turns.add(tx, turns.TurnKind.CHAT, key, "", requester=who, **where))
        return await tools.caller_in(tx, settings, key)

    return await ledger.write(begin)


async def run_job(ledger, caller):
    accepted = await ledger.write(tools.run_job, caller, await jobs.prepare(caller.settings, "build", {}))
    return await ledger.read(tasks.get, accepted["taskId"])


@pytest.mark.parametrize("kind", [NoticeKind.RESULT, NoticeKind.LATE_RESULT, NoticeKind.FLOW_RESULT, NoticeKind.ALERT])
async def test_news_of_work_that_no_agent_started_is_posted_plainly_and_known_only_in_outline(ledger, kind):
    await ledger.check_in(ACCOUNTS)
    await ledger.write(sessions.ensure, DM, "main", sessions.SessionKind.CHAT)
    payload = NoticePayload("Backup", "b12345", Status.FAILED, remark="PRIVATE", text="PRIVATE", output="PRIVATE")
    await ledger.write(notices.enqueue, kind, payload, session_key=DM, requester="me", origin=Origin())
    await ledger.write(system_events.beat, DM, ACCOUNTS, NARRATOR)
    assert await ledger.read(turns.next_up) == []
    await ledger.accept_at(ME)
    context = await ledger.write(briefing.take_context, DM)
    assert [word in context for word in ("Backup", "b12345", "failed", "PRIVATE")] == [True, True, True, False]


async def test_tools_and_context_give_the_output_only_of_what_an_agent_started(ledger, tmp_path):
    caller = await caller_at(ledger, settings_with(tmp_path))
    await ledger.finish(await run_job(ledger, caller), summary="ITS OWN")
    await ledger.accept_at(ME)
    await ledger.ended("failed one", ME, status=Status.FAILED, summary="PRIVATE", error="PRIVATE")
    await ledger.accept_at(ME)
    running = await ledger.change(advance, await ledger.started("running one", ME), Progress("PRIVATE", 5, "PRIVATE"))
    listed, context = str(await ledger.read(tools.list_tasks, caller)), await ledger.write(briefing.take_context, DM)
    status = str(await ledger.read(tools.status, caller))
    cancelled = str(await ledger.write(tools.cancel, caller, running.task_id))
    assert "PRIVATE" not in listed + context + status + cancelled
    assert all("ITS OWN" in text and "failed one" in text for text in (listed, context))
    assert all(running.task_id in text for text in (listed, status, cancelled))


async def test_a_reply_gives_the_output_only_in_the_chat_of_that_message(ledger):
    await ledger.ended("backup", ME, summary="3 files")
    await ledger.accept_at(ME)
    assert "3 files" in await ledger.read(briefing.replied_to, Address.parse(ME), "1")
    assert await ledger.read(briefing.replied_to, Address.parse("telegram:222"), "1") == ""
    assert await ledger.read(briefing.replied_to, Address.parse(ME), None) == ""


async def test_cancel_reaches_work_that_went_on_after_it_was_lost(ledger, tmp_path):
    lost = await ledger.ended("deploy", ME, status=Status.LOST, lease=Lease(SECOND))
    going_on = await ledger.write(creation.continue_lost, lost)
    answer = await ledger.write(tools.cancel, await caller_at(ledger, settings_with(tmp_path)), lost.task_id)
    assert (answer["taskId"], (await ledger.fresh(going_on)).status) == (going_on.task_id, "cancelled")


@pytest.mark.parametrize(
    ("place", "also_in", "allow"),
    [("telegram:222", [], '"ana"'), ("discord:channel:201", ["discord:channel:200"], '"discord:channel:200"')],
)
async def test_a_waiting_job_of_job_run_is_cancelled_when_its_asker_loses_allow(
    ledger, tmp_path, place, also_in, allow
):
    before, after = settings_with(tmp_path, allow), settings_with(tmp_path)
    job = await run_job(ledger, await caller_at(ledger, before, place, "ana", also_in))
    await ledger.write(revocation.cancel_what_is_forbidden, before)
    assert (await ledger.fresh(job)).status == "queued"
    await ledger.write(revocation.cancel_what_is_forbidden, after)
    assert "ana may no longer run build" in (await ledger.fresh(job)).error
