"""What every adapter promises about posting."""

import asyncio
import io
import os
import threading
import time

import pytest

from adapters.contract import Card, Failure, SendError, Upload
from tests.adapters.harness import BOARD, NOTICE, AdapterHarness, failure_of
from tests.fakes.platform import Exchange
from tests.fakes.waiting import until

LOG = Upload("log.txt", io.BytesIO(b"line 1\n\x00\xff"), "make test · k3x9ab")


async def test_a_card_arrives_whole_in_a_dm_a_chat_and_a_thread(harness):
    for place in (harness.user, harness.chat, harness.thread):
        post = await harness.send(place)
        assert post.address == place
        assert "✅ make test\nk3x9ab · succeeded in 2m 5s\n41 passed\nmay be a repeat" in post.text
        assert post.buttons == {"Details": "show k3x9ab"}
        assert (post.pings, post.is_reply, post.private) == ([], False, False)


async def test_a_board_has_buttons_for_each_entry(harness):
    post = await harness.send(harness.chat, BOARD)
    assert len(post.buttons) == 11
    assert post.buttons["Cancel task05"] == "cancel task05"
    assert post.buttons["Refresh"] == ""


async def test_an_edit_replaces_text_and_buttons_and_can_be_repeated(harness):
    for place in (harness.user, harness.thread):
        address = harness.address(place)
        message_id = await harness.adapter.send(address, NOTICE, f"key{len(harness.fake.posts)}")
        await harness.adapter.edit(address, message_id, Card(text="over"))
        await harness.adapter.edit(address, message_id, Card(text="over"))
        (post,) = harness.fake.posts_to(place)
        assert (post.text, post.buttons, post.edits) == ("over", {}, 1)


async def test_a_message_that_is_gone_cannot_be_edited(harness):
    address = harness.address(harness.chat)
    message_id = await harness.adapter.send(address, NOTICE, "key")
    error = await failure_of(harness.adapter.edit(address, message_id + "9", NOTICE))
    assert error.failure is Failure.PERMANENT


async def test_an_upload_keeps_its_place_bytes_and_caption(harness):
    for number, place in enumerate((harness.user, harness.thread)):
        await harness.adapter.upload(harness.address(place), LOG, f"key{number}")
        (post,) = harness.fake.posts_to(place)
        assert post.file == (LOG.name, LOG.file.getvalue())
        assert LOG.caption in post.text


async def test_an_upload_is_read_in_pieces_off_the_event_loop_and_can_be_sent_again(harness):
    reads = []

    class WatchedFile(io.BytesIO):
        def read(self, size=-1):
            piece = super().read(size)
            reads.append((threading.current_thread(), len(piece)))
            return piece

    data = os.urandom(3 * 1024**2 + 1)
    upload = Upload("big.bin", WatchedFile(data), "")
    for key in ("first", "second"):
        await harness.adapter.upload(harness.address(harness.chat), upload, key)
    assert [post.file == ("big.bin", data) for post in harness.fake.posts] == [True, True]
    assert max(size for _, size in reads) <= 256 * 1024
    assert threading.current_thread() not in {thread for thread, _ in reads}


async def test_a_hanging_upload_holds_up_no_text_in_its_chat(harness):
    harness.fake.fail_next("hang_after_accept")
    hanging = asyncio.create_task(harness.adapter.upload(harness.address(harness.chat), LOG, "file"))
    await until(lambda: harness.fake.posts)
    assert (await harness.send(harness.chat)).file is None
    assert not hanging.done()
    hanging.cancel()


async def test_a_refusal_is_permanent(harness):
    for place in (harness.user, harness.thread):
        harness.fake.refuse(place)
        assert (await failure_of(harness.send(place))).failure is Failure.PERMANENT
        assert (
            await failure_of(harness.adapter.upload(harness.address(place), LOG, "key"))
        ).failure is Failure.PERMANENT
    assert harness.fake.posts == []


@pytest.mark.parametrize(("fault", "posts"), [("500", 0), ("500_after_accept", 1), ("drop_after_accept", 1)])
async def test_a_doubtful_outcome_is_unknown_and_never_repeated(harness, fault, posts):
    harness.fake.fail_next(fault, fault)
    assert (await failure_of(harness.send(harness.chat))).failure is Failure.UNKNOWN
    assert (
        await failure_of(harness.adapter.upload(harness.address(harness.chat), LOG, "file"))
    ).failure is Failure.UNKNOWN
    assert len(harness.fake.posts) == 2 * posts


async def test_a_rate_limit_is_transient_and_names_the_wait(harness):
    harness.fake.enforce_rates = True
    with pytest.raises(SendError, match="rate limit") as caught:
        for _ in range(50):
            await harness.send(harness.user)
    assert caught.value.failure is Failure.TRANSIENT
    assert caught.value.retry_after > 0
    assert harness.fake.rate_limited == 1


async def test_a_platform_that_just_went_down_is_transient(harness):
    await harness.send(harness.user)
    await harness.fake.go_down()
    assert (await failure_of(harness.send(harness.user))).failure is Failure.TRANSIENT
    assert (
        await failure_of(harness.adapter.upload(harness.address(harness.user), LOG, "key"))
    ).failure is Failure.TRANSIENT


@pytest.mark.parametrize("harness", ["slack", "discord"], indirect=True)
async def test_a_connection_that_never_opens_is_transient(harness, monkeypatch):
    monkeypatch.setattr("adapters.network.CONNECT_SECONDS", 0.01)
    monkeypatch.setattr("aiohttp.TCPConnector.connect", lambda *args, **kwargs: asyncio.Future())
    assert (await failure_of(harness.send(harness.chat))).failure is Failure.TRANSIENT


async def test_a_hanging_send_holds_up_no_other_chat_and_can_be_abandoned(harness):
    harness.fake.fail_next("hang_after_accept")
    hanging = asyncio.create_task(harness.send(harness.chat))
    await until(lambda: harness.fake.posts)
    await harness.send(harness.user)
    hanging.cancel()
    await asyncio.wait([hanging])
    await harness.send(harness.chat)
    assert [post.address for post in harness.fake.posts] == [harness.chat, harness.user, harness.chat]


@pytest.mark.parametrize("harness", ["slack", "discord"], indirect=True)
class TestReadingBack:
    async def test_what_was_sent_is_found_after_a_restart_and_can_be_edited(self, harness):
        places = (harness.user, harness.chat, harness.thread)
        for number, place in enumerate(places):
            harness.fake.fail_next("drop_after_accept")
            await failure_of(harness.send(place, key=f"key{number}"))
        await harness.stop()
        async with AdapterHarness(harness.fake) as restarted:
            for number, place in enumerate(places):
                address = harness.address(place)
                assert await restarted.adapter.find(address, "other", 0) is None
                await restarted.adapter.edit(address, await restarted.adapter.find(address, f"key{number}", 0), BOARD)
        assert [post.edits for post in harness.fake.posts] == [1, 1, 1]

    async def test_later_pages_are_read_although_our_clock_is_ahead(self, harness):
        def chatter(address):
            for _ in range(210):
                harness.fake.message_event(Exchange(address, harness.address(harness.user).platform_id), "chatter")

        for key, place in (("first", harness.chat), ("second", harness.thread)):
            address = harness.address(place)
            chatter(address)
            message_id = await harness.adapter.send(address, NOTICE, key)
            chatter(address)
            assert await harness.adapter.find(address, key, int((time.time() + 300) * 1000)) == message_id

    async def test_a_denied_history_will_not_tell(self, harness):
        await harness.send(harness.chat, key="key")
        harness.fake.deny_history = True
        assert (
            await failure_of(harness.adapter.find(harness.address(harness.chat), "key", 0))
        ).failure is Failure.PERMANENT

    async def test_an_outage_settles_nothing(self, harness):
        await harness.fake.go_down()
        assert (
            await failure_of(harness.adapter.find(harness.address(harness.chat), "key", 0))
        ).failure is Failure.TRANSIENT
