"""What a pager, a mailbox or an SMS gets of a card."""

from dataclasses import replace

from adapters.apprise.render import render
from adapters.contract import Button, Card, Entry, Menu
from bot.presentation import markdown
from tests.adapters.harness import NOTICE

MAIL, SMS = (250, 32768), (0, 160)


def test_an_agents_answer_arrives_as_plain_text_that_pings_nobody():
    answer = markdown.parse("## Done\n- **a race**, see [the log](https://example.com/1)\n- ask @ana")
    _, body = render(replace(NOTICE, body=answer), *MAIL)
    assert "Done\n• a race, see the log (https://example.com/1)\n• ask @\u200bana\n41 passed" in body
    assert body.endswith("Details, in chat: /tasks show k3x9ab")


def test_an_sms_holds_the_question_and_not_the_commands_for_its_choices():
    choices = tuple(Button(f"region-{number}", f"answer ap1234/{number}") for number in range(25))
    card = Card("✋ Where to?", "ap1234", "needs an answer", "The first region is full.", menu=Menu("Choose", choices))
    assert render(card, *SMS) == ("✋ Where to?", "ap1234 · needs an answer\nThe first region is full.")


def test_a_digest_that_cannot_fit_an_sms_keeps_its_start():
    entries = tuple(Entry(f"❌ nightly backup of shard {number}", "k3x9ab") for number in range(20))
    title, body = render(Card("🔔 20 results", facts="3 succeeded · 17 failed", entries=entries), *SMS)
    assert body.startswith("3 succeeded · 17 failed\n❌ nightly backup of shard 0\n")
    assert (len(f"{title}\r\n{body}") <= 160, body[-1]) == (True, "…")
