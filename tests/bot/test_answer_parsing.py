"""What an agent's Markdown may cost."""

import threading

from adapters.prose import as_text
from bot.presentation import markdown
from ledger.addresses import Origin
from ledger.delivery import notices
from ledger.directory import direct_session
from tests.support.delivery import running_delivery


async def test_answers_are_parsed_outside_the_write_and_off_the_event_loop(ledger, fakes, monkeypatch):
    threads, parse, owner = [], markdown.parse, ledger.rules().people.owner
    monkeypatch.setattr(markdown, "parse", lambda *given: threads.append(threading.current_thread()) or parse(*given))
    for text in ("It was **a race**", "It was *a leak*"):
        payload = notices.NoticePayload("answer", text=text, is_markdown=True)
        where = {"session_key": direct_session(owner), "requester": owner, "origin": Origin()}
        await ledger.write(notices.enqueue, notices.NoticeKind.EVENT, payload, **where)
    async with running_delivery(ledger, fakes["telegram"]):
        assert "It was a race" in (await fakes["telegram"].wait_for_post("telegram:111", "It was a leak")).text
    assert (len(threads), threading.main_thread() in threads) == (2, False)


def test_a_table_that_is_nearly_all_padding_stays_text():
    header = "|a" * 100 + "|\n" + "|-" * 100 + "|\n"
    assert "|-|-|" in as_text(markdown.parse(header + "x\n" * 7000))
    assert "|-|-|" not in as_text(markdown.parse(header + ("|x" * 100 + "|\n") * 50))
