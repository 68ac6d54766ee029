"""One node's parts in the test's own process, with the other nodes played by the test."""

import asyncio

import pytest

from bot.delivery.rate_limit import RateLimiter
from bot.delivery.send_attempt import SendAttempt
from bot.errors import CommandError
from bot.service import accounts, leadership
from bot.service.accounts import Accounts
from bot.service.app import Service
from bot.service.leadership import Leadership
from bot.settings import platforms
from bot.settings.model import Settings
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger import nodes
from ledger.addresses import Address
from ledger.delivery import live_cards
from ledger.maintenance import downtime
from ledger.tasks.records import NotifyPolicy
from ledger.timing import HOUR
from tests.fakes.waiting import until
from tests.support import postgres
from tests.support.delivery import delivered, running_delivery
from tests.support.home import PEOPLE

ME = "telegram:111"


@pytest.fixture
def ledger(sqlite_ledger):
    return sqlite_ledger


async def another_node_has(ledger, accounts, state):
    health = tuple(nodes.AccountHealth(*account, state, "") for account in accounts)
    await ledger.write(downtime.check_in, nodes.NodeStatus("other", "elsewhere", 1, health))


async def test_a_result_for_an_account_that_only_another_node_has_is_left_to_it(ledger, fakes):
    await another_node_has(ledger, [("telegram", "work")], "connected")
    await ledger.write(lambda tx: tx.run("UPDATE services SET seen_at = :later", later=tx.now + HOUR))  # However slow.
    await ledger.ended(to=f"{ME}@work")
    async with running_delivery(ledger, fakes["telegram"]):
        await delivered(ledger, await ledger.ended(to=f"{ME}@unknown"))
    assert await ledger.due() == [f"{ME}@work"]


async def test_a_node_that_thaws_does_not_post_a_live_card_that_another_has_posted(ledger, fakes, monkeypatch):
    fake, address = fakes["telegram"], Address.parse(ME)
    (adapter,) = platforms.adapters_for(Settings(telegram={"default": fake.settings()})).values()
    rate_limiter, read = RateLimiter(adapter.limits), ledger.read
    task = await ledger.started(to=ME, notify_policy=NotifyPolicy.STATE_CHANGES)

    async def read_and_freeze(*given):
        found = await read(*given)
        await ledger.write(live_cards.record_posted, task.task_id, "1")
        return found

    monkeypatch.setattr(ledger, "read", read_and_freeze)
    await SendAttempt(ledger, adapter, rate_limiter, address, rate_limiter.take(address)).update_next_card()
    assert await read(lambda tx: tx.rows("SELECT * FROM messages")) == []


async def test_an_account_that_does_not_connect_is_let_go_if_another_node_stands_by(ledger, home, fakes, monkeypatch):
    monkeypatch.setattr(accounts, "_STUCK_AFTER_SECONDS", 0)
    home.configure(fakes["telegram"], fakes["slack"], **PEOPLE)
    fakes["telegram"].revoke()
    own = Accounts(SettingsProvider(StateFolder(home.state)), ledger, None, lambda: None, None)
    await own.apply_settings()
    await own.connect(both := own.wanted)
    try:
        await until(
            lambda: [account.health.state for _, account in sorted(own.accounts.items())] == ["connected", "broken"]
        )
        await own.hand_over_stuck()
        assert own.wanted == both
        await another_node_has(ledger, own.accounts, "standby")
        await own.hand_over_stuck()
        assert own.wanted == ["slack@default"]
        await own.connect(own.wanted)
        await own.hand_over_stuck()
        assert own.wanted == both
    finally:
        await own.disconnect()


async def test_a_second_machine_with_the_same_host_name_and_folder_is_refused(home, monkeypatch):
    monkeypatch.setattr(leadership, "_WAIT_FOR_NAME_SECONDS", 0)
    with postgres.scratch_database() as url:
        home.configure(database=url, **PEOPLE)
        settings = SettingsProvider(StateFolder(home.state))
        async with settings.open_ledger() as twin:
            await twin.store.hold([f"node {settings.rules.node}"])
            await twin.store._holder.execute("SET idle_session_timeout = 0")  # However slow the test is.
            with pytest.raises(CommandError, match="host name of its own"):
                async with Service(settings).running():
                    pass


async def test_locks_are_dropped_when_they_lapse_and_not_when_the_store_gives_up(ledger, monkeypatch):
    own = Leadership(ledger)
    await own.renew(["account"])
    monkeypatch.setattr(leadership, "_LAPSE_SECONDS", 0.2)
    monkeypatch.setattr(ledger.store, "hold", lambda _: asyncio.Event().wait())
    assert await asyncio.wait_for(own.renew(["account"]), 30)
    assert own.held == frozenset()
