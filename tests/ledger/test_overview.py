"""Search, and the figures behind the metrics."""

from ledger import backlog, listing
from ledger.backlog import Queue
from ledger.tasks import Status
from ledger.timing import HOUR, SECOND


async def test_search_takes_its_text_literally(desk):
    sale = await desk.new("Émile's 50% Sale!")
    broken = await desk.ended("500 sales", status=Status.FAILED, error="no_space")
    for text, expected in (
        ("SALE", [broken, sale]),
        ("Émile", [sale]),
        ("50%", [sale]),
        ("!", [sale]),
        ("_", [broken]),
        (broken.task_id, [broken]),
    ):
        found = await desk.read(listing.page, listing.Filter(text=text), 10)
        assert [task.task_id for task in found] == [task.task_id for task in expected], text


async def test_a_result_is_backlog_until_it_is_delivered_and_then_a_delay_for_an_hour(desk):
    await desk.ended(to="telegram:111")
    desk.skip(7 * SECOND)
    assert (await desk.read(backlog.queues))["notices"] == Queue(1, 7 * SECOND)
    assert await desk.read(backlog.recent_delays) == []
    await desk.accept_at("telegram:111")
    assert set((await desk.read(backlog.queues)).values()) == {Queue(0, 0)}
    assert await desk.read(backlog.recent_delays) == [7 * SECOND]
    desk.skip(HOUR)
    assert await desk.read(backlog.recent_delays) == []
