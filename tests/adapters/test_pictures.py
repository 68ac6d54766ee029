import io

import pytest

from adapters.contract import Upload
from tests.adapters.harness import running
from tests.fakes.pictures import png

GIF = b"GIF89a\x01\x00\x01\x00\x00\x00\x00,\x00\x00\x00\x00\x01\x00\x01\x00\x00\x02\x02D\x01\x00;"


async def uploaded(harness, name, data):
    before = len(harness.fake.posts)
    await harness.adapter.upload(harness.address(harness.thread), Upload(name, io.BytesIO(data), "loss"), f"k{before}")
    [post] = harness.fake.posts[before:]
    assert (post.file[1], post.address, harness.fake.violations) == (data, harness.thread, [])
    assert "loss" in post.text
    return post


async def test_a_picture_shows_whatever_its_name_and_no_other_file_does(harness):
    for name, data in (("loss.png", png()), ("Übersicht 2.PNG", png()), ("plot", png()), ("run.gif", GIF)):
        assert (await uploaded(harness, name, data)).is_picture, name
    for name, data in (("notes.png", b"not a picture"), ("plot.svg", b"<svg/>")):
        post = await uploaded(harness, name, data)
        assert (post.is_picture, post.file[0]) == (False, name)


@pytest.mark.parametrize(
    "data",
    [png(2100, 100), png(9600, 500), png()[:30], png() + bytes(10_500_000)],
    ids=["narrow", "wide", "cut", "big"],
)
async def test_a_picture_that_telegram_refuses_arrives_as_a_file(data):
    async with running("telegram") as harness:
        post = await uploaded(harness, "loss.png", data)
        assert (post.is_picture, post.file[0]) == (False, "loss.png")
