import asyncio

import pytest

from adapters.contract import Failure, PlatformLimits, Rate, SendError
from bot.delivery.answers import MAX_WAITING_ANSWERS, AnswerPacer
from bot.delivery.rate_limit import RateLimiter
from ledger.addresses import Address

CHAT, OTHER = map(Address.parse, ("telegram:-1", "telegram:-2"))


async def answer(answers, place, sent, what):
    async with answers.paced(place):
        sent.append(what)


async def test_a_429_on_an_answer_holds_its_chat_and_no_more_than_twenty_answers_wait():
    rate_limiter, sent = RateLimiter(PlatformLimits()), []
    answers = AnswerPacer(rate_limiter)
    with pytest.raises(SendError):
        async with answers.paced(CHAT):
            raise SendError(Failure.TRANSIENT, "flood wait", retry_after=600)
    assert rate_limiter.seconds_until_free(CHAT) > 500
    waiting = [asyncio.create_task(answer(answers, CHAT, sent, "held")) for _ in range(MAX_WAITING_ANSWERS)]
    await asyncio.sleep(0)
    with pytest.raises(SendError, match="20 answers already wait"):
        await answer(answers, CHAT, sent, "one too many")
    await answer(answers, OTHER, sent, "elsewhere")
    assert sent == ["elsewhere"]
    for task in waiting:
        task.cancel()
    await asyncio.wait(waiting)


async def test_answers_leave_in_order_and_none_waits_for_an_upload():
    answers, sent = AnswerPacer(RateLimiter(PlatformLimits(per_chat=(Rate(1, 0.01),)))), []
    async with answers.paced(CHAT, uploading=True):
        await asyncio.gather(*(answer(answers, CHAT, sent, number) for number in range(3)))
    assert sent == [0, 1, 2]
