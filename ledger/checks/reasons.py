"""Say in words how a check stands, the same in an alert, a list and the page."""

from ledger.checks import deadlines, hosts
from ledger.checks.records import Check, State
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import Status
from ledger.timing import spell_duration
from taskbell_client.text import last_lines, one_line

_WIDTH = 200
_HOSTS_NAMED = 3
END_UNHEARD = "Its result is unknown: Taskbell was down when its end was due."
PING_MAY_BE_LOST = " Taskbell was down for part of that time, so a ping may have been lost."


def of_outcome(outcome: Outcome) -> str:
    """Give a run's reason: the cause of its failure with its last line, or the last line of its summary."""
    if outcome.status is Status.SUCCEEDED:
        return one_line(last_lines((outcome.summary or "")[-4 * _WIDTH :], 1), _WIDTH // 2)
    cause, _, rest = (outcome.error or "").partition("\n")
    last = last_lines((rest or outcome.summary or "")[-4 * _WIDTH :], 1)
    return one_line(f"{cause} {last}", _WIDTH) or f"The run {_verb(outcome.status)}."


def _verb(status: Status) -> str:
    return f"was {status}" if status in (Status.LOST, Status.CANCELLED) else status.spoken


def why_down(check: Check) -> str:
    failures = ""
    # Once it is down, fewer failures than `after_failures` keep it so.
    if failing := hosts.failing(check) or ({} if check.hung or check.missed else hosts.failing(check, 1)):
        host = next(iter(failing.values()))
        count = f"{host.failures} runs in a row" if host.failures > 1 else "The last run"
        failures = f"{count} failed{on_hosts(list(failing))}: {host.reason}"
    return " ".join(filter(None, (check.hung, check.missed, failures)))


def on_hosts(names: list[str]) -> str:
    names = sorted(one_line(name, 64) for name in names if name)
    more = f" and {len(names) - _HOSTS_NAMED} more" if len(names) > _HOSTS_NAMED else ""
    return f" on {', '.join(names[:_HOSTS_NAMED])}{more}" if names else ""


def last_good_run(check: Check, now: int) -> str:
    if check.last_good_at is None:
        return "No good run is on record."
    return f"Last good run: {check.written(check.last_good_at)}, {spell_duration(now - check.last_good_at)} ago."


def missed_run(check: Check) -> str:
    assert check.expected_at is not None
    what = "It has never run. One" if check.last_run_at is None else "It missed a run. One"
    still = " An earlier run is still going." if check.open_runs else ""
    doubt = PING_MAY_BE_LOST * (check.back_at > check.expected_at and not check.is_spooled)
    return f"{what} was due at {check.written(check.expected_at)} ({check.schedule}).{still}{doubt}"


def of_state(check: Check, now: int) -> str:
    match check.state(now):
        case State.DOWN:
            return why_down(check)
        case State.LATE:
            late, left = now - (check.expected_at or now), (deadlines.missed_at(check) or now) - now
            then = f" It is down if none comes within {spell_duration(left)}." if left > 0 else ""
            return f"A run was due {spell_duration(late)} ago.{then}"
        case State.RUNNING if check.paused_at is not None:
            return f"A run has waited {spell_duration(max(0, now - check.paused_at))} for an answer or its turn."
        case State.RUNNING:
            usual = deadlines.usual_duration(check)
            going = "A run is going" if check.open_runs == 1 else f"{check.open_runs} runs are going"
            return f"{going}. One usually takes {spell_duration(usual)}." if usual else f"{going}."
        case State.NEW:
            return "It has not run yet."
    if worst := max((host for host in check.hosts.values() if host.failures), key=lambda h: h.failures, default=None):
        return f"Failure {worst.failures} of the {check.after_failures} that take it down: {worst.reason}"
    if not check.runs:
        return "Nothing has gone wrong."
    last = check.runs[-1]
    if last.reason.startswith(END_UNHEARD):
        return "The last run's result is unknown: Taskbell was down when its end was due."
    took = f" in {spell_duration(last.duration)}" if last.duration and last.status == Status.SUCCEEDED else ""
    return f"The last run {_verb(Status(last.status))}{took}."
