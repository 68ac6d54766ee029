"""Keep downtime, a restored backup and a clock that was wrong from raising false alarms."""

from itertools import pairwise

from ledger.checks import deadlines, incidents, reasons, records
from ledger.checks.records import Check
from ledger.tasks.records import SERVICE, Status, Task
from ledger.timing import MINUTE
from ledger.transaction import Tx

_AWAITED = "missed IS NULL AND expected_at IS NOT NULL"
_RUNS_COMPARED = 5


async def allow_for_downtime(tx: Tx, since: int) -> None:
    """Excuse the pings that were due while no service ran.

    A ping that found nobody is lost, so its check waits for the next run. `taskbell run` keeps its report and sends
    it later, so that one is only given time to arrive.
    """
    # Work that runs more than twice in an interval has another chance.
    was_due = f"{_AWAITED} AND expected_at + grace >= :since AND expected_at - coalesce(every, 0) / 2 <= :now"
    for check in await records.select(tx, f"({was_due}) OR open_runs > 0", since=since):
        if not (check.is_spooled or check.missed) and _may_have_lost_a_run(check, since, tx.now):
            check = _counting_from_now(tx, check)
        running = await incidents.open_runs(tx, check)
        excused = tuple(
            task.task_id
            for task in running
            if task.task_id in check.excused or _may_have_lost_its_end(check, task, since, tx.now)
        )
        await incidents.settle(tx, check._replace(back_at=tx.now, excused=excused))


async def allow_for_restore(tx: Tx) -> None:
    """Count from now, and excuse the open runs, since any run may have come or ended after the backup was made."""
    for check in await records.select(tx, f"({_AWAITED}) OR open_runs > 0"):
        # The service's own run waits for a person to retry it, so that one is told.
        excused = tuple(task.task_id for task in await incidents.open_runs(tx, check) if task.created_by != SERVICE)
        await incidents.settle(tx, _counting_from_now(tx, check)._replace(excused=excused))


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


def _may_have_lost_a_run(check: Check, since: int, now: int) -> bool:
    """Whether a run may have pinged during the downtime.

    A short restart excuses only a ping that usually comes then, or a nightly reboot would hide every miss.
    """
    if check.expected_at is None:
        return False
    margin = max(MINUTE, check.grace // 10)
    was_due = check.expected_at - (check.every or 0) // 10 <= now  # A run may come a little before its interval is up.
    if was_due and now - since > margin:
        return True
    usual = _usual_arrivals(check, check.expected_at)
    return min(usual) - margin <= now and max(usual) + margin >= since if usual else was_due


def _usual_arrivals(check: Check, due: int) -> list[int]:
    """Say when the awaited run would end, going by each of the recent ones."""
    ends = [run.ended_at for run in check.runs if run.status in (Status.SUCCEEDED, Status.FAILED)][-_RUNS_COMPARED:]
    if check.every:
        # Runs by hand and repeated pings say nothing of the rhythm.
        return [ends[-1] + later - earlier for earlier, later in pairwise(ends) if later - earlier > check.every // 2]
    within = min(check.grace, deadlines.period(check, due) - deadlines.EARLY_BY)
    slots = ((end, deadlines.expected_after(check, end - within)) for end in ends)
    return [due + end - slot for end, slot in slots if slot and slot <= end + deadlines.EARLY_BY]


def _may_have_lost_its_end(check: Check, task: Task, since: int, now: int) -> bool:
    """Whether an open run may have ended during the downtime.

    A short restart excuses only a run that usually ends then, or with no history, one whose time ran out in it.
    """
    if deadlines.is_supervised(task) or task.task_id == check.hung_task_id:
        return False
    began_at, longest = deadlines.began_at(check, task, now), deadlines.longest_run(check, task)
    is_long = now - since > max(MINUTE, (longest or 0) // 10)
    if durations := deadlines.good_durations(check):
        return began_at + min(durations) * 3 // 4 <= now and (is_long or began_at + max(durations) * 5 // 4 >= since)
    if check.runs and check.runs[-1].reason.startswith(reasons.END_UNHEARD):
        return False  # Or work that has only ever hung would be excused every night.
    return is_long or (longest is not None and began_at + longest <= now)
