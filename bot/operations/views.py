"""Build the views of tasks, flows and nodes that several interfaces show."""

import io
import re
import socket
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

from ledger import approvals, nodes
from ledger.addresses import Origin
from ledger.flows import records, steps
from ledger.flows.records import Flow
from ledger.nodes import NodeStatus
from ledger.tasks import files, timeline
from ledger.tasks.listing import Counts
from ledger.tasks.lookup import EVERYTHING, Scope
from ledger.tasks.records import Task
from ledger.transaction import Tx
from taskbell_client.runner.processes import is_alive
from taskbell_client.scrubbing import Scrubber

# Half a line may hold half a secret, which could not be masked. A very long line loses only its first 16 KiB.
_PARTIAL_LINE = re.compile(rb"\A(?:[^\n]{0,16384}\n|[^\n]{16384}[\x80-\xbf]*)")


async def task_in_full(tx: Tx, task: Task, *, with_addresses: bool = True) -> dict[str, Any]:
    events = await timeline.of(tx, task.task_id)
    if not with_addresses:
        events = [replace(event, detail=None) if event.kind in timeline.ABOUT_DELIVERY else event for event in events]
    return task.to_json(tx.people) | {
        "timeline": [event.to_json() for event in events],
        "files": [{"name": file.name, "size": file.size} for file in await files.of(tx, task.task_id)],
    }


async def flow_in_full(tx: Tx, flow: Flow, scope: Scope = EVERYTHING) -> dict[str, Any]:
    own = await records.tasks_of(tx, flow, scope)
    counts = Counts.of((task.status, task.runtime, 1) for task in own)
    return flow.to_json(tx.people) | {
        "tasks": [task.to_json(tx.people) for task in own],
        "steps": [step.to_json() for step in await steps.progress_of(tx, flow)],
        "taskSummary": counts.to_json(),
        "approvals": [each.to_json() for each in await approvals.of_flow(tx, flow.flow_id)],
    }


async def end_of_log(tx: Tx, task: Task, limit: int) -> tuple[str, bool]:
    """Return the text of the log's last `limit` bytes, and whether more came before it."""
    file = await files.find(tx, task.task_id, files.LOG)
    if file is None:
        return tx.scrub(task.output_tail or ""), False
    last_chunks = range(max(0, file.size - limit) // files.CHUNK_BYTES, file.chunks)
    end = b"".join([await files.chunk(tx, file, position) for position in last_chunks])[-limit:]
    if is_cut := file.size > limit:
        end = _PARTIAL_LINE.sub(b"", end)
    return "".join(readable(io.BytesIO(end), tx.scrub)), is_cut


def readable(log: IO[bytes], scrub: Scrubber) -> Iterator[str]:
    """Yield a log as blocks of text with its secrets masked, and then close it."""
    with io.TextIOWrapper(log, encoding="utf-8", errors="replace", newline="") as text:
        yield from scrub.blocks(text)


async def running_services(tx: Tx) -> list[NodeStatus]:
    """Return the running services, this node first. One whose process is gone from this host is left out."""
    here = socket.gethostname()
    alive = [each for each in await nodes.checked_in(tx) if each.host != here or is_alive(each.pid)]
    return sorted(alive, key=lambda service: service.node != tx.node)


async def running_service(tx: Tx) -> NodeStatus | None:
    """Return the nearest running service, with each account's health as reported by the node that holds it."""
    services = await running_services(tx)
    seen = [health for service in services for health in service.accounts]
    held = [health for health in seen if health.state != nodes.AccountState.STANDBY]
    by_account = {(health.channel, health.account): health for health in seen + held}
    return replace(services[0], accounts=tuple(by_account.values())) if services else None


async def obstacle(tx: Tx, what: str, *origins: Origin | None) -> str | None:
    """Describe what would delay the work, or keep its notices from these places. None if nothing would."""
    service = await running_service(tx)
    if service is None:
        return f"No service is running on this ledger, so {what} will wait. Start one with: taskbell serve"
    if not service.accounts:
        return "The service has no platform set up, so notices will wait. See: taskbell status"
    for origin in (origin for origin in origins if origin and origin.channel):
        names = [each.account for each in service.accounts if each.channel == origin.channel]
        if not names:
            return f"The service has no {origin.channel} account, so notices for it will wait. See: taskbell status"
        if origin.account and origin.account not in names:
            return f"The service has no account [{origin.channel}.{origin.account}], so notices will go to a DM."
    return None
