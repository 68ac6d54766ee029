"""Work out when a check's next run is due, when a run has taken too long, and when to alert again."""

from functools import lru_cache
from statistics import median_low

from ledger import crontab
from ledger.checks.records import Check, Escalation
from ledger.tasks.records import SERVICE, Status, Task
from ledger.timing import DAY, HOUR, MINUTE, SECOND

FORGOTTEN_AFTER = 45 * DAY
EARLY_BY = 5 * SECOND  # The clock of the machine that runs it may be ahead of ours.
_REPORTS_ARRIVE_WITHIN = 30 * SECOND  # After the service is back from downtime.
_ENOUGH_HISTORY = 5
_SLOW_BY_AT_LEAST = 30 * SECOND
# Many checks share a schedule, and slots fall on whole minutes.
_next_slot = lru_cache(maxsize=4096)(crontab.next_after)


def expected_after(check: Check, instant: int) -> int | None:
    if check.cron:
        return _next_slot(check.cron, check.tz, instant - instant % MINUTE)
    return instant + check.every if check.every else None


def expected_after_run(check: Check, at: int) -> int | None:
    """Move the schedule on past a run. One that is reported late never moves it back."""
    if check.expected_at is None or not check.cron:
        return max(check.expected_at or 0, expected_after(check, at) or 0) or None
    return check.expected_at if at + EARLY_BY < check.expected_at else expected_after(check, at + EARLY_BY)


def period(check: Check, now: int) -> int:
    first = expected_after(check, now) or now
    return (expected_after(check, first) or first) - first


def default_grace(check: Check, now: int) -> int:
    """Give a tenth of the time between runs, kept between a minute and an hour. It is never more than that time."""
    between = period(check, now)
    return min(max(between // 10, MINUTE), HOUR, between)


def missed_at(check: Check) -> int | None:
    # An interval counts from a run's end, and `max_run` catches a run that never ends.
    if check.expected_at is None or check.missed or (check.open_runs and check.every and check.max_run):
        return None
    return max(check.expected_at + check.grace, check.back_at + _REPORTS_ARRIVE_WITHIN if check.is_spooled else 0)


def is_supervised(task: Task) -> bool:
    """Whether something answers for the run being alive. Of a ping, only its start is known."""
    return bool(task.lease_ms) or task.created_by == SERVICE


def longest_run(check: Check, task: Task) -> int | None:
    return check.max_run or (None if is_supervised(task) else check.grace) or None


def hung_at(check: Check, task: Task, now: int) -> int | None:
    if (longest := longest_run(check, task)) is None:
        return None
    began = began_at(check, task, now)
    if _is_paused(check, task) and began + longest > now:
        return None
    if is_supervised(task):
        return max(began + longest, check.back_at + _REPORTS_ARRIVE_WITHIN)
    return max(began, check.back_at) + longest


def began_at(check: Check, task: Task, now: int) -> int:
    """Give the time from which a run is timed. The service's work is not, while it waits for a person or a place."""
    began = task.started_at or (now if task.launched or task.created_by == SERVICE else task.created_at)
    return began + time_paused(check, now) if task.created_by == SERVICE else began


def time_paused(check: Check, now: int) -> int:
    return check.paused_for + max(0, now - (check.paused_at or now))


def _is_paused(check: Check, task: Task) -> bool:
    return check.paused_at is not None and task.created_by == SERVICE


def good_durations(check: Check) -> list[int]:
    return [run.duration for run in check.runs if run.duration and run.status == Status.SUCCEEDED]


def usual_duration(check: Check) -> int | None:
    durations = good_durations(check)
    return median_low(durations) if durations else None


def slow_at(check: Check, task: Task, now: int) -> int | None:
    """Say when a run has taken three times the usual, and half as long again as any recent one."""
    is_watched = (
        task.created_at > check.slow_told_to and task.task_id not in check.excused and not _is_paused(check, task)
    )
    if not is_watched or len(durations := good_durations(check)) < _ENOUGH_HISTORY:
        return None
    usual = median_low(durations)
    began = max(began_at(check, task, now), check.back_at)
    return began + max(3 * usual, max(durations) * 3 // 2, usual + _SLOW_BY_AT_LEAST)


def of_run(check: Check, task: Task, now: int) -> int | None:
    return earliest(None if check.hung else hung_at(check, task, now), slow_at(check, task, now))


def awaits_response(check: Check) -> bool:
    return check.down_since is not None and check.acknowledged_by is None and check.muted_until is None


def reminder_at(check: Check) -> int | None:
    return check.last_told_at + check.remind_every if check.last_told_at and check.remind_every else None


def waiting_escalations(check: Check) -> list[tuple[int, Escalation]]:
    """List the escalations still to come, each with its time."""
    told_at = check.first_told_at
    return [(told_at + step.after, step) for step in check.escalations if told_at and step.key not in check.escalated]


def forgotten_at(check: Check) -> int | None:
    """Say when to remove a check that nothing expects. A command line that differs at each run makes one each time."""
    if not (check.is_automatic and check.series) or check.has_schedule or check.open_runs:
        return None
    return (check.last_run_at or check.created_at) + FORGOTTEN_AFTER


def of_check(check: Check) -> int | None:
    """Give the next deadline, apart from those of its open runs."""
    repeats = [reminder_at(check), *(at for at, _ in waiting_escalations(check))] if awaits_response(check) else []
    return earliest(missed_at(check), check.muted_until, forgotten_at(check), *repeats)


def earliest(*instants: int | None) -> int | None:
    return min((instant for instant in instants if instant is not None), default=None)
