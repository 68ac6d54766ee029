"""Keep downtime, a restored backup and a clock that was wrong from raising false alarms."""

from ledger.checks import deadlines, incidents, records
from ledger.checks.records import Check
from ledger.transaction import Tx

_AWAITED = "missed IS NULL AND expected_at IS NOT NULL"


async def allow_for_downtime(tx: Tx, since: int) -> None:
    """Excuse the runs that were due while no service ran.

    A ping that found nobody is lost, so such a check waits for its next run. `taskbell run` keeps its report and sends
    it later, so that one is only given time to arrive.
    """
    # A run may come a little before its interval is up.
    was_due = f"{_AWAITED} AND expected_at + grace >= :since AND expected_at - coalesce(every, 0) / 10 <= :now"
    for check in await records.select(tx, f"({was_due}) OR open_runs > 0", since=since):
        is_due = check.expected_at is not None and check.expected_at - (check.every or 0) // 10 <= tx.now
        if is_due and not (check.is_spooled or check.missed):
            check = _counting_from_now(tx, check)
        await incidents.settle(tx, check._replace(back_at=tx.now))


async def allow_for_restore(tx: Tx) -> None:
    """Count from now, since any run may have come after the backup was made."""
    for check in await records.select(tx, _AWAITED):
        await incidents.settle(tx, _counting_from_now(tx, check))


async def rewind(tx: Tx, future: int) -> None:
    """Count from now where something was noted in the future, by a clock that has since gone back."""
    times = ("created_at", "last_run_at", "last_good_at", "back_at", "down_since", "first_told_at", "last_told_at")
    for check in await records.select(tx, " OR ".join(f"{name} > :future" for name in times), future=future):
        hosts = {name: host._replace(last_run_at=min(host.last_run_at, tx.now)) for name, host in check.hosts.items()}
        check = check._replace(**{name: tx.now for name in times if (getattr(check, name) or 0) > tx.now})  # type: ignore[arg-type]
        check = check._replace(hosts=hosts, slow_told_to=min(check.slow_told_to, tx.now), wake_at=tx.now)
        await incidents.settle(tx, _counting_from_now(tx, check))


def _counting_from_now(tx: Tx, check: Check) -> Check:
    return check._replace(expected_at=deadlines.expected_after(check, tx.now))
