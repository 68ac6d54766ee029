import io
from dataclasses import replace

import pytest
from aiohttp import web

from ledger import file_transfers
from ledger.addresses import Origin
from ledger.delivery import notices, system_events
from ledger.directory import direct_session
from ledger.flows import result_files
from ledger.tasks import timeline, transitions
from ledger.tasks.records import NotifyPolicy, Status
from ledger.tasks.transitions import Progress
from ledger.timing import HOUR, MINUTE
from taskbell_client.scrubbing import Scrubber
from tests.fakes.waiting import until
from tests.support.delivery import delivered, running_delivery
from tests.support.home import PLACES

REPEAT = "may be a repeat"


@pytest.fixture
def ledger(sqlite_ledger):
    return sqlite_ledger


def copies(fake, task):
    return [post for post in fake.posts if task.task_id in post.text and not post.file]


@pytest.mark.parametrize("fault", ["429", "500", "500_after_accept", "hang", "hang_after_accept", "drop_after_accept"])
async def test_after_any_fault_a_result_arrives_once_or_its_repeat_is_labelled(ledger, fake, places, fault):
    async with running_delivery(ledger, fake, send_timeout=1500):
        fake.fail_next(fault)
        task = await ledger.ended(to=places.thread)
        await delivered(ledger, task)
    labels = [REPEAT in post.text for post in copies(fake, task)]
    if fake.name != "telegram" or fault == "429":
        assert labels == [False]
    else:
        assert labels == ([False, True] if "accept" in fault else [True])
    assert {post.address for post in fake.posts} == {places.thread}


@pytest.mark.parametrize("history", ["readable", "denied"])
@pytest.mark.parametrize("platform", ["slack", "discord"])
async def test_a_send_cut_off_long_ago_is_read_back_or_else_labelled(ledger, fakes, platform, history):
    fake = fakes[platform]
    fake.nonce_seconds, fake.deny_history = 0, history == "denied"

    def then_time_passes():
        fake.fault = lambda: None
        ledger.skip(10 * MINUTE)
        return "drop_after_accept"

    async with running_delivery(ledger, fake, send_timeout=1000):
        fake.fault = then_time_passes
        task = await ledger.ended(to=PLACES[platform].chat)
        await delivered(ledger, task)
    assert [REPEAT in post.text for post in copies(fake, task)] == ([False] if history == "readable" else [False, True])


async def test_after_twenty_hours_of_outage_each_result_arrives_once_and_in_order(ledger, fake, places):
    async with running_delivery(ledger, fake):
        await fake.go_down()
        tasks = [await ledger.ended(to=places.chat) for _ in range(3)]
        await until(lambda: has_failed_twice(ledger, tasks[0]))
        ledger.skip(20 * HOUR)
        await fake.come_back()
        await delivered(ledger, *tasks)
    assert [[task.task_id for task in tasks if task.task_id in post.text] for post in fake.posts] == [
        [t.task_id] for t in tasks
    ]
    assert not any(REPEAT in post.text for post in fake.posts)


async def has_failed_twice(ledger, task):
    return any(event.repeats for event in await ledger.read(timeline.of, task.task_id))


async def test_five_hundred_results_draw_no_429_and_delay_no_other_chat(ledger, fake, places):
    fake.enforce_rates = True
    backlog = [await ledger.ended(f"job {number}", places.me) for number in range(500)]
    async with running_delivery(ledger, fake):
        await until(lambda: fake.posts)
        other = await ledger.ended(to=places.other_chat)
        await delivered(ledger, other)
        assert (await ledger.fresh(backlog[-1])).delivery_status == "pending"
        await delivered(ledger, backlog[-1], timeout=90)
    everything = "\n".join(post.text for post in fake.posts_to(places.me))
    positions = [everything.index(task.task_id) for task in backlog]
    assert positions == sorted(positions)
    assert all(everything.count(task.task_id) == 1 for task in backlog)
    assert (fake.rate_limited, len(fake.posts_to(places.me))) == (0, 25)


async def test_a_stuck_address_delays_no_other(ledger, fake, places):
    async with running_delivery(ledger, fake, send_timeout=HOUR):
        hung = []
        fake.fault = lambda: None if hung else hung.append(True) or "hang"
        stuck = await ledger.ended(to=places.chat)
        await until(lambda: hung)
        await delivered(ledger, await ledger.ended(to=places.other_chat))
        assert (await ledger.fresh(stuck)).delivery_status == "pending"
        await fake.go_down()


async def test_a_refused_result_reaches_its_requester_with_its_files(ledger, fake, places):
    fake.refuse(places.chat)
    async with running_delivery(ledger, fake):
        task = await ledger.started("deploy", places.chat, requester="ana")
        await file_transfers.store(ledger, task.task_id, "report.csv", io.BytesIO(b"a,b\n"))
        await ledger.finish(task, Status.FAILED, error="no capacity")
        await until(lambda: len(fake.posts) == 2)
    notice, upload = fake.posts_to(places.ana)
    assert f"Meant for {places.chat}" in notice.text
    assert ("no capacity" in notice.text, list(notice.buttons), upload.file) == (
        True,
        ["Details"],
        ("report.csv", b"a,b\n"),
    )


async def test_a_result_for_an_account_that_does_not_exist_goes_to_its_requester(ledger, fake, places):
    async with running_delivery(ledger, fake):
        await delivered(ledger, await ledger.ended(to=f"{places.chat}@typo"))
    assert [post.address for post in fake.posts] == [places.me]


async def test_only_a_failure_or_work_started_there_mentions_its_requester(ledger, fake, places):
    async with running_delivery(ledger, fake):
        for to, status, asked_in_chat in (
            (places.chat, Status.SUCCEEDED, False),
            (places.other_chat, Status.FAILED, False),
            (places.thread, Status.SUCCEEDED, True),
            (places.ana, Status.FAILED, False),
        ):
            await delivered(
                ledger, await ledger.ended(to=to, requester="ana", status=status, asked_in_chat=asked_in_chat)
            )
    ana = places.ana.rpartition(":")[2]
    assert [post.pings for post in fake.posts] == [[], [ana], [ana], []]


async def test_a_digest_mentions_each_requester_of_a_failure(ledger, fake, places):
    tasks = [await ledger.ended(to=places.chat, requester=name, status=Status.FAILED) for name in ["me"] + ["ana"] * 6]
    async with running_delivery(ledger, fake):
        await delivered(ledger, *tasks)
    assert [sorted(post.pings) for post in fake.posts] == [[dm.rpartition(":")[2] for dm in (places.me, places.ana)]]


async def test_one_stray_404_does_not_count_as_a_wrong_token(ledger, fakes):
    async with running_delivery(ledger, fakes["telegram"]):
        fakes["telegram"].fail_next(lambda: web.Response(status=404, text="<h1>Not Found</h1>"))
        await delivered(ledger, await ledger.ended(to="telegram:111"))
    assert len(fakes["telegram"].posts) == 1


async def test_a_live_card_is_edited_in_place_and_the_end_is_a_new_message(ledger, fake, places):
    async with running_delivery(ledger, fake, card_every=10):
        task = await ledger.started("train", places.thread, notify_policy=NotifyPolicy.STATE_CHANGES)
        card = await fake.wait_for_post(places.thread, "train")
        ledger.skip(MINUTE)
        for percent in range(1, 51):
            await ledger.change(transitions.advance, task, Progress(f"epoch {percent}", percent))
        await until(lambda: "epoch 50" in card.text)
        assert "▰▰▰▰▰▱▱▱▱▱ 50% · about " in card.text
        assert list(card.buttons) == ["Details", "Cancel"]
        await ledger.finish(task, summary="accuracy 0.93")
        await until(lambda: "succeeded" in card.text)
    assert card.edits < 20
    assert [("accuracy 0.93" in post.text, bool(post.buttons)) for post in fake.posts] == [(False, False), (True, True)]


async def test_a_live_card_whose_post_was_in_doubt_is_not_posted_twice(ledger, fakes):
    fake = fakes["slack"]
    async with running_delivery(ledger, fake, card_every=10, send_timeout=1000):
        fake.fail_next("drop_after_accept")
        await ledger.speak("slack:user:U1")
        task = await ledger.started("train", notify_policy=NotifyPolicy.STATE_CHANGES)
        await ledger.change(transitions.advance, task, Progress("one"))
        card = await fake.wait_for_post("slack:user:U1")
        await ledger.change(transitions.advance, task, Progress("two"))
        await until(lambda: "two" in card.text)
    assert fake.posts == [card]


async def test_no_card_is_posted_for_a_task_that_has_already_ended(ledger, fake, places):
    task = await ledger.ended(to=places.chat, notify_policy=NotifyPolicy.STATE_CHANGES)
    async with running_delivery(ledger, fake):
        await delivered(ledger, task)
        await until(lambda: ledger.read(lambda tx: tx.value("SELECT card_abandoned FROM task_delivery_state")))
    assert len(fake.posts) == 1


async def test_long_text_is_a_short_message_and_a_file(ledger, fake, places):
    summary = "\n".join(f"line {number}" for number in range(2000))
    async with running_delivery(ledger, fake):
        task = await ledger.ended(to=places.thread, summary=summary)
        await until(lambda: len(fake.posts) == 2)
    notice, upload = fake.posts_to(places.thread)
    assert len(notice.text) < 1100
    assert upload.file == (f"{task.task_id}.txt", f"{summary}\n".encode())


async def test_a_digests_files_come_after_it_and_a_late_file_follows(ledger, fake, places):
    tasks = [await ledger.started(to=places.chat) for _ in range(6)]
    await file_transfers.store(ledger, tasks[0].task_id, "early.txt", io.BytesIO(b"1"))
    for task in tasks:
        await ledger.finish(task)
    async with running_delivery(ledger, fake):
        await until(lambda: len(fake.posts) == 2)
        for _ in range(2):
            await file_transfers.store(ledger, tasks[1].task_id, "late.txt", io.BytesIO(b"2"))
        await until(lambda: len(fake.posts) == 4)
    assert "6 results" in fake.posts[0].text
    assert [post.file for post in fake.posts] == [None, ("early.txt", b"1"), None, ("late.txt", b"2")]
    assert len(await ledger.notices("kind = 'late_file'")) == 1


async def test_a_notice_that_cannot_be_composed_goes_plainly_and_holds_up_no_other(ledger, fakes, monkeypatch):
    fake, files_of = fakes["telegram"], result_files.of
    before, broken, after = [await ledger.finish(await ledger.started(to="telegram:111")) for _ in range(3)]

    async def with_a_bad_statement(tx, notice):
        return await (
            tx.rows("SELECT missing FROM nowhere") if notice.task_id == broken.task_id else files_of(tx, notice)
        )

    monkeypatch.setattr(result_files, "of", with_a_bad_statement)
    async with running_delivery(ledger, fake):
        await until(lambda: len(fake.posts) == 3)
    assert fake.posts == [post for task in (before, broken, after) for post in copies(fake, task)]
    assert ["could not make the whole message" in post.text for post in fake.posts] == [False, True, False]
    assert "succeeded" in fake.posts[1].text


async def test_a_file_that_the_platform_cannot_take_is_named_with_how_to_get_it(ledger, fakes):
    fake = fakes["discord"]
    async with running_delivery(ledger, fake):
        task = await ledger.started(to="discord:channel:200")
        await file_transfers.store(ledger, task.task_id, "big.bin", io.BytesIO(bytes(11 * 1024**2)))
        await ledger.finish(task)
        told = await fake.wait_for_post("discord:channel:200", "big.bin could not be sent")
    assert f"taskbell tasks log {task.task_id} --file big.bin" in told.text
    assert (await ledger.fresh(task)).delivery_status == "delivered"


async def test_an_upload_to_slack_that_cannot_be_settled_is_labelled(ledger, fakes):
    fake = fakes["slack"]
    async with running_delivery(ledger, fake, send_timeout=1000):
        task = await ledger.started(to="slack:channel:C1")
        await file_transfers.store(ledger, task.task_id, "a.txt", io.BytesIO(b"1"))
        faults = iter([None, "drop_after_accept"])
        fake.fault = lambda: next(faults, None)
        await ledger.finish(task)
        await until(lambda: len(fake.posts) == 3)
    assert [REPEAT in post.text for post in fake.posts] == [False, False, True]


async def test_a_group_that_migrated_unannounced_gets_its_result(ledger, fakes):
    fake = fakes["telegram"]
    async with running_delivery(ledger, fake):
        fake.migrate(-5, -1005, announce=False)
        await delivered(ledger, await ledger.ended(to="telegram:-5"))
    assert [(post.address, REPEAT in post.text) for post in fake.posts] == [("telegram:-1005", False)]


SECRET = "correct-horse-battery"
AWKWARD = [
    "*bold* _it_ ~s~ `code` ```fence``` <b>x</b> &amp; [click](https://elsewhere.example) <https://elsewhere.example|click>",
    "@everyone @here <!channel> <@U2> <@66> <@&1> <#200> @ana /tasks cancel",
    f"\x1b[31mred\x1b[0m \x07\x00 {SECRET[:9]}\x1b[0m{SECRET[9:]}",
    "\u202eשלום עולם مرحبا",
    "x" * 78 + "😀" * 2000,
    b"caf\xe9 \xff\xfe".decode(errors="surrogateescape"),
    "<&>*_`" * 200_000,
]


async def test_awkward_text_is_accepted_and_stays_text_alone_and_in_a_digest(ledger, fake, places):
    ledger.current_rules = replace(ledger.current_rules, scrub=Scrubber([SECRET]))
    chats = [
        places.chat.replace("123", f"7{n}").replace("C1", f"C7{n}").replace("200", f"7{n}") for n in range(len(AWKWARD))
    ]
    tasks = [
        await ledger.ended(text[:100_000], to, label=text, status=Status.CANCELLED, error=text)
        for text, chat in zip(AWKWARD, chats, strict=True)
        for to in (chat, places.me, places.me, places.me)
    ]
    async with running_delivery(ledger, fake):
        await delivered(ledger, *tasks)
    assert [(post.pings, post.markup) for post in fake.posts if post.pings or post.markup] == []
    shown = "".join(post.text + str(post.file) for post in fake.posts)
    assert not any(leak in shown for leak in (SECRET, "\x1b", "\x00", "\u202e"))
    assert "red" in fake.posts_to(chats[2])[0].text
    assert "שלום עולם" in fake.posts_to(chats[3])[0].text
    assert "Meant for" not in shown


async def test_events_that_come_together_leave_as_one_digest(ledger, fakes):
    fake = fakes["telegram"]
    await ledger.write(system_events.add, "disk at 91%", wakes=False)
    task = await ledger.ended("backup", summary="1.2 GiB")
    async with running_delivery(ledger, fake):
        await delivered(ledger, task)
    (digest,) = fake.posts
    assert all(words in digest.text for words in ("2 updates", "disk at 91%", "backup", task.task_id, "1.2 GiB"))


async def test_the_periodic_tick_posts_what_waited_for_it(ledger, fakes):
    await ledger.write(system_events.add, "no hurry", wakes=False)
    async with running_delivery(ledger, fakes["telegram"], heartbeat={"every": "200ms"}):
        assert await fakes["telegram"].wait_for_post("telegram:111", "no hurry")


async def test_active_hours_hold_back_the_tick_but_not_a_wake(ledger, fakes):
    fake = fakes["telegram"]
    async with running_delivery(
        ledger, fake, heartbeat={"active_hours": "22:00-06:00", "tz": "Asia/Tokyo"}
    ) as heartbeat:
        ledger.skip(-ledger.clock() % (24 * HOUR) + 3 * HOUR)  # Noon in Tokyo.
        await ledger.write(system_events.add, "for the night", wakes=False)
        await heartbeat.tick()
        assert len(await ledger.notices("state = 'queued'")) == 1
        await delivered(ledger, await ledger.ended(requester="ana"))
        ledger.skip(12 * HOUR)
        await heartbeat.tick()
        await fake.wait_for_post("telegram:111", "for the night")
        await heartbeat.tick()
    assert len(fake.posts) == 2


@pytest.mark.parametrize("ends_first", [False, True])
async def test_a_telegram_card_whose_answer_was_lost_never_claims_that_work_is_running(ledger, fakes, ends_first):
    fake = fakes["telegram"]
    async with running_delivery(ledger, fake, card_every=10, send_timeout=1000):
        fake.fail_next("hang_after_accept")
        task = await ledger.started("train", "telegram:111", notify_policy=NotifyPolicy.STATE_CHANGES)
        orphan = await fake.wait_for_post("telegram:111", "train")
        card = None if ends_first else await fake.wait_for_post("telegram:111", "running for")
        await delivered(ledger, await ledger.finish(task))
        await until(lambda: ends_first or "succeeded" in card.text)
    assert ("running" in orphan.text, list(orphan.buttons)) == (False, ["Details"])
    assert "Its result will come in a new message." in orphan.text


async def test_a_digest_marks_output_of_which_it_shows_only_the_last_line(ledger, fakes):
    for output in ("ALERT\nall else is fine", "one line"):
        payload = notices.NoticePayload("check", output=output)
        where = {"session_key": direct_session(ledger.rules().people.owner), "requester": ledger.rules().people.owner}
        await ledger.write(notices.enqueue, notices.NoticeKind.EVENT, payload, origin=Origin(), **where)
    async with running_delivery(ledger, fakes["telegram"]):
        digest = await fakes["telegram"].wait_for_post("telegram:111")
    assert ("… all else is fine" in digest.text, "… one line" in digest.text) == (True, False)
