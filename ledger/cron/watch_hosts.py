"""Count a watch's failures for each host, so that one machine's success does not hide another's failure.

A CI runner or a container has a new name at each run. Such a host takes over the count of those that it replaces.
"""

import re

from ledger.store.base import Row
from ledger.timing import DAY, HOUR
from ledger.transaction import Tx

UNNAMED = ""
KEPT_HOSTS = 200
_EPHEMERAL_GONE_AFTER = 8 * DAY
_LASTING_BACK_WITHIN = DAY + HOUR

_GENERATED_NAME = re.compile(
    r"""(?<![a-z0-9]) (?=\d*[a-f]) (?=[a-f]*\d) [0-9a-f]{8,} (?![a-z0-9])  # A container's id, or a UUID.
      | ^[0-9a-f]{12}$
      | -[bcdfghj-np-tv-xz24-9]{5}$  # A Kubernetes pod.
      | runner | ^fv-az | \bci\b""",
    re.IGNORECASE | re.VERBOSE,
)


async def note_run(tx: Tx, key: str, host: str, *, is_ephemeral: bool = False) -> None:
    runs = await tx.value(
        """INSERT INTO watch_hosts (watch_key, host, ephemeral, runs, last_run_at)
           VALUES (:key, :host, :ephemeral, 1, :now)
           ON CONFLICT (watch_key, host) DO UPDATE
           SET ephemeral = excluded.ephemeral, runs = watch_hosts.runs + 1, last_run_at = :now RETURNING runs""",
        key=key,
        host=host,
        ephemeral=is_ephemeral or bool(_GENERATED_NAME.search(host)),
    )
    if runs == 1:
        await tx.run(
            f"""DELETE FROM watch_hosts WHERE watch_key = :key AND failures = 0 AND host <> :host AND host NOT IN (
                    SELECT host FROM watch_hosts WHERE watch_key = :key
                    ORDER BY last_run_at DESC LIMIT {KEPT_HOSTS})""",
            key=key,
            host=host,
        )


async def count_result(tx: Tx, key: str, host: str, *, has_failed: bool) -> int:
    """Record a result, and return how many failures in a row came before it."""
    own_row = {"watch_key": key, "host": host}
    if not await tx.update("watch_hosts", own_row, last_run_at=tx.now):
        await note_run(tx, key, host)
    hosts = {row["host"]: row for row in await tx.rows("SELECT * FROM watch_hosts WHERE watch_key = :key", key=key)}
    # The watch's own count holds failures from before hosts were told apart.
    (watch,) = await tx.rows("SELECT failures, expect_ms FROM watches WHERE watch_key = :key", key=key)
    if watch["failures"]:
        await tx.update("watches", {"watch_key": key}, failures=0)
    own = hosts.pop(host)
    are_new_each_run = _names_never_return(tx, [own, *hosts.values()], watch["expect_ms"])
    replaced = [other for other in hosts.values() if other["failures"] and (are_new_each_run or _replaces(own, other))]
    for other in replaced:
        await tx.update("watch_hosts", {"watch_key": key, "host": other["host"]}, failures=0)
    before: int = sum(row["failures"] for row in (watch, own, *replaced))
    await tx.update("watch_hosts", own_row, failures=before + 1 if has_failed else 0)
    return before


async def failing(tx: Tx, key: str) -> list[str]:
    return await tx.column(
        "SELECT host FROM watch_hosts WHERE watch_key = :key AND failures > 0 ORDER BY host", key=key
    )


def _replaces(own: Row, other: Row) -> bool:
    """Whether a host replaces another. Only a new one does, since two containers may run side by side."""
    if other["host"] == UNNAMED:
        return True
    is_gone = own["last_run_at"] - other["last_run_at"] > _EPHEMERAL_GONE_AFTER
    return bool(own["ephemeral"] and other["ephemeral"] and (own["runs"] == 1 or is_gone))


def _names_never_return(tx: Tx, hosts: list[Row], expect: int | None) -> bool:
    """Whether several hosts have each run once, over a time in which a lasting one would have run again."""
    since: int = tx.now - min(host["last_run_at"] for host in hosts)
    long_enough = 2 * expect if expect else _LASTING_BACK_WITHIN
    return len(hosts) > 2 and since > long_enough and all(host["runs"] == 1 for host in hosts)
