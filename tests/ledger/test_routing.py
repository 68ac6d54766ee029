"""Where a result goes: directly, through its session's queue, to its requester, or nowhere yet."""

from ledger import nodes
from ledger.addresses import Address, Origin
from ledger.delivery import outbox, results, system_events
from ledger.directory import UNCLAIMED
from ledger.maintenance import downtime, move_chat, sweep
from ledger.tasks.records import NotifyPolicy
from ledger.timing import DAY, HOUR
from tests.support.ledgers import ANA, ME, person

CHANNEL = "agent:main:slack:channel:C1"


async def delivery_status(ledger, task):
    return (await ledger.fresh(task)).delivery_status


async def test_a_result_goes_to_its_origin_whatever_the_last_route(ledger):
    await ledger.speak("discord:user:55")
    task = await ledger.ended(to="slack:channel:C1:thread:1.2@work")
    assert await ledger.due() == ["slack:channel:C1:thread:1.2@work"]
    await ledger.accept_at("slack:channel:C1:thread:1.2@work")
    assert (await delivery_status(ledger, task), await ledger.due()) == ("delivered", [])


async def test_missing_parts_come_from_the_last_route_at_the_end(ledger):
    task = await ledger.started(origin=Origin("slack"))
    await ledger.speak("slack:user:U1@work")
    await ledger.speak("slack:channel:C1")  # Another session, which changes nothing here.
    await ledger.finish(task)
    assert await ledger.due() == ["slack:user:U1@work"]


async def test_with_no_origin_the_heartbeat_takes_it_to_the_first_id_until_the_person_speaks(ledger):
    task = await ledger.ended(requester="ana")
    assert (task.delivery_status, await ledger.due()) == ("session_queued", [])
    await ledger.beat()
    await ledger.accept_at("telegram:222")
    assert await delivery_status(ledger, task) == "delivered"
    await ledger.speak("discord:user:66")
    await ledger.ended(requester="ana", origin=Origin("slack"))
    await ledger.beat()
    assert await ledger.due() == ["discord:user:66"]


async def test_when_a_chat_refuses_each_result_goes_to_its_own_requester(ledger):
    await ledger.speak("slack:channel:C1")
    await ledger.ended(to="slack:channel:C1", requester="ana")
    await ledger.ended(to="slack:channel:C1")
    await ledger.refuse_at("slack:channel:C1")
    await ledger.refuse_at("slack:channel:C1")
    await ledger.beat()
    assert [(notice.requester, notice.address, notice.meant_for) for notice in await ledger.notices()] == [
        ("ana", "telegram:222", "slack:channel:C1"),
        ("me", "telegram:111", "slack:channel:C1"),
    ]


async def test_with_every_path_refused_it_waits_for_the_session_and_goes_to_nobody_else(ledger):
    task = await ledger.ended(to="slack:channel:C1", requester="ana")
    for address in ("slack:channel:C1", "telegram:222", "slack:user:U2", "discord:user:66"):
        assert await ledger.due() == [address]
        await ledger.refuse_at(address)
        await ledger.beat()
    await ledger.speak("telegram:111")
    await ledger.beat()
    assert (await ledger.due(), await delivery_status(ledger, task)) == ([], "session_queued")
    ledger.skip(DAY + 1)
    await ledger.write(sweep.settle_deliveries)
    assert await delivery_status(ledger, task) == "failed"
    await ledger.speak("slack:channel:C1")
    await ledger.beat()
    await ledger.accept_at("slack:channel:C1")
    assert await delivery_status(ledger, task) == "delivered"


async def test_a_day_of_failures_moves_it_on_but_a_day_without_a_service_does_not(ledger):
    task = await ledger.ended(to="slack:channel:C1")
    await ledger.write(outbox.record_not_sent, await ledger.claim("slack:channel:C1"), "busy", 0, doubt_remains=False)
    await ledger.serve_for(20 * HOUR)
    ledger.skip(3 * DAY)
    await ledger.check_in()
    await ledger.write(sweep.settle_deliveries)
    assert await ledger.due() == ["slack:channel:C1"]
    await ledger.serve_for(5 * HOUR)
    await ledger.write(sweep.settle_deliveries)
    await ledger.beat()
    assert (await ledger.due(), await delivery_status(ledger, task)) == (["telegram:111"], "session_queued")


async def test_an_only_address_that_stalled_is_gone_back_to(ledger):
    await ledger.set_people(person("me", "telegram:111"))
    await ledger.ended(to="telegram:111")
    await ledger.serve_for(DAY + 1)
    await ledger.write(sweep.settle_deliveries)
    await ledger.beat()
    assert await ledger.due() == ["telegram:111"]


async def test_an_unsettled_attempt_marks_every_later_copy_by_any_path(ledger):
    await ledger.ended(to="telegram:-5")
    first = await ledger.claim("telegram:-5")
    after_a_crash = await ledger.claim("telegram:-5")
    assert (after_a_crash.key, after_a_crash.sending, bool(after_a_crash.doubted_since)) == (first.key, False, True)
    await ledger.write(outbox.record_unsettled, after_a_crash)
    await ledger.refuse_at("telegram:-5")
    await ledger.beat()
    assert (first.unsettled, (await ledger.claim("telegram:111")).unsettled) == (False, True)


async def test_the_heartbeat_uses_only_accounts_that_the_service_has(ledger):
    await ledger.ended()
    await ledger.beat(accounts=[])
    assert await ledger.due() == []
    await ledger.set_people(ME, ANA)
    await ledger.beat(accounts=[("slack", "work")])
    assert await ledger.due() == ["slack:user:U1@work"]


async def test_an_event_for_the_next_heartbeat_wakes_nothing(ledger):
    await ledger.write(system_events.add, "later", wakes=False)
    await ledger.speak("telegram:111")
    assert await ledger.read(system_events.sessions_with_events, woken_only=True) == []
    assert await ledger.read(system_events.sessions_with_events, woken_only=False) == ["agent:main:direct:me"]


async def test_a_removed_id_gets_nothing_more(ledger):
    await ledger.speak("telegram:111")
    await ledger.ended(to="telegram:111")
    await ledger.write(outbox.record_not_sent, await ledger.claim("telegram:111"), "busy", 0, doubt_remains=False)
    await ledger.ended(to="telegram:111")
    running = await ledger.started(to="telegram:111", notify_policy=NotifyPolicy.STATE_CHANGES)
    await ledger.set_people(person("me", "slack:user:U1"), person("ana", "telegram:111"))
    await ledger.finish(running)
    await ledger.beat()
    assert await ledger.read(outbox.addresses_in_use) == [Address.parse("slack:user:U1")]
    assert len(await ledger.notices("state = 'addressed'")) == 3


async def test_the_result_of_someone_who_was_removed_has_no_parent(ledger):
    task = await ledger.started(requester="ana")
    await ledger.set_people(ME)
    await ledger.finish(task)
    await ledger.beat()
    assert (await delivery_status(ledger, task), await ledger.due()) == ("parent_missing", [])


async def test_a_new_owner_inherits_nothing(ledger):
    task = await ledger.started()
    await ledger.set_people(ME, ANA, owner="ana")
    await ledger.finish(task)
    await ledger.beat()
    assert await ledger.due() == ["telegram:111"]
    assert (await ledger.fresh(task)).to_json(ledger.rules().people)["ownerKey"] == "agent:main:direct:me"


async def test_work_from_before_there_was_an_owner_goes_to_the_first(ledger):
    await ledger.set_people(owner=UNCLAIMED)
    unplaced, to_a_stranger = await ledger.ended(), await ledger.started(to="telegram:222")
    await ledger.beat()
    assert await ledger.due() == []
    await ledger.set_people(ANA, owner="ana")
    await ledger.beat()
    assert await ledger.due() == ["telegram:222"]
    for task in (await ledger.fresh(unplaced), await ledger.fresh(to_a_stranger)):
        assert (task.requested_by, task.owner_key) == ("ana", "agent:main:direct:ana")


async def test_a_migrated_group_takes_its_tasks_along(ledger):
    await ledger.speak("telegram:-5")
    running = await ledger.started(to="telegram:-5")
    await ledger.ended(to="telegram:-5")
    for _ in range(2):
        await ledger.write(move_chat.record, Address.parse("telegram:-5"), Address.parse("telegram:-1005"))
    await ledger.finish(running)
    later = await ledger.ended(to="telegram:-5")
    await ledger.ended(session_key="agent:main:telegram:group:-5")
    await ledger.beat()
    assert [notice.address for notice in await ledger.notices()] == ["telegram:-1005"] * 4
    assert later.owner_key == (await ledger.fresh(running)).owner_key == "agent:main:telegram:group:-1005"


async def test_redelivery_doubles_nothing_that_is_owed_and_labels_what_was_sent(ledger):
    task = await ledger.ended(to="telegram:111")
    await ledger.change(results.redeliver, task)
    assert not (await ledger.accept_at("telegram:111")).unsettled
    assert await ledger.due() == []
    await ledger.change(results.redeliver, task)
    assert (await ledger.accept_at("telegram:111")).unsettled

    queued = await ledger.ended(session_key=CHANNEL)
    await ledger.change(results.redeliver, queued)
    assert [notice.unsettled for notice in await ledger.notices("state = 'queued'")] == [False]


async def test_a_person_who_is_renamed_keeps_their_work(ledger):
    await ledger.speak("slack:user:U1")
    placed, unplaced = await ledger.started(to="telegram:111"), await ledger.started()
    await ledger.set_people(person("alice", "telegram:111", "slack:user:U1"), ANA, owner="alice")
    for task in (placed, unplaced):
        assert (await ledger.finish(task)).to_json(ledger.rules().people)["requestedBy"] == "alice"
    await ledger.beat()
    assert await ledger.due() == ["slack:user:U1", "telegram:111"]


async def test_a_removed_id_is_cleared_from_a_partial_origin_too(ledger):
    task = await ledger.started(origin=Origin(to="222"))
    await ledger.set_people(ME)
    await ledger.finish(task)
    await ledger.beat()
    assert await ledger.due() == ["telegram:111"]


async def test_a_live_card_goes_where_the_result_will(ledger):
    account = nodes.AccountHealth("slack", "default", "connected", "")
    await ledger.write(downtime.check_in, nodes.NodeStatus("node", "host", 1, (account,)))
    await ledger.started(notify_policy=NotifyPolicy.STATE_CHANGES)
    assert await ledger.read(outbox.addresses_in_use) == [Address.parse("slack:user:U1")]
