"""Which nodes are serving this ledger, and for how long none was."""

import json
import socket
from dataclasses import asdict, dataclass

from ledger.delivery.messages import UNSENT
from ledger.tasks.records import ACTIVE, Task
from ledger.text import one_line
from ledger.timing import SECOND
from ledger.transaction import Tx

CHECK_IN_EVERY = 5 * SECOND
_ABSENT_AFTER = 3 * CHECK_IN_EVERY
STANDBY = "standby"  # The state of an account on a node that does not hold it.


@dataclass(frozen=True)
class AccountHealth:
    channel: str
    account: str
    state: str
    detail: str
    failing_since: int | None = None  # When the sends that still fail began to.
    failure: str = ""  # Why the latest of them failed.

    def __str__(self) -> str:
        how = f"connected as {self.detail}" if self.state == "connected" else self.state.replace("_", " ")
        return f"{self.channel}@{self.account}: {how}" + (
            f". {self.detail}" if self.detail and self.state != "connected" else ""
        )


@dataclass(frozen=True)
class NodeStatus:
    node: str
    host: str
    pid: int
    accounts: tuple[AccountHealth, ...] = ()
    settings_digest: str = ""


async def check_in(tx: Tx, service: NodeStatus) -> None:
    """Time in which no service ran, or the machine slept, is given back to leases and to messages."""
    seen_at = await last_seen(tx)
    if seen_at and (gap := tx.now - seen_at) > _ABSENT_AFTER:
        for table, column, waiting, latest in (
            ("task_runs", "lease_expires_at", f"{ACTIVE} AND lease_ms IS NOT NULL", ":now + lease_ms"),
            ("services", "seen_at", "TRUE", str(tx.now - _ABSENT_AFTER)),
            ("messages", "waiting_since", UNSENT, ":now"),
            ("notices", "addressed_at", "state = 'addressed'", ":now"),
            ("notices", "queued_at", "state <> 'delivered' AND queued_at IS NOT NULL", ":now"),
        ):
            shifted = f"CASE WHEN {column} + :gap < {latest} THEN {column} + :gap ELSE {latest} END"
            await tx.run(f"UPDATE {table} SET {column} = {shifted} WHERE {waiting}", gap=gap)
        # Reports from other machines were held up, so give them time to arrive before calling a run overdue.
        await tx.run("UPDATE watches SET due_at = :soon WHERE due_at < :soon", soon=tx.now + 2 * _ABSENT_AFTER)
    accounts = json.dumps([asdict(account) for account in service.accounts])
    await tx.upsert(
        "services",
        "node",
        node=service.node,
        host=service.host,
        pid=service.pid,
        accounts=accounts,
        settings_digest=service.settings_digest,
        seen_at=tx.now,
        stopped=False,
    )


async def check_out(tx: Tx) -> None:
    await tx.update("services", {"node": tx.node}, stopped=True)


async def last_seen(tx: Tx) -> int | None:
    seen_at: int | None = await tx.value("SELECT max(seen_at) FROM services")
    return seen_at


async def checked_in(tx: Tx) -> list[NodeStatus]:
    rows = await tx.rows(
        "SELECT * FROM services WHERE NOT stopped AND seen_at > :since ORDER BY node", since=tx.now - _ABSENT_AFTER
    )
    return [
        NodeStatus(
            row["node"],
            row["host"],
            row["pid"],
            tuple(AccountHealth(**account) for account in json.loads(row["accounts"])),
            row["settings_digest"],
        )
        for row in rows
    ]


async def remote_host(tx: Tx, task: Task) -> str | None:
    """The name to show for a task's machine, unless that is the only one that serves the ledger."""
    if not task.lease_node or (task.launched and not tx.node):
        return None
    serving = await tx.column(
        f"SELECT DISTINCT host FROM services WHERE seen_at > (SELECT max(seen_at) FROM services) - {_ABSENT_AFTER}"
    )
    return None if (serving or [socket.gethostname()]) == [task.lease_node] else one_line(tx.scrub(task.lease_node), 64)


async def other_nodes(tx: Tx) -> list[str]:
    return [service.node for service in await checked_in(tx) if service.node != tx.node]


async def accounts_elsewhere(tx: Tx, state: str | None = None) -> set[tuple[str, str]]:
    """The channel and name of each account that another node has, in that state or in any."""
    return {
        (health.channel, health.account)
        for service in await checked_in(tx)
        for health in service.accounts
        if service.node != tx.node and state in (None, health.state)
    }


async def gone_nodes(tx: Tx) -> list[str]:
    """Those that have been away for so long, while another was serving, that their work is given up."""
    return await tx.column(
        "SELECT node FROM services WHERE seen_at < (SELECT max(seen_at) FROM services) - :lost_after",
        lost_after=max(tx.timing.lost_after, _ABSENT_AFTER),
    )


async def pin_to(tx: Tx, node: str) -> str:
    """Work that was entered on a node stays there. From a machine that has never served, any node may take it."""
    return node if await tx.value("SELECT 1 FROM services WHERE node = :node", node=node) else ""
