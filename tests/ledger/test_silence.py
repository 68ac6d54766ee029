"""A way to PostgreSQL that goes silent, where a crash would close it."""

import asyncio
from contextlib import aclosing

import pytest

from ledger import nodes
from ledger.database import Ledger
from ledger.errors import Unavailable
from ledger.store import postgres_watchdog
from tests.support.tcp_proxy import TcpProxy

IN_TIME = 30  # Well under the limit on a statement.


@pytest.fixture
async def proxy(shared_postgres):
    async with TcpProxy(shared_postgres).laid() as proxy:
        yield proxy


@pytest.fixture
async def ledger(proxy):
    async with Ledger(proxy.url) as ledger:
        await asyncio.gather(*(ledger.read(lambda tx: tx.run("SELECT pg_sleep(0.05)")) for _ in range(4)))
        yield ledger


@pytest.fixture
def impatient(ledger, monkeypatch):
    """Gives a function, so that a busy machine cannot make the steps before and after look silent."""

    async def fails_soon(*calls):
        with monkeypatch.context() as patch:
            patch.setattr(postgres_watchdog, "_TIMEOUT_SECONDS", 0.1)
            patch.setattr(postgres_watchdog, "_ASKING_SECONDS", 0.5)
            async with asyncio.timeout(IN_TIME):
                errors = await asyncio.gather(*calls, return_exceptions=True)
        assert [type(error) for error in errors] == [Unavailable] * len(calls)
        return str(errors[0])

    return fails_soon


async def test_a_read_fails_soon_and_takes_the_other_dead_connections_along(proxy, ledger, impatient):
    proxy.cut()
    assert "it does not answer" in await impatient(ledger.read(nodes.last_seen))
    proxy.mend()
    await asyncio.gather(*(ledger.read(nodes.last_seen) for _ in range(4)))


async def test_a_write_fails_soon_when_only_its_connection_is_dead(proxy, ledger, impatient):
    proxy.cut()
    proxy.mend()
    assert "it does not answer" in await impatient(ledger.write(nodes.last_seen))
    await ledger.write(nodes.last_seen)


async def test_a_write_that_is_cut_off_at_its_commit_says_that_it_may_be_saved(proxy, ledger, monkeypatch):
    async def then_cut(tx):
        monkeypatch.setattr(postgres_watchdog, "_TIMEOUT_SECONDS", 0.1)
        proxy.cut()
        proxy.mend()

    with pytest.raises(Unavailable, match=r"does not answer.*may have been saved"):
        await asyncio.wait_for(ledger.write(then_cut), IN_TIME)


async def test_a_slow_statement_is_waited_for(ledger, monkeypatch):
    monkeypatch.setattr(postgres_watchdog, "_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(postgres_watchdog, "_ASKING_SECONDS", IN_TIME)
    assert await ledger.read(lambda tx: tx.value("SELECT 7 FROM pg_sleep(1.5)")) == 7


async def test_a_listener_learns_that_it_has_gone_deaf(proxy, ledger, impatient):
    async with aclosing(ledger.store.changes()) as changes:
        await anext(changes)
        proxy.cut()
        await impatient(anext(changes))


async def test_neither_a_cancelled_read_nor_closing_waits_for_the_server(proxy, ledger):
    proxy.cut()
    async with asyncio.timeout(IN_TIME):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ledger.read(nodes.last_seen), 0.1)
        await ledger.store.close()
