"""Record and look up the nodes that serve this ledger."""

import json
import socket
from dataclasses import asdict, dataclass
from enum import StrEnum

from ledger.errors import Conflict
from ledger.timing import SECOND
from ledger.transaction import Tx

CHECK_IN_EVERY = 5 * SECOND
ABSENT_AFTER = 3 * CHECK_IN_EVERY
_NAMED = "on "  # No host name has a space.


class AccountState(StrEnum):
    STANDBY = "standby"  # Another node holds the account.
    CONNECTING = "connecting"
    CONNECTED = "connected"
    SENDS_FAILING = "sends_failing"
    NOT_RECEIVING = "not_receiving"
    DOWN = "down"
    BROKEN = "broken"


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
    url: str | None = None  # Where its HTTP API listens.


async def record(tx: Tx, service: NodeStatus) -> None:
    accounts = json.dumps([asdict(account) for account in service.accounts])
    await tx.upsert(
        "services",
        "node",
        node=service.node,
        host=service.host,
        pid=service.pid,
        accounts=accounts,
        settings_digest=service.settings_digest,
        url=service.url,
        seen_at=tx.now,
        stopped=False,
    )


async def try_writing(tx: Tx) -> None:
    """Change this node's row, and change it back. A commit with no change would succeed even on a full disk."""
    for _ in range(2):
        await tx.run("UPDATE services SET pid = -pid WHERE node = :node", node=tx.node)


async def check_out(tx: Tx) -> None:
    await tx.update("services", {"node": tx.node}, stopped=True)


async def last_seen(tx: Tx) -> int | None:
    seen_at: int | None = await tx.value("SELECT max(seen_at) FROM services")
    return seen_at


async def checked_in(tx: Tx) -> list[NodeStatus]:
    rows = await tx.rows(
        "SELECT * FROM services WHERE NOT stopped AND seen_at > :since ORDER BY node", since=tx.now - ABSENT_AFTER
    )
    return [
        NodeStatus(
            row["node"],
            row["host"],
            row["pid"],
            tuple(AccountHealth(**account) for account in json.loads(row["accounts"])),
            row["settings_digest"],
            row["url"],
        )
        for row in rows
    ]


async def other_nodes(tx: Tx) -> list[str]:
    return [service.node for service in await checked_in(tx) if service.node != tx.node]


async def accounts_elsewhere(tx: Tx, state: str | None = None) -> set[tuple[str, str]]:
    """List the channel and name of each account that another node has, in that state or in any."""
    return {
        (health.channel, health.account)
        for service in await checked_in(tx)
        for health in service.accounts
        if service.node != tx.node and state in (None, health.state)
    }


async def gone_nodes(tx: Tx) -> list[str]:
    """List the nodes that have been away so long, while another was serving, that their work counts as lost."""
    return await tx.column(
        "SELECT node FROM services WHERE seen_at < (SELECT max(seen_at) FROM services) - :lost_after",
        lost_after=max(tx.timing.lost_after, ABSENT_AFTER),
    )


def named_in_settings(name: str) -> str:
    """Mark a host or node name from a job's `on`, so that `pin_to` never lets another node stand in for it."""
    return _NAMED + name


async def find(tx: Tx, name: str) -> str | None:
    """Find a node by its own name or its host's. Of several on one host, the one seen last."""
    node: str | None = await tx.value(
        "SELECT node FROM services WHERE :name IN (node, host) ORDER BY stopped, seen_at DESC LIMIT 1", name=name
    )
    return node


async def is_away(tx: Tx, node: str) -> bool:
    return node != tx.node and node not in await other_nodes(tx)


def is_named_in_settings(node: str) -> bool:
    return node.startswith(_NAMED)


async def require_present(tx: Tx, node: str, job: str | None) -> None:
    """Refuse to start a job for someone who is waiting, while the node in its `on` is not there."""
    if is_named_in_settings(node):
        found = await find(tx, name := node.removeprefix(_NAMED))
        if found is None or await is_away(tx, found):
            why = "has never served this ledger" if found is None else "is away"
            raise Conflict(f"The job {job} runs only on {name}, which {why}. Nothing was started.")


async def pin_to(tx: Tx, node: str) -> str:
    """Give the node that must run some work, or "" for any. Work entered where no service has run can go anywhere."""
    if is_named_in_settings(node):
        found = await find(tx, name := node.removeprefix(_NAMED))
        return name if found is None else found
    return node if await tx.value("SELECT 1 FROM services WHERE node = :node", node=node) else ""


async def serving_hosts(tx: Tx) -> list[str]:
    """List the machines that last served the ledger. Before any has, that is this one."""
    lately = f"seen_at > (SELECT max(seen_at) FROM services) - {ABSENT_AFTER}"
    known: dict[str, list[str]] = tx.batch.cache("services", "serving")
    if not known:
        rows = await tx.batch.rows_to_cache("services", f"SELECT DISTINCT host FROM services WHERE {lately}", {})
        known["hosts"] = [row[0] for row in rows] or [socket.gethostname()]
    return known["hosts"]
