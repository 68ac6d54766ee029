import io

from ledger import file_transfers
from tests.fakes.pictures import png
from tests.fakes.waiting import until
from tests.support.delivery import running_delivery


async def test_a_picture_that_is_attached_to_a_result_shows_as_one(sqlite_ledger, fake, places):
    task = await sqlite_ledger.started(to=places.chat)
    await file_transfers.store(sqlite_ledger, task.task_id, "loss.png", io.BytesIO(png()))
    await sqlite_ledger.finish(task)
    async with running_delivery(sqlite_ledger, fake):
        await until(lambda: len(fake.posts) == 2)
    assert [(post.is_picture, post.file) for post in fake.posts] == [(False, None), (True, ("loss.png", png()))]
