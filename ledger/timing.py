"""Time in the ledger: instants are epoch milliseconds, and durations are milliseconds."""

from dataclasses import dataclass

from ledger.clock import SteadyClock
from taskbell_client.durations import DAY as DAY
from taskbell_client.durations import HOUR as HOUR
from taskbell_client.durations import MINUTE as MINUTE
from taskbell_client.durations import SECOND as SECOND
from taskbell_client.durations import spell_duration as spell_duration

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
    keep_history: int = 400 * DAY
