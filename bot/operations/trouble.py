"""What is wrong right now, as opposed to tasks that failed and are over."""

from dataclasses import dataclass

from bot.operations import views
from bot.presentation.phrases import roughly
from ledger.checks import listing as check_listing
from ledger.checks.records import State
from ledger.delivery import standing
from ledger.delivery.notices import Notice
from ledger.delivery.standing import Backlog
from ledger.maintenance import audit
from ledger.maintenance.audit import Of
from ledger.nodes import AccountHealth, AccountState, NodeStatus
from ledger.text import plural
from ledger.transaction import Tx

_NAMED_IN_A_BACKLOG = 10
_FINE = (AccountState.CONNECTED, AccountState.STANDBY)
_STUCK = ("stale_queued", "stale_running", "cancel_stuck", "restore_failed", "missing_linked_tasks")


@dataclass(frozen=True)
class Waiting:
    backlog: Backlog
    oldest: list[Notice]
    reason: str  # The last error, or else whatever else is known to hold it up.


async def waiting(tx: Tx, backlogs: list[Backlog]) -> list[Waiting]:
    service, found = await views.running_service(tx), []
    for backlog in backlogs:
        oldest = await standing.oldest_in(tx, backlog, _NAMED_IN_A_BACKLOG)
        setback = (await standing.last_setback(tx, oldest) or "").removeprefix(f"{backlog.place}: ")
        found.append(
            Waiting(backlog, oldest, setback or ("" if backlog.is_session else _obstacle(service, backlog.place)))
        )
    return found


def _obstacle(service: NodeStatus | None, address: str) -> str:
    if service is None:
        return "no service is running"
    channel, account = address.partition(":")[0], address.partition("@")[2]
    accounts = [each for each in service.accounts if each.channel == channel and account in ("", each.account)]
    if not accounts:
        return f"the service has no {channel} account"
    return next((each.failure or str(each) for each in accounts if _is_troubled(each)), "")


def _is_troubled(account: AccountHealth) -> bool:
    return account.state not in _FINE or account.failing_since is not None


async def present(tx: Tx, summary: audit.Summary) -> list[str]:
    """List the present trouble, each kind in a few words."""
    service = await views.running_service(tx)
    found = [] if service else ["no service"]
    for account in filter(_is_troubled, service.accounts if service else ()):
        state = AccountState.SENDS_FAILING if account.state in _FINE else account.state
        found.append(f"{account.channel}@{account.account} {state.replace('_', ' ')}")
    # What is merely on its way, or was told to wait for the next heartbeat, is no trouble.
    held_up = [
        each.backlog
        for each in await waiting(tx, await standing.backlogs(tx))
        if each.reason or (not each.backlog.is_session and tx.now - each.backlog.since > tx.timing.send_timeout)
    ]
    if held_up:
        count = sum(backlog.notices + backlog.files for backlog in held_up)
        found.append(f"{plural(count, 'message')} undelivered for {roughly(tx.now - held_up[0].since)}")
    for of, noun in ((Of.TASK, "task"), (Of.FLOW, "flow")):
        if stuck := sum(summary.count(code=code, of=of) for code in _STUCK):
            found.append(f"{plural(stuck, noun)} stuck")
    if down := (await check_listing.counts(tx)).by_state[State.DOWN]:
        found.append(f"{plural(down, 'check')} down")
    return found
