"""Where a result goes: directly, through its session's queue, to its requester, or nowhere yet."""

from ledger import nodes
from ledger.addresses import Address, Origin
from ledger.delivery import outbox, results, system_events
from ledger.directory import UNCLAIMED
from ledger.maintenance import sweep
from ledger.people import chat_moves
from ledger.tasks.records import NotifyPolicy
from ledger.timing import DAY, HOUR
from tests.support.ledgers import ANA, ME, person

CHANNEL = "agent:main:slack:channel:C1"


async def delivery_status(desk, task):
    return (await desk.fresh(task)).delivery_status


async def test_a_result_goes_to_its_origin_whatever_the_last_route(desk):
    await desk.speak("discord:user:55")
    task = await desk.ended(to="slack:channel:C1:thread:1.2@work")
    assert await desk.due() == ["slack:channel:C1:thread:1.2@work"]
    await desk.accept_at("slack:channel:C1:thread:1.2@work")
    assert (await delivery_status(desk, task), await desk.due()) == ("delivered", [])


async def test_missing_parts_come_from_the_last_route_at_the_end(desk):
    task = await desk.started(origin=Origin("slack"))
    await desk.speak("slack:user:U1@work")
    await desk.speak("slack:channel:C1")  # Another session, which changes nothing here.
    await desk.finish(task)
    assert await desk.due() == ["slack:user:U1@work"]


async def test_with_no_origin_the_heartbeat_takes_it_to_the_first_id_until_the_person_speaks(desk):
    task = await desk.ended(requester="ana")
    assert (task.delivery_status, await desk.due()) == ("session_queued", [])
    await desk.beat()
    await desk.accept_at("telegram:222")
    assert await delivery_status(desk, task) == "delivered"
    await desk.speak("discord:user:66")
    await desk.ended(requester="ana", origin=Origin("slack"))
    await desk.beat()
    assert await desk.due() == ["discord:user:66"]


async def test_when_a_chat_refuses_each_result_goes_to_its_own_requester(desk):
    await desk.speak("slack:channel:C1")
    await desk.ended(to="slack:channel:C1", requester="ana")
    await desk.ended(to="slack:channel:C1")
    await desk.refuse_at("slack:channel:C1")
    await desk.refuse_at("slack:channel:C1")
    await desk.beat()
    assert [(notice.requester, notice.address, notice.meant_for) for notice in await desk.notices()] == [
        ("ana", "telegram:222", "slack:channel:C1"),
        ("me", "telegram:111", "slack:channel:C1"),
    ]


async def test_with_every_path_refused_it_waits_for_the_session_and_goes_to_nobody_else(desk):
    task = await desk.ended(to="slack:channel:C1", requester="ana")
    for address in ("slack:channel:C1", "telegram:222", "slack:user:U2", "discord:user:66"):
        assert await desk.due() == [address]
        await desk.refuse_at(address)
        await desk.beat()
    await desk.speak("telegram:111")
    await desk.beat()
    assert (await desk.due(), await delivery_status(desk, task)) == ([], "session_queued")
    desk.skip(DAY + 1)
    await desk.write(sweep.settle_deliveries)
    assert await delivery_status(desk, task) == "failed"
    await desk.speak("slack:channel:C1")
    await desk.beat()
    await desk.accept_at("slack:channel:C1")
    assert await delivery_status(desk, task) == "delivered"


async def test_a_day_of_failures_moves_it_on_but_a_day_without_a_service_does_not(desk):
    task = await desk.ended(to="slack:channel:C1")
    await desk.write(outbox.record_not_sent, await desk.claim("slack:channel:C1"), "busy", 0, doubt_remains=False)
    await desk.serve_for(20 * HOUR)
    desk.skip(3 * DAY)
    await desk.check_in()
    await desk.write(sweep.settle_deliveries)
    assert await desk.due() == ["slack:channel:C1"]
    await desk.serve_for(5 * HOUR)
    await desk.write(sweep.settle_deliveries)
    await desk.beat()
    assert (await desk.due(), await delivery_status(desk, task)) == (["telegram:111"], "session_queued")


async def test_an_only_address_that_stalled_is_gone_back_to(desk):
    await desk.set_people(person("me", "telegram:111"))
    await desk.ended(to="telegram:111")
    await desk.serve_for(DAY + 1)
    await desk.write(sweep.settle_deliveries)
    await desk.beat()
    assert await desk.due() == ["telegram:111"]


async def test_an_unsettled_attempt_marks_every_later_copy_by_any_path(desk):
    await desk.ended(to="telegram:-5")
    first = await desk.claim("telegram:-5")
    after_a_crash = await desk.claim("telegram:-5")
    assert (after_a_crash.key, after_a_crash.sending, bool(after_a_crash.doubted_since)) == (first.key, False, True)
    await desk.write(outbox.record_unsettled, after_a_crash)
    await desk.refuse_at("telegram:-5")
    await desk.beat()
    assert (first.unsettled, (await desk.claim("telegram:111")).unsettled) == (False, True)


async def test_the_heartbeat_uses_only_accounts_that_the_service_has(desk):
    await desk.ended()
    await desk.beat(accounts=[])
    assert await desk.due() == []
    await desk.set_people(ME, ANA)
    await desk.beat(accounts=[("slack", "work")])
    assert await desk.due() == ["slack:user:U1@work"]


async def test_an_event_for_the_next_heartbeat_wakes_nothing(desk):
    await desk.write(system_events.add, "later", wakes=False)
    await desk.speak("telegram:111")
    assert await desk.read(system_events.sessions_with_events, woken_only=True) == []
    assert await desk.read(system_events.sessions_with_events, woken_only=False) == ["agent:main:direct:me"]


async def test_a_removed_id_gets_nothing_more(desk):
    await desk.speak("telegram:111")
    await desk.ended(to="telegram:111")
    await desk.write(outbox.record_not_sent, await desk.claim("telegram:111"), "busy", 0, doubt_remains=False)
    await desk.ended(to="telegram:111")
    running = await desk.started(to="telegram:111", notify_policy=NotifyPolicy.STATE_CHANGES)
    await desk.set_people(person("me", "slack:user:U1"), person("ana", "telegram:111"))
    await desk.finish(running)
    await desk.beat()
    assert await desk.read(outbox.addresses_in_use) == [Address.parse("slack:user:U1")]
    assert len(await desk.notices("state = 'addressed'")) == 3


async def test_the_result_of_someone_who_was_removed_has_no_parent(desk):
    task = await desk.started(requester="ana")
    await desk.set_people(ME)
    await desk.finish(task)
    await desk.beat()
    assert (await delivery_status(desk, task), await desk.due()) == ("parent_missing", [])


async def test_a_new_owner_inherits_nothing(desk):
    task = await desk.started()
    await desk.set_people(ME, ANA, owner="ana")
    await desk.finish(task)
    await desk.beat()
    assert await desk.due() == ["telegram:111"]
    assert (await desk.fresh(task)).to_json(desk.rules().people)["ownerKey"] == "agent:main:direct:me"


async def test_work_from_before_there_was_an_owner_goes_to_the_first(desk):
    await desk.set_people(owner=UNCLAIMED)
    unplaced, to_a_stranger = await desk.ended(), await desk.started(to="telegram:222")
    await desk.beat()
    assert await desk.due() == []
    await desk.set_people(ANA, owner="ana")
    await desk.beat()
    assert await desk.due() == ["telegram:222"]
    for task in (await desk.fresh(unplaced), await desk.fresh(to_a_stranger)):
        assert (task.requested_by, task.owner_key) == ("ana", "agent:main:direct:ana")


async def test_a_migrated_group_takes_its_tasks_along(desk):
    await desk.speak("telegram:-5")
    running = await desk.started(to="telegram:-5")
    await desk.ended(to="telegram:-5")
    for _ in range(2):
        await desk.write(chat_moves.record, Address.parse("telegram:-5"), Address.parse("telegram:-1005"))
    await desk.finish(running)
    later = await desk.ended(to="telegram:-5")
    await desk.ended(session_key="agent:main:telegram:group:-5")
    await desk.beat()
    assert [notice.address for notice in await desk.notices()] == ["telegram:-1005"] * 4
    assert later.owner_key == (await desk.fresh(running)).owner_key == "agent:main:telegram:group:-1005"


async def test_redelivery_doubles_nothing_that_is_owed_and_labels_what_was_sent(desk):
    task = await desk.ended(to="telegram:111")
    await desk.change(results.redeliver, task)
    assert not (await desk.accept_at("telegram:111")).unsettled
    assert await desk.due() == []
    await desk.change(results.redeliver, task)
    assert (await desk.accept_at("telegram:111")).unsettled

    queued = await desk.ended(session_key=CHANNEL)
    await desk.change(results.redeliver, queued)
    assert [notice.unsettled for notice in await desk.notices("state = 'queued'")] == [False]


async def test_a_person_who_is_renamed_keeps_their_work(desk):
    await desk.speak("slack:user:U1")
    placed, unplaced = await desk.started(to="telegram:111"), await desk.started()
    await desk.set_people(person("alice", "telegram:111", "slack:user:U1"), ANA, owner="alice")
    for task in (placed, unplaced):
        assert (await desk.finish(task)).to_json(desk.rules().people)["requestedBy"] == "alice"
    await desk.beat()
    assert await desk.due() == ["slack:user:U1", "telegram:111"]


async def test_a_removed_id_is_cleared_from_a_partial_origin_too(desk):
    task = await desk.started(origin=Origin(to="222"))
    await desk.set_people(ME)
    await desk.finish(task)
    await desk.beat()
    assert await desk.due() == ["telegram:111"]


async def test_a_live_card_goes_where_the_result_will(desk):
    account = nodes.AccountHealth("slack", "default", "connected", "")
    await desk.write(nodes.check_in, nodes.Service("node", "host", 1, (account,)))
    await desk.started(notify_policy=NotifyPolicy.STATE_CHANGES)
    assert await desk.read(outbox.addresses_in_use) == [Address.parse("slack:user:U1")]
