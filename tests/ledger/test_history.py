"""The record of who did what, on both stores."""

from dataclasses import replace

from ledger.directory import UNCLAIMED
from ledger.maintenance import sweep
from ledger.people import guests, history
from ledger.people.history import TERMINAL, Action, Author
from ledger.timing import DAY
from taskbell_client.scrubbing import Scrubber
from tests.support.ledgers import ANA, ME, person


async def test_it_is_kept_for_400_days_and_paged_without_gaps(ledger):
    for number in range(3):
        await ledger.write(history.record, Action.START, TERMINAL, str(number), job="Über")
    await ledger.write(guests.remember, "telegram:999", "Zoe")
    first = await ledger.read(history.page, 2, job="über", by="me")
    assert [entry.title for entry in first + await ledger.read(history.page, 2, first[-1])] == ["2", "1", "0"]
    for days, left in ((399, 3), (2, 0)):
        ledger.skip(days * DAY)
        await sweep.sweep(ledger)
        assert len(await ledger.read(history.page, 10)) == left
        assert bool(await ledger.read(guests.named_since)) == bool(left)


async def test_it_follows_a_person_and_not_their_name(ledger):
    await ledger.write(history.record, Action.CANCEL, Author("chat", "ana"), "x")
    await ledger.set_people(ME, replace(ANA, name="anna"), person("ana", "telegram:333"))
    assert await ledger.read(history.page, 10, by="ana") == []
    await ledger.set_people(ME)
    assert [entry.by for entry in await ledger.read(history.page, 10, by="anna")] == ["anna"]


async def test_what_was_done_before_there_was_an_owner_is_the_first_owners(ledger):
    ledger.use_people(owner=UNCLAIMED)
    await ledger.write(history.record, Action.START, TERMINAL, "x")
    assert [entry.by for entry in await ledger.read(history.page, 10)] == ["the owner"]
    await ledger.set_people(ME)
    assert [entry.by for entry in await ledger.read(history.page, 10, by="me")] == ["me"]


async def test_a_secret_is_masked_even_if_it_became_known_later(ledger):
    await ledger.write(history.record, Action.START, TERMINAL, "a swordfish", values={"a": "swordfish"})
    ledger.current_rules = replace(ledger.current_rules, scrub=Scrubber(["swordfish"]))
    (entry,) = await ledger.read(history.page, 10)
    assert (entry.title, entry.values) == ("a [secret]", {"a": "[secret]"})
