"""The card of work that a person has just started in a chat is their answer, so it does not wait as edits do."""

from adapters.contract import PlatformLimits, Rate
from adapters.telegram.adapter import TelegramAdapter
from ledger.addresses import Origin
from ledger.tasks import creation
from ledger.tasks.creation import NewTask
from ledger.tasks.ownership import Requester
from ledger.tasks.records import NotifyPolicy
from tests.support.delivery import delivered, running_delivery

GROUP = "telegram:-100123"


async def test_a_card_that_was_asked_for_passes_those_that_wait_in_a_busy_group(sqlite_ledger, fakes, monkeypatch):
    async def start(title, **details):
        new = NewTask(title, Requester(origin=Origin.parse(GROUP), **details), notify_policy=NotifyPolicy.STATE_CHANGES)
        await ledger.write(creation.create, new)

    ledger, fake = sqlite_ledger, fakes["telegram"]
    monkeypatch.setattr(TelegramAdapter, "limits", PlatformLimits(per_chat=(Rate(1, 1), Rate(3, 600))))
    async with running_delivery(ledger, fake):
        await delivered(ledger, await ledger.ended(to=GROUP))
        await start("reported")
        await start("tapped", asked_in_chat=True)
        await fake.wait_for_post(GROUP, "tapped")
    assert not any("reported" in post.text for post in fake.posts)
