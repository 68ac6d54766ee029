"""Lists, search, and the figures behind the metrics."""

from ledger.delivery import stats
from ledger.delivery.stats import Queue
from ledger.tasks import listing, lookup
from ledger.tasks.records import Status
from ledger.timing import HOUR, SECOND


async def test_search_takes_its_text_literally(ledger):
    sale = await ledger.new("Émile's 50% Sale!")
    broken = await ledger.ended("500 sales", status=Status.FAILED, error="no_space")
    for text, expected in (
        ("SALE", [broken, sale]),
        ("Émile", [sale]),
        ("50%", [sale]),
        ("!", [sale]),
        ("_", [broken]),
        (broken.task_id, [broken]),
    ):
        found = await ledger.read(listing.page, listing.Filter(text=text), 10)
        assert [task.task_id for task in found] == [task.task_id for task in expected], text


async def test_a_session_lists_what_it_asked_for_what_it_owns_and_its_threads_each_once(ledger):
    channel, thread, child = "agent:main:slack:channel:C1", "agent:main:slack:channel:C1:thread:1.1", "agent:main:acp:x"
    made = [await ledger.new(session_key=key) for key in (channel, thread, "agent:main:slack:channel:C2")]
    made += [await ledger.new(session_key=child, parent=parent) for parent in made]
    made.append(await ledger.new(session_key=channel, parent=made[2]))
    for task in reversed(made):
        ledger.skip(SECOND)
        await ledger.finish(task)
    for key, members in ((channel, (0, 1, 3, 4, 6)), (thread, (1, 4)), (child, (3, 4, 5))):
        wanted, oldest_first = listing.Filter(session=key), [made[number].task_id for number in members]
        assert [task.task_id for task in await ledger.read(listing.page, wanted, 9)] == oldest_first[::-1]
        assert [task.task_id for task in await ledger.read(listing.last_ended, wanted, 9)] == oldest_first
        assert [task.task_id for task in await ledger.read(listing.last_ended, wanted, 2)] == oldest_first[:2]
        assert await ledger.read(listing.count, wanted) == len(members)
        assert (await ledger.read(lookup.find, key)).task_id == oldest_first[-1]


async def test_a_channels_key_does_not_name_a_task_of_its_thread(ledger):
    channel = "agent:main:slack:channel:C1"
    own = await ledger.new(session_key=channel)
    await ledger.new(session_key=f"{channel}:thread:1.1")
    for to_change in (False, True):
        assert await ledger.read(lookup.find, channel, to_change=to_change) == own


async def test_a_result_is_backlog_until_it_is_delivered_and_then_a_delay_for_an_hour(ledger):
    await ledger.ended(to="telegram:111")
    ledger.skip(7 * SECOND)
    assert (await ledger.read(stats.queues))["notices"] == Queue(1, 7 * SECOND)
    assert await ledger.read(stats.recent_delays) == []
    await ledger.accept_at("telegram:111")
    assert set((await ledger.read(stats.queues)).values()) == {Queue(0, 0)}
    assert await ledger.read(stats.recent_delays) == [7 * SECOND]
    ledger.skip(HOUR)
    assert await ledger.read(stats.recent_delays) == []
