"""No file holds up text, and no sender holds up another."""

import io

import pytest

from bot.operations import messages
from bot.operations.calls import Caller
from ledger import file_transfers
from ledger.delivery import outbox
from ledger.maintenance import sweep
from ledger.tasks.records import SERVICE, Status
from ledger.timing import DAY, MINUTE
from tests.fakes.waiting import until
from tests.ledger.test_pings import FAILURE, SUCCESS, Pinged, add_check
from tests.support.delivery import delivered, running_delivery
from tests.support.faults import UploadFault

TOKEN = {"created_by": "token:ci"}


@pytest.fixture
def ledger(sqlite_ledger):
    return sqlite_ledger


async def ended_with_files(ledger, to, *names, **details):
    task = await ledger.started(to=to, **details)
    for name in names:
        await file_transfers.store(ledger, task.task_id, name, io.BytesIO(name.encode()))
    return await ledger.finish(task)


def files_in(fake):
    return [post.file[0] for post in fake.posts if post.file]


@pytest.mark.parametrize("fault", ["502", "hang"])
async def test_text_passes_a_file_that_fails_and_stays_in_order(ledger, fake, places, fault):
    uploads = UploadFault(fake, fault)
    async with running_delivery(ledger, fake, send_timeout=1500):
        tasks = [await ended_with_files(ledger, places.chat, "report.csv")]
        await until(lambda: uploads.attempts)
        tasks += [await ledger.ended(to=places.chat) for _ in range(2)]
        await delivered(ledger, *tasks)
        assert [task.task_id in post.text for task, post in zip(tasks, fake.posts, strict=True)] == [True] * 3
        uploads.end()
        await until(lambda: files_in(fake))
    assert files_in(fake) == ["report.csv"]


async def test_a_limit_on_slacks_uploads_does_not_hold_its_text(ledger, fakes):
    uploads = UploadFault(fakes["slack"], "429")
    async with running_delivery(ledger, fakes["slack"]):
        task = await ended_with_files(ledger, "slack:channel:C1", "report.csv")
        await until(lambda: has_event(ledger, task, "send_failed"))
        await delivered(ledger, await ledger.ended(to="slack:channel:C1"))
    assert uploads.attempts == 1


async def has_event(ledger, task, kind):
    return kind in await ledger.events(task)


async def test_a_tokens_two_hundred_files_hold_up_neither_the_owners_failure_nor_their_file(ledger, fakes):
    fake, group = fakes["telegram"], "telegram:-100123"
    for _ in range(4):
        await ended_with_files(ledger, group, *(f"{number}.txt" for number in range(50)), **TOKEN)
    async with running_delivery(ledger, fake):
        await until(lambda: files_in(fake))
        failure = await ledger.started("deploy", group)
        await file_transfers.store(ledger, failure.task_id, "mine.txt", io.BytesIO(b"1"))
        await ledger.finish(failure, Status.FAILED)
        before = len(fake.posts)
        await until(lambda: "mine.txt" in files_in(fake), 40)
    since = fake.posts[before:]
    assert any(failure.task_id in post.text and not post.file for post in since[:2])
    assert any(post.file and post.file[0] == "mine.txt" for post in since[:3])


async def test_a_flood_of_results_does_not_hold_up_another_senders(ledger, fakes):
    fake, group = fakes["telegram"], "telegram:-100123"
    for _ in range(200):
        await ledger.ended(to=group, **TOKEN)
    async with running_delivery(ledger, fake):
        await until(lambda: fake.posts)
        others = [await ledger.ended(to=group, requester=name, status=Status.FAILED) for name in ("me", "ana")]
        before = len(fake.posts)
        await delivered(ledger, *others)
    next_three = "".join(post.text for post in fake.posts[before : before + 3])
    assert all(task.task_id in next_three for task in others)


async def test_a_file_that_always_fails_lets_the_next_one_go(ledger, fakes):
    fake = fakes["discord"]
    async with running_delivery(ledger, fake):
        faults = iter([None, "500", "500", "500"])
        fake.fault = lambda: next(faults, None)
        await ended_with_files(ledger, "discord:channel:200", "bad.bin", "good.txt")
        await until(lambda: len(files_in(fake)) == 2, 60)
    assert files_in(fake) == ["good.txt", "bad.bin"]


async def test_a_file_that_has_failed_for_a_day_is_named_with_how_to_get_it(ledger, fakes):
    fake, chat = fakes["discord"], "discord:channel:200"
    uploads = UploadFault(fake, "502")
    async with running_delivery(ledger, fake):
        task = await ended_with_files(ledger, chat, "report.csv")
        await until(lambda: uploads.attempts)
        ledger.skip(DAY + MINUTE)

        async def told_after_a_sweep():
            await ledger.write(sweep.settle_deliveries)
            return fake.posts[1:]

        (told,) = await until(told_after_a_sweep)
    assert "its upload has failed for 1d" in told.text
    assert f"taskbell tasks log {task.task_id} --file report.csv" in told.text
    assert await ledger.read(outbox.files_due) == {}


async def test_a_result_does_not_pass_what_its_command_said(ledger, fakes):
    task = await ledger.started(to="discord:channel:200", created_by=SERVICE)
    for number in range(6):
        await ledger.write(messages.send, Caller(), messages.Send(text=f"Line {number}.", taskId=task.task_id), None)
    await ledger.finish(task)
    async with running_delivery(ledger, fakes["discord"]):
        await delivered(ledger, task)
    assert ["Line" in post.text for post in fakes["discord"].posts] == [True] * 6 + [False]


async def test_a_flood_of_messages_does_not_hold_up_another_senders_result(ledger, fakes):
    fake, group = fakes["telegram"], "telegram:-100123"
    for number in range(40):
        await ledger.write(messages.send, Caller(), messages.Send(text=f"Line {number}.", to=group), None)
    async with running_delivery(ledger, fake):
        await until(lambda: fake.posts)
        failure = await ledger.ended(to=group, requester="ana", status=Status.FAILED)
        before = len(fake.posts)
        await delivered(ledger, failure)
    assert any(failure.task_id in post.text for post in fake.posts[before : before + 3])
    lines = [post.text for post in fake.posts if "Line" in post.text]
    assert lines == [f"Line {number}." for number in range(len(lines))]


async def test_a_check_that_flaps_does_not_hold_up_another_senders_result(ledger, fakes):
    fake, group = fakes["telegram"], "telegram:-100123"
    check = Pinged(ledger, await add_check(ledger, to=group))
    for ping in (FAILURE, SUCCESS) * 15:
        await check.ping(ping)
    assert len(await check.told()) == 30
    async with running_delivery(ledger, fake):
        await until(lambda: fake.posts)
        failure = await ledger.ended(to=group, status=Status.FAILED)
        before = len(fake.posts)
        await delivered(ledger, failure)
    assert any(failure.task_id in post.text for post in fake.posts[before : before + 3])
