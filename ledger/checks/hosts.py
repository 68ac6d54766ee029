"""Count a check's failures for each host, so that one machine's success does not hide another's failure.

A CI runner or a container has a new name at each run. Such a host takes over the count of those that it replaces.
"""

import re
from collections.abc import Iterable

from ledger.checks import deadlines
from ledger.checks.records import Check, Host
from ledger.timing import DAY, HOUR

UNNAMED = ""
KEPT_HOSTS = 200
_EPHEMERAL_GONE_AFTER = 8 * DAY
_LASTING_BACK_WITHIN = DAY + HOUR

_GENERATED_NAME = re.compile(
    r"""(?<![a-z0-9]) (?=\d*[a-f]) (?=[a-f]*\d) [0-9a-f]{8,} (?![a-z0-9])  # A container's id, or a UUID.
      | ^[0-9a-f]{12}$
      | runner | ^fv-az | \bci\b""",
    re.IGNORECASE | re.VERBOSE,
)
_POD_NAME = re.compile(r"-[bcdfghj-np-tv-xz24-9]{5}$", re.IGNORECASE)


def with_run(check: Check, name: str, at: int, *, is_ephemeral: bool = False) -> Check:
    """Note that a host has begun a run."""
    hosts = dict(check.hosts)
    if own := hosts.get(name):
        hosts[name] = own._replace(runs=own.runs + 1, is_ephemeral=own.is_ephemeral or is_ephemeral)
    else:
        if len(hosts) >= KEPT_HOSTS:
            del hosts[min(hosts, key=lambda other: (bool(hosts[other].failures), hosts[other].last_run_at))]
        hosts[name] = Host(1, at, 0, is_ephemeral or _looks_generated(name, hosts), "")
    return check._replace(hosts=hosts)


def with_result(check: Check, name: str, at: int, failure: str | None) -> Check:
    """Count a success, or a failure with its reason. A result that a later one has overtaken changes nothing."""
    hosts = dict((check if name in check.hosts else with_run(check, name, at)).hosts)
    if at < hosts[name].last_run_at:
        return check
    own = hosts[name] = hosts[name]._replace(last_run_at=at)
    before = own.failures
    for other_name, other in hosts.items():
        is_other_failing = other.failures and other_name != name
        # A run that names no host, as a ping does not, may be from the only one that is known.
        may_be_the_same = other_name == UNNAMED or (name == UNNAMED and len(hosts) == 2)
        if is_other_failing and (may_be_the_same or _replaces(own, other) or _never_return(check, hosts, at)):
            before += other.failures
            hosts[other_name] = other._replace(failures=0, reason="")
    hosts[name] = own._replace(failures=0 if failure is None else before + 1, reason=failure or "")
    return check._replace(hosts=hosts)


def failing(check: Check, in_a_row: int | None = None) -> dict[str, Host]:
    """List the hosts that have failed so often, or else as often as the check allows. The latest is first."""
    found = [(name, host) for name, host in check.hosts.items() if host.failures >= (in_a_row or check.after_failures)]
    return dict(sorted(found, key=lambda pair: -pair[1].last_run_at))


def _looks_generated(name: str, others: Iterable[str]) -> bool:
    """Whether a host's name looks random.

    `nas-bkp24` could be a Kubernetes pod, but not beside `nas-bkp22`, since random endings differ by more.
    """
    if _POD_NAME.search(name) and not any(other[:-2] == name[:-2] for other in others):
        return True
    return bool(_GENERATED_NAME.search(name))


def _replaces(own: Host, other: Host) -> bool:
    """Whether a host replaces another. Only a new one does, since two containers may run side by side."""
    is_gone = own.last_run_at - other.last_run_at > _EPHEMERAL_GONE_AFTER
    return own.is_ephemeral and other.is_ephemeral and (own.runs == 1 or is_gone)


def _never_return(check: Check, hosts: dict[str, Host], now: int) -> bool:
    """Whether several hosts have each run once, over a time in which a lasting one would have run again."""
    since = now - min(host.last_run_at for host in hosts.values())
    are_all_new = len(hosts) > 2 and all(host.runs == 1 for host in hosts.values())
    return are_all_new and since > (2 * deadlines.period(check, now) or _LASTING_BACK_WITHIN)
