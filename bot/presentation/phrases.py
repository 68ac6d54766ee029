"""How a task's state is put into words, the same on every card."""

from adapters.contract import Tone
from bot.presentation import markdown
from ledger.board.queue import Wait
from ledger.tasks.records import DeliveryStatus, Status, Task
from ledger.tasks.subject import named
from ledger.timing import HOUR, MINUTE, SECOND, spell_duration
from taskbell_client.outcome_unknown import EXIT_UNKNOWN
from taskbell_client.text import last_lines, one_line, plural

ICONS = {
    Status.QUEUED: "⏳",
    Status.RUNNING: "🔄",
    Status.SUCCEEDED: "✅",
    Status.FAILED: "❌",
    Status.TIMED_OUT: "⏰",
    Status.CANCELLED: "🚫",
    Status.LOST: "❓",
}
TONES = {
    Status.QUEUED: Tone.NEUTRAL,
    Status.RUNNING: Tone.ACTIVE,
    Status.SUCCEEDED: Tone.GOOD,
    Status.FAILED: Tone.BAD,
    Status.TIMED_OUT: Tone.BAD,
    Status.CANCELLED: Tone.NEUTRAL,
    Status.LOST: Tone.WARNING,
}
DELIVERY = {
    DeliveryStatus.PENDING: "result not sent yet",
    DeliveryStatus.SESSION_QUEUED: "result waiting for the heartbeat",
    DeliveryStatus.DELIVERED: "result delivered",
    DeliveryStatus.FAILED: "result could not be delivered",
    DeliveryStatus.PARENT_MISSING: "nobody left to tell",
    DeliveryStatus.NOT_APPLICABLE: "no notice",
}
_BAR_CELLS = 10
_QUIET_AFTER = 5 * MINUTE
_NOTE_WIDTH = 110
_STEPS = ((MINUTE, SECOND), (2 * MINUTE, 10 * SECOND), (HOUR, MINUTE), (float("inf"), 5 * MINUTE))


def joined(*parts: str | None) -> str:
    return " · ".join(part for part in parts if part)


def is_only_ended(status: Status, error: str | None) -> bool:
    """Whether this is the end of a followed process.

    Its outcome is unknown, so it is `lost`, but nothing went wrong.
    """
    return status is Status.LOST and error == EXIT_UNKNOWN


def heading(status: Status, title: str, error: str | None = None) -> str:
    return f"{'🏁' if is_only_ended(status, error) else ICONS[status]} {title}"


def tone(status: Status, error: str | None = None) -> Tone:
    return Tone.NEUTRAL if is_only_ended(status, error) else TONES[status]


def outcome(status: Status, duration: int, error: str | None = None) -> str:
    word = "ended" if is_only_ended(status, error) else status.spoken
    if not duration:  # The run was reported only at its end.
        return word
    return f"{word} {'in' if status is Status.SUCCEEDED else 'after'} {spell_duration(duration)}"


def state(task: Task, now: int) -> str:
    """Say how a task stands, as in `running for 3m` or `failed after 5s · 2h ago`."""
    if not task.status.is_active:
        return joined(outcome(task.status, task.duration(now), task.error), ago(now - (task.ended_at or now)))
    quiet = now - task.last_active_at
    is_quiet = task.status is Status.RUNNING and quiet >= _QUIET_AFTER
    return joined(
        f"{task.status} for {spell_duration(task.duration(now))}", f"quiet for {roughly(quiet)}" if is_quiet else ""
    )


def host(task: Task, own_host: str) -> str:
    return f"on {one_line(task.lease_node, 40)}" if task.lease_node and task.lease_node != own_host else ""


def roughly(duration: int) -> str:
    return spell_duration(duration).split()[0] if duration >= SECOND else "1s"


def ago(age: int) -> str:
    return f"{roughly(age)} ago" if age >= 5 * SECOND else "just now"


def rounded(duration: int) -> str:
    """An estimate, with no more digits than it can be trusted for."""
    step = next(step for below, step in _STEPS if duration < below)
    return spell_duration(max(1, round(duration / step)) * step)


def outlook(task: Task, usual: int | None, now: int) -> str:
    """Estimate the time, as in `usually 4m · about 1m left`. A time left that the task reports itself comes first."""
    bar = progress_bar(task, now)
    if usual is None:
        return bar
    left = usual - task.duration(now)
    if task.status is not Status.RUNNING or _time_left(task, now):
        return joined(bar, f"usually {rounded(usual)}")
    return joined(bar, f"usually {rounded(usual)}", f"about {rounded(left)} left" if left > 0 else "taking longer")


def waits_behind(wait: Wait | None) -> str:
    if wait is None:
        return ""
    if not wait.ahead:
        return "Waits behind other commands: as many are running as this machine allows."
    others = f", and {plural(wait.ahead - 1, 'more run')}" if wait.ahead > 1 else ""
    return f"Waits behind {named(wait.first) if wait.first else 'a run from another chat'}{others}."


def progress_bar(task: Task, now: int) -> str:
    if task.percent is None:
        return ""
    filled = task.percent * _BAR_CELLS // 100
    return joined(f"{'▰' * filled}{'▱' * (_BAR_CELLS - filled)} {task.percent}%", _time_left(task, now))


def _time_left(task: Task, now: int) -> str:
    left = (_expected_end(task) or now) - now
    return f"about {roughly(left)} left" if left >= SECOND else ""


def _expected_end(task: Task) -> int | None:
    if task.percent_from_output:
        return task.expected_end_at  # Only the runner knows when the bar began, and whether it starts again.
    if not (task.percent and task.percent < 100 and task.started_at and task.progress_at):
        return None
    elapsed = task.progress_at - task.started_at
    return task.started_at + elapsed * 100 // task.percent if elapsed >= 3 * SECOND else None


def latest_word(task: Task) -> str:
    """One line: the progress, or else what the task ended with."""
    if task.status.is_active:
        return one_line(task.progress_summary or "", _NOTE_WIDTH)
    if task.error:
        cause, _, rest = task.error.partition("\n")
        return one_line(f"{cause} {last_lines(rest, 1) if task.is_command else ''}", _NOTE_WIDTH)
    summary = task.terminal_summary or ""
    if task.is_agents_work and not task.is_command:
        summary = markdown.gist(summary)
    return one_line(last_lines(summary, 1) if task.is_command else summary, _NOTE_WIDTH)


def size(count: int) -> str:
    if count < 1024:
        return f"{count} B"
    return f"{count / 1024:.0f} KiB" if count < 1024**2 else f"{count / 1024**2:.1f} MiB"
