import pytest

from bot.agents import tools
from bot.agents.transcript import visible
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger.addresses import Origin
from ledger.agents import heartbeat as agent_heartbeat
from ledger.agents import recovery, sessions, turns
from ledger.agents.heartbeat import HeartbeatAgent
from ledger.delivery import system_events
from ledger.errors import Conflict, Invalid
from ledger.maintenance import sweep
from ledger.tasks import attempts
from ledger.tasks.creation import Lease
from ledger.tasks.records import ResultRecipient, Runtime, Status
from ledger.timing import DAY, MINUTE, SECOND
from tests.support.ledgers import ACCOUNTS, ME

DM = "agent:main:direct:me"
NARRATOR = HeartbeatAgent(lambda name, place, also_in: name == "me")


async def heartbeat_turn(ledger, key=DM):
    """Report a result to the session, and give the turn that it woke, if any."""
    await ledger.check_in(ACCOUNTS)
    await ledger.ended(session_key=key, tells=ResultRecipient.AGENT)
    await ledger.write(system_events.beat, key, ACCOUNTS, NARRATOR)
    return next(iter(await ledger.read(turns.next_up)), None)


async def test_the_reply_or_the_plain_notice_goes_and_never_both(ledger):
    in_time = await heartbeat_turn(ledger)
    assert await ledger.due() == []
    await ledger.write(agent_heartbeat.reply, in_time, "in time")
    await ledger.write(recovery.close_turn, in_time)
    late = await heartbeat_turn(ledger)
    ledger.skip(MINUTE)
    await ledger.write(agent_heartbeat.end_overdue)
    await ledger.write(agent_heartbeat.reply, late, "too late")
    await ledger.write(system_events.beat, DM, ACCOUNTS, NARRATOR)
    assert [(notice.address, notice.reply) for notice in await ledger.notices()] == [
        ("telegram:111", "in time"),
        ("telegram:111", None),
    ]


async def test_a_reply_that_its_chat_refuses_falls_back_as_the_plain_notice(ledger):
    await ledger.write(agent_heartbeat.reply, await heartbeat_turn(ledger), "words")
    await ledger.refuse_at("telegram:111")
    await ledger.write(system_events.beat, DM, ACCOUNTS, NARRATOR)
    assert [(notice.address, notice.reply) for notice in await ledger.notices()] == [("slack:user:U1", None)]


async def test_heartbeat_turns_are_limited_by_the_minute_and_by_silence(ledger):
    async def turns_in(count, pause):
        taken = []
        for _ in range(count):
            ledger.skip(pause)
            if turn := await heartbeat_turn(ledger):
                await ledger.write(agent_heartbeat.reply, turn, "words")
                await ledger.write(recovery.close_turn, turn)
            taken.append(turn is not None)
        return taken

    assert await turns_in(6, SECOND) == [True] * 5 + [False]
    assert await turns_in(6, MINUTE) == [True] * 5 + [False]
    await ledger.write(agent_heartbeat.allow_unprompted)
    assert await turns_in(11, MINUTE) == [True] * 10 + [False]
    await ledger.speak("telegram:111")
    assert await turns_in(1, MINUTE) == [True]
    assert await heartbeat_turn(ledger, "agent:main:direct:ana") is None
    assert await ledger.notices("state = 'queued'") == []


async def test_an_acp_spawn_that_names_no_agent_is_not_given_to_main(ledger, tmp_path):
    settings = SettingsProvider(StateFolder(tmp_path), '[agents.main]\ncommand = ["x"]')
    await ledger.write(turns.begin, await heartbeat_turn(ledger))
    caller = await ledger.read(tools.caller_in, settings, DM)
    with pytest.raises(Invalid, match="`agent`"):
        await ledger.write(tools.spawn, caller, "work", None, "acp", None, False)


async def test_a_session_has_five_children_and_eight_subagents_run_at_once(ledger, tmp_path):
    settings = SettingsProvider(StateFolder(tmp_path), '[agents.main]\ncommand = ["x"]')

    async def spawn(tx, key):
        if not await turns.running_in(tx, key):
            await sessions.ensure(tx, key, "main", sessions.SessionKind.CHAT)
            await turns.begin(
                tx, await turns.add(tx, turns.TurnKind.CHAT, key, "", chat_key=key, requester="me", origin=Origin())
            )
        return await tools.spawn(tx, await tools.caller_in(tx, settings, key), "work", None, "subagent", None, False)

    await ledger.started("a reporter's", source_id=DM, child_session_key="its own")
    for key in [DM, "agent:main:slack:channel:C1"] * 5:
        await ledger.write(spawn, key)
    with pytest.raises(Conflict, match="5 active children"):
        await ledger.write(spawn, DM)
    for offered in await ledger.read(attempts.ready):
        assert await ledger.write(attempts.claim, offered.task_id, 1, "here")
    assert (len(await ledger.read(attempts.claimed)), await ledger.read(attempts.ready)) == (8, [])
    await ledger.write(attempts.release_slot, offered.task_id)
    assert len(await ledger.read(attempts.ready)) == 1


async def test_the_children_of_a_parent_that_fails_report_for_themselves(ledger):
    parent = await ledger.started("parent", "telegram:111")
    await ledger.ended("early", parent=parent, tells=ResultRecipient.PARENT)
    late = await ledger.started("late", parent=parent, tells=ResultRecipient.PARENT)
    assert await ledger.notices() == []
    await ledger.finish(parent, Status.LOST)
    await ledger.finish(late)
    assert [notice.payload.title for notice in await ledger.notices()] == ["parent", "early", "late"]


@pytest.mark.parametrize(("answer", "told"), [("all done", ["parent", "bad"]), (None, ["parent", "good", "bad"])])
async def test_a_parent_cannot_swallow_a_failure_or_all_results(ledger, answer, told):
    parent = await ledger.started("parent", "telegram:111", child_session_key="agent:main:acp:1")
    await ledger.ended("good", parent=parent, tells=ResultRecipient.PARENT)
    await ledger.ended("bad", parent=parent, tells=ResultRecipient.PARENT, status=Status.FAILED)
    await ledger.finish(parent, summary=answer)
    assert [notice.payload.title for notice in await ledger.notices()] == told


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("**NO_REPLY**.", ""),
        ("_HEARTBEAT_OK_", ""),
        ("Sent.\nNO_REPLY", "Sent."),
        *((text, text) for text in ("Set NO_REPLY to 1", "NO_REPLY@shop.example", '{"do": "NO_REPLY"}', "_" * 10**6)),
    ],
    ids=lambda value: value[:20],
)
def test_the_words_for_silence_go_only_where_they_mean_it(text, shown):
    assert visible(text) == shown


async def test_a_newcomer_does_not_inherit_a_conversation(ledger):
    await ledger.write(sessions.ensure, "agent:main:direct:ana", "main", sessions.SessionKind.CHAT)
    await ledger.set_people(ME)
    assert await ledger.read(sessions.select, "TRUE") == []


async def test_a_subagent_with_no_child_session_has_half_an_hour(ledger):
    made = [
        await ledger.started(runtime=Runtime.SUBAGENT, lease=Lease(SECOND), child_session_key=key)
        for key in (None, "agent:main:subagent:1")
    ]
    for minutes, statuses in ((6, ["running", "lost"]), (25, ["lost", "lost"])):
        await ledger.serve_for(minutes * MINUTE)
        await sweep.sweep(ledger)
        assert [(await ledger.fresh(task)).status for task in made] == statuses


async def test_the_sweep_closes_ended_sessions_and_prunes_cron_runs_after_a_week(ledger):
    kinds = {"ended": "child", "bound": "child", "old run": "cron_run", "long run": "cron_run", "named": "named"}
    for key, kind in kinds.items():
        await ledger.write(sessions.ensure, key, "main", kind)
    await ledger.write(sessions.update, "bound", bound_to=DM)
    await ledger.started(child_session_key="long run", lease=Lease(30 * DAY))
    await sweep.sweep(ledger)
    assert {session.session_key for session in await ledger.read(sessions.select, "closed_at IS NOT NULL")} == {
        "ended",
        "old run",
    }
    ledger.skip(7 * DAY)
    await ledger.write(sessions.update, "bound")
    assert (await ledger.read(sweep.preview)).sessions_pruned == (await sweep.sweep(ledger)).sessions_pruned == 2
    assert {session.session_key for session in await ledger.read(sessions.select, "TRUE")} == {
        "bound",
        "long run",
        "named",
    }
