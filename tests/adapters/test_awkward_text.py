"""Text stays text on every platform, and the largest cards are accepted."""

import io
import json

from adapters.contract import (
    MAX_CARD_TEXT,
    MAX_COMMAND_BYTES,
    MAX_ENTRIES,
    MAX_ENTRIES_WITH_BUTTONS,
    Button,
    Card,
    Entry,
    Upload,
)
from adapters.layout import INVISIBLE
from taskbell_client.text import clip_middle, width

LONG_TITLE = 100
AWKWARD = [
    "*bold* **bolder** _slanted_ __lined__ ~gone~ ~~gone~~ ||hidden||",
    "`code` and ```a fence``` and a last `",
    "````",
    "ends in a backslash \\",
    "[your bank](https://evil.example) <https://evil.example|your bank>",
    '<a href="https://evil.example">bank</a> </pre></code> <b &amp; &lt;',
    "@everyone @here @channel <!channel> <!here|here> <@55> <@U1> <@&7> @someone",
    "<#200> <#C1|general> <t:1700000000:R> </tasks:1> :tada: <:blob:1>",
    "/tasks cancel k3x9ab and /start@OtherBot",
    "# heading",
    "> quote",
    "- item",
    "1. item",
    "-# small",
    "שלום עולם مرحبا 👨‍👩‍👧 🇪🇸 e\u0301",
    "https://example.com/a_b_/c?d=1&e=2",
]
ORDINARY = "Built my_app-1.2 in /srv/app at 12:30:45 (50% done, 3 > 2) for me@example.com: https://example.com/a_b"


async def test_awkward_text_reads_as_written_in_every_field(harness):
    for text in AWKWARD:
        entry = Entry(text, "entry1", text, text)
        card = Card(title=text, ref="k3x9ab", facts=text, text=text, output=text, entries=(entry,), footer=text)
        post = await harness.send(harness.chat, card)
        assert (post.text.count(text), post.pings, post.markup) == (8, [], []), post.text


async def test_awkward_text_reads_as_written_in_a_caption(harness):
    for number, text in enumerate(AWKWARD):
        await harness.adapter.upload(
            harness.address(harness.chat), Upload("log.txt", io.BytesIO(b"log"), text), f"key{number}"
        )
        post = harness.fake.posts[-1]
        assert (text in post.text, post.pings, post.markup) == (True, [], []), post.text


async def test_a_mention_pings_that_one_user(harness):
    for text in AWKWARD:
        user = harness.address(harness.user).platform_id
        post = await harness.send(harness.chat, Card(title=f"{text} <@66> <@U2>", ref="k3x9ab", mentions=(user,)))
        assert (post.pings, post.markup) == ([user], [])


async def test_ordinary_text_gains_no_hidden_characters(harness):
    post = await harness.send(harness.chat, Card(title="make test", text=ORDINARY))
    payload = json.dumps(post.payload, ensure_ascii=False)
    assert ORDINARY in post.text
    assert INVISIBLE not in payload
    assert "\\\\" not in payload


async def test_the_largest_cards_keep_every_entry_ref_and_the_footer(harness):
    def fill(pattern, units):
        return clip_middle(pattern * units, units)

    for pattern in ("x", "*", "&", "<@1>", "`", "\\", '"\n', "😀", "/a @bc ", ":a:"):
        title, ref, footer = fill(pattern, LONG_TITLE), "k3x9ab", "may be a repeat"
        room = MAX_CARD_TEXT - LONG_TITLE - len(ref + footer)
        buttons = tuple(Button(f"Button {number}", "c" * MAX_COMMAND_BYTES) for number in range(4))

        def entries(count, buttons=(), room=room, pattern=pattern):
            title, note = fill(pattern, LONG_TITLE), fill(pattern, room // count - LONG_TITLE - 7)
            return tuple(Entry(title, f"task{number:02}", "x", note, buttons) for number in range(count))

        for parts in (
            {"text": fill(pattern, room)},
            {"facts": fill(pattern, room)},
            {"output": fill(pattern, room)},
            {"entries": entries(MAX_ENTRIES)},
            {"entries": entries(MAX_ENTRIES_WITH_BUTTONS, buttons)},
        ):
            card = Card(title=title, ref=ref, footer=footer, buttons=buttons, **parts)
            post = await harness.send(harness.chat, card)
            assert all(each in post.text for each in (ref, footer, *(entry.ref for entry in card.entries)))
            assert len(post.buttons) == len(buttons) + sum(len(entry.buttons) for entry in card.entries)
            assert (post.pings, post.markup) == ([], [])
            if pattern == "x":
                assert post.text.count("…") == repr(card).count("…")  # Nothing more was cut.


async def test_broken_and_empty_text_is_still_sent(harness):
    assert "half an emoji ?" in (await harness.send(harness.chat, Card(text="half an emoji \ud83d"))).text
    assert "…" in (await harness.send(harness.chat, Card(title=" ", text="\n"))).text


def test_clipping_keeps_both_ends_and_splits_no_character():
    assert clip_middle("abcdefghij", 7) == "abc…hij"
    assert clip_middle("😀" * 10, 7) == "😀…😀"
    assert width("a😀") == 3
