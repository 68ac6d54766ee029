"""The real sender, heartbeat and adapters in the test's own process, on a ledger whose clock can skip."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC

from apscheduler.schedulers.asyncio import AsyncIOScheduler

from bot.delivery.heartbeat import Heartbeat
from bot.delivery.sender import Sender
from bot.service.account import Account
from bot.settings import platforms
from bot.settings.model import Settings
from tests.fakes.waiting import until


@asynccontextmanager
async def running_delivery(ledger, *fakes, heartbeat=None, **timing):
    """Yields the heartbeat."""
    ledger.frozen_at = None
    ledger.current_rules = replace(ledger.current_rules, timing=replace(ledger.current_rules.timing, **timing))
    settings = Settings(heartbeat=heartbeat or {}, **{fake.name: {"default": fake.settings()} for fake in fakes})
    accounts = {}
    sender = Sender(ledger, accounts)
    for key, adapter in platforms.adapters_for(settings).items():
        accounts[key] = Account(*key, adapter, None, ledger, sender.wake)
    scheduler = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})
    beat = Heartbeat(ledger, scheduler, settings.heartbeat, list(accounts))

    async def follow():
        async for _ in ledger.store.changes():
            sender.wake()
            await beat.wake_if_asked()

    scheduler.start()
    delivering = [asyncio.create_task(loop) for loop in (sender.run(), follow())]
    connections = [asyncio.create_task(account.run()) for account in accounts.values()]
    try:
        await until(lambda: all(account.can_send for account in accounts.values()))
        yield beat
    finally:
        scheduler.shutdown()
        await _stop(delivering)
        await sender.finish()
        await _stop(connections)


async def _stop(tasks):
    for task in tasks:
        assert task.cancel(), task.exception()
    await asyncio.wait(tasks)


async def delivered(ledger, *tasks, timeout=40):
    async def all_delivered():
        return all([(await ledger.fresh(task)).delivery_status == "delivered" for task in tasks])

    await until(all_delivered, timeout)
