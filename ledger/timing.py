"""Time in the ledger: instants are epoch milliseconds, and durations are milliseconds."""

from dataclasses import dataclass

from ledger.clock import SteadyClock

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

system_clock = SteadyClock()


@dataclass(frozen=True)
class Timing:
    """The durations that the `[timing]` settings can change."""

    board_recent: int = DAY
    status_recent: int = 5 * MINUTE
    command_max_age: int = 5 * MINUTE
    confirm_cancel_after: int = 10 * MINUTE
    stranger_reply_every: int = MINUTE
    kill_after: int = 5 * SECOND
    lost_after: int = 5 * MINUTE
    unleased_timeout: int = DAY
    send_timeout: int = 10 * SECOND
    retry_for: int = DAY
    card_every: int = 3 * SECOND
    wake_merge: int = 250
    approval_timeout: int = DAY
    flow_lost_after: int = 7 * DAY
    cancel_stuck: int = 5 * MINUTE
    cron_grace: int = HOUR
    relay: int = MINUTE
    permission_timeout: int = 15 * MINUTE
    agent_start: int = MINUTE
    agent_quiet: int = 30 * MINUTE
    agent_idle: int = 10 * MINUTE
    lost_after_unspawned: int = 30 * MINUTE
    stale_queued: int = 10 * MINUTE
    stale_running: int = 30 * MINUTE
    delivery_stuck: int = 10 * MINUTE
    first_sweep: int = 5 * SECOND
    sweep_every: int = MINUTE
    keep: int = 7 * DAY
    keep_lost: int = DAY
    keep_undelivered: int = 30 * DAY


def backoff(first: int, doublings: int, longest: int) -> int:
    """Return a pause that starts at `first`, and doubles after each failure until it reaches `longest`."""
    return min(first << min(doublings, longest.bit_length()), longest)


def spell_duration(duration: int) -> str:
    """Write a duration in its two largest units, such as `2m 5s`."""
    if duration < SECOND:
        return f"0.{max(1, duration // 100)}s"
    units = (("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND))
    parts = []
    for name, size in [unit for unit in units if duration >= unit[1]][:2]:
        count, duration = divmod(duration, size)
        if count:
            parts.append(f"{count}{name}")
    return " ".join(parts)
