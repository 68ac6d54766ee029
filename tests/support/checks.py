"""Play the scheduler's part for checks, on a ledger whose clock the test moves."""

from ledger.checks import alerts, timers
from ledger.maintenance import sweep


async def sent(ledger):
    """Every notice so far, once the alerts that are due have waited for others and left."""
    await sweep.in_batches(ledger, timers.run_due)
    if await ledger.read(alerts.next_send_at):
        ledger.skip(alerts.QUIET_FOR)
        await sweep.in_batches(ledger, timers.run_due)
    return await ledger.notices()


async def pass_time(ledger, duration):
    """Wake only when the ledger asks to be woken, as the scheduler does."""
    end = ledger.clock() + duration
    while (at := await ledger.read(timers.next_due_at)) is not None and at <= end:
        ledger.skip(max(0, at - ledger.clock()))
        await sweep.in_batches(ledger, timers.run_due)
        assert await ledger.read(timers.next_due_at) != at
    ledger.skip(end - ledger.clock())
