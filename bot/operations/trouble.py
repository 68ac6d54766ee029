"""What is wrong right now, as opposed to tasks that failed and are over."""

from dataclasses import dataclass

from bot.operations import views
from bot.presentation.phrases import roughly
from ledger.addresses import DEFAULT_ACCOUNT, Address
from ledger.checks import listing as check_listing
from ledger.checks.records import State
from ledger.delivery import standing
from ledger.delivery.notices import Notice
from ledger.delivery.standing import Backlog
from ledger.maintenance import audit
from ledger.maintenance.audit import SubjectKind
from ledger.nodes import AccountHealth, AccountState, NodeStatus
from ledger.transaction import Tx
from taskbell_client.text import plural

_NAMED_IN_A_BACKLOG = 10
_LOOKED_INTO = 20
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
        failure = await standing.last_failure(tx, oldest)
        if backlog.is_session:
            reason = _why_queued(service, backlog, oldest, failure)
        else:
            reason = failure.removeprefix(f"{backlog.place}: ") if failure else _obstacle(service, backlog.place)
        found.append(Waiting(backlog, oldest, reason))
    return found


def _why_queued(service: NodeStatus | None, backlog: Backlog, oldest: list[Notice], failure: str | None) -> str:
    """Say why a session's events still wait. Empty if they only wait for the next heartbeat."""
    if failed := [address for notice in oldest for address in notice.tried]:
        return failure or f"{failed[-1]} could not be reached"
    if service is None:
        return "no service is running"
    if not service.accounts:
        return "no platform is set up"
    return "no chat is known for this session" if backlog.is_stranded else ""


def _obstacle(service: NodeStatus | None, address: str) -> str:
    if service is None:
        return "no service is running"
    place = Address.parse(address)
    accounts = [each for each in service.accounts if (each.channel, each.account) == (place.channel, place.account)]
    if not accounts:
        named = "" if place.account == DEFAULT_ACCOUNT else f" named {place.account}"
        return f"the service has no {place.channel} account{named}"
    return next((each.failure or str(each) for each in accounts if _is_troubled(each)), "")


def _is_troubled(account: AccountHealth) -> bool:
    return account.state not in _FINE or account.failing_since is not None


async def _held_up(tx: Tx, service: NodeStatus | None) -> list[Backlog]:
    """Leave out what is merely on its way, or was told to wait for the next heartbeat."""

    def is_overdue(backlog: Backlog) -> bool:
        return backlog.is_stranded if backlog.is_session else tx.now - backlog.since > tx.timing.send_timeout

    backlogs = await standing.backlogs(tx)
    in_doubt = [backlog for backlog in backlogs if not is_overdue(backlog)][:_LOOKED_INTO]
    with_cause = {each.backlog for each in await waiting(tx, in_doubt) if each.reason}
    return [backlog for backlog in backlogs if service is None or is_overdue(backlog) or backlog in with_cause]


async def present(tx: Tx, summary: audit.Summary) -> list[str]:
    """List the present trouble, each kind in a few words."""
    service = await views.running_service(tx)
    found = [] if service else ["no service"]
    for account in filter(_is_troubled, service.accounts if service else ()):
        state = AccountState.SENDS_FAILING if account.state in _FINE else account.state
        found.append(f"{account.channel}@{account.account} {state.replace('_', ' ')}")
    held_up = await _held_up(tx, service)
    if held_up:
        count = sum(backlog.notices + backlog.files for backlog in held_up)
        found.append(f"{plural(count, 'message')} undelivered for {roughly(tx.now - held_up[0].since)}")
    for of, noun in ((SubjectKind.TASK, "task"), (SubjectKind.FLOW, "flow")):
        if stuck := sum(summary.count(code=code, of=of) for code in _STUCK):
            found.append(f"{plural(stuck, noun)} stuck")
    if down := (await check_listing.counts(tx)).by_state[State.DOWN]:
        found.append(f"{plural(down, 'check')} down")
    return found
