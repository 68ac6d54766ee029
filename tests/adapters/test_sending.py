"""What every adapter promises about posting."""

import asyncio
import io
import os
import threading
import time

import pytest

from adapters.contract import Card, Failure, SendError, Upload
from tests.adapters.harness import BOARD, NOTICE, Bench, failure_of
from tests.fakes.platform import Exchange
from tests.fakes.waiting import until

LOG = Upload("log.txt", io.BytesIO(b"line 1\n\x00\xff"), "make test · k3x9ab")


async def test_a_card_arrives_whole_in_a_dm_a_chat_and_a_thread(bench):
    for place in (bench.user, bench.chat, bench.thread):
        post = await bench.send(place)
        assert post.address == place
        assert "✅ make test\nk3x9ab · succeeded in 2m 5s\n41 passed\nmay be a repeat" in post.text
        assert post.buttons == {"Details": "show k3x9ab"}
        assert (post.pings, post.is_reply, post.private) == ([], False, False)


async def test_a_board_has_buttons_for_each_entry(bench):
    post = await bench.send(bench.chat, BOARD)
    assert len(post.buttons) == 11
    assert post.buttons["Cancel task05"] == "cancel task05"
    assert post.buttons["Refresh"] == ""


async def test_an_edit_replaces_text_and_buttons_and_can_be_repeated(bench):
    for place in (bench.user, bench.thread):
        address = bench.address(place)
        message_id = await bench.adapter.send(address, NOTICE, f"key{len(bench.fake.posts)}")
        await bench.adapter.edit(address, message_id, Card(text="over"))
        await bench.adapter.edit(address, message_id, Card(text="over"))
        (post,) = bench.fake.posts_to(place)
        assert (post.text, post.buttons, post.edits) == ("over", {}, 1)


async def test_a_message_that_is_gone_cannot_be_edited(bench):
    address = bench.address(bench.chat)
    message_id = await bench.adapter.send(address, NOTICE, "key")
    error = await failure_of(bench.adapter.edit(address, message_id + "9", NOTICE))
    assert error.failure is Failure.PERMANENT


async def test_an_upload_keeps_its_place_bytes_and_caption(bench):
    for number, place in enumerate((bench.user, bench.thread)):
        await bench.adapter.upload(bench.address(place), LOG, f"key{number}")
        (post,) = bench.fake.posts_to(place)
        assert post.file == (LOG.name, LOG.file.getvalue())
        assert LOG.caption in post.text


async def test_an_upload_is_read_in_pieces_off_the_event_loop_and_can_be_sent_again(bench):
    reads = []

    class WatchedFile(io.BytesIO):
        def read(self, size=-1):
            piece = super().read(size)
            reads.append((threading.current_thread(), len(piece)))
            return piece

    data = os.urandom(3 * 1024**2 + 1)
    upload = Upload("big.bin", WatchedFile(data), "")
    for key in ("first", "second"):
        await bench.adapter.upload(bench.address(bench.chat), upload, key)
    assert [post.file == ("big.bin", data) for post in bench.fake.posts] == [True, True]
    assert max(size for _, size in reads) <= 256 * 1024
    assert threading.current_thread() not in {thread for thread, _ in reads}


async def test_a_hanging_upload_holds_up_no_text_in_its_chat(bench):
    bench.fake.fail_next("hang_after_accept")
    hanging = asyncio.create_task(bench.adapter.upload(bench.address(bench.chat), LOG, "file"))
    await until(lambda: bench.fake.posts)
    assert (await bench.send(bench.chat)).file is None
    assert not hanging.done()
    hanging.cancel()


async def test_a_refusal_is_permanent(bench):
    for place in (bench.user, bench.thread):
        bench.fake.refuse(place)
        assert (await failure_of(bench.send(place))).failure is Failure.PERMANENT
        assert (await failure_of(bench.adapter.upload(bench.address(place), LOG, "key"))).failure is Failure.PERMANENT
    assert bench.fake.posts == []


@pytest.mark.parametrize(("fault", "posts"), [("500", 0), ("500_after_accept", 1), ("drop_after_accept", 1)])
async def test_a_doubtful_outcome_is_unknown_and_never_repeated(bench, fault, posts):
    bench.fake.fail_next(fault, fault)
    assert (await failure_of(bench.send(bench.chat))).failure is Failure.UNKNOWN
    assert (await failure_of(bench.adapter.upload(bench.address(bench.chat), LOG, "file"))).failure is Failure.UNKNOWN
    assert len(bench.fake.posts) == 2 * posts


async def test_a_rate_limit_is_transient_and_names_the_wait(bench):
    bench.fake.enforce_rates = True
    with pytest.raises(SendError, match="rate limit") as caught:
        for _ in range(50):
            await bench.send(bench.user)
    assert caught.value.failure is Failure.TRANSIENT
    assert caught.value.retry_after > 0
    assert bench.fake.rate_limited == 1


async def test_a_platform_that_just_went_down_is_transient(bench):
    await bench.send(bench.user)
    await bench.fake.go_down()
    assert (await failure_of(bench.send(bench.user))).failure is Failure.TRANSIENT
    assert (await failure_of(bench.adapter.upload(bench.address(bench.user), LOG, "key"))).failure is Failure.TRANSIENT


@pytest.mark.parametrize("bench", ["slack", "discord"], indirect=True)
async def test_a_connection_that_never_opens_is_transient(bench, monkeypatch):
    monkeypatch.setattr("adapters.network.CONNECT_SECONDS", 0.01)
    monkeypatch.setattr("aiohttp.TCPConnector.connect", lambda *args, **kwargs: asyncio.Future())
    assert (await failure_of(bench.send(bench.chat))).failure is Failure.TRANSIENT


async def test_a_hanging_send_holds_up_no_other_chat_and_can_be_abandoned(bench):
    bench.fake.fail_next("hang_after_accept")
    hanging = asyncio.create_task(bench.send(bench.chat))
    await until(lambda: bench.fake.posts)
    await bench.send(bench.user)
    hanging.cancel()
    await asyncio.wait([hanging])
    await bench.send(bench.chat)
    assert [post.address for post in bench.fake.posts] == [bench.chat, bench.user, bench.chat]


@pytest.mark.parametrize("bench", ["slack", "discord"], indirect=True)
class TestReadingBack:
    async def test_what_was_sent_is_found_after_a_restart_and_can_be_edited(self, bench):
        places = (bench.user, bench.chat, bench.thread)
        for number, place in enumerate(places):
            bench.fake.fail_next("drop_after_accept")
            await failure_of(bench.send(place, key=f"key{number}"))
        await bench.stop()
        async with Bench(bench.fake) as restarted:
            for number, place in enumerate(places):
                address = bench.address(place)
                assert await restarted.adapter.find(address, "other", 0) is None
                await restarted.adapter.edit(address, await restarted.adapter.find(address, f"key{number}", 0), BOARD)
        assert [post.edits for post in bench.fake.posts] == [1, 1, 1]

    async def test_later_pages_are_read_although_our_clock_is_ahead(self, bench):
        def chatter(address):
            for _ in range(210):
                bench.fake.message_event(Exchange(address, bench.address(bench.user).platform_id), "chatter")

        for key, place in (("first", bench.chat), ("second", bench.thread)):
            address = bench.address(place)
            chatter(address)
            message_id = await bench.adapter.send(address, NOTICE, key)
            chatter(address)
            assert await bench.adapter.find(address, key, int((time.time() + 300) * 1000)) == message_id

    async def test_a_denied_history_will_not_tell(self, bench):
        await bench.send(bench.chat, key="key")
        bench.fake.deny_history = True
        assert (await failure_of(bench.adapter.find(bench.address(bench.chat), "key", 0))).failure is Failure.PERMANENT

    async def test_an_outage_settles_nothing(self, bench):
        await bench.fake.go_down()
        assert (await failure_of(bench.adapter.find(bench.address(bench.chat), "key", 0))).failure is Failure.TRANSIENT
