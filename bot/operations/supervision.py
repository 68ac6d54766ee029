"""What a supervisor asks of the ledger besides its reports. It asks over HTTP, or directly with no service running."""

from typing import IO, Any, Literal

from pydantic import Field

from bot.operations import views
from bot.operations.calls import Body, Caller, Name, reported_task
from ledger import file_transfers
from ledger.addresses import Origin
from ledger.database import Ledger
from ledger.delivery import routing, task_alerts
from ledger.errors import Forbidden, NotFound
from ledger.tasks import attempts, files
from ledger.tasks.records import Task
from ledger.transaction import Tx


class Alert(Body):
    kind: Literal["quiet", "match"] = Field(description="Each kind is sent once for a task.")
    text: str = Field(min_length=1, max_length=2000)
    output: str = Field("", max_length=2000, description="What it printed that shows the trouble.")


class Claim(Body):
    attempt: int = Field(ge=1, lt=2**31)
    host: Name
    holder: Name


async def alert(tx: Tx, caller: Caller, name: str, body: Alert) -> Task:
    task = await reported_task(tx, caller, name)
    await task_alerts.send_once(tx, task, body.kind, body.text, body.output)
    return task


async def outlook(tx: Tx, caller: Caller, name: str) -> dict[str, Any]:
    """Say where the result would go as things stand, and what would keep it from getting there."""
    task = await reported_task(tx, caller, name)
    origin, address, obstacle = task.origin, None, None
    if caller.token is None:  # A token learns nothing of chats and accounts that it did not name.
        address = await routing.likely_address(tx, origin, task.requester_session_key)
        obstacle = await views.obstacle(tx, "the result", Origin.of_address(address) if address else origin)
    destination = str(address or origin) if address or origin.names_a_place else None
    return {"taskId": task.task_id, "destination": destination, "obstacle": obstacle}


async def claim(tx: Tx, caller: Caller, task_id: str, body: Claim) -> dict[str, Any]:
    """Take one attempt at a command that the service offered. Safe to repeat."""
    require_operator(caller)
    offered = await attempts.of(tx, task_id)
    is_command = offered is not None and offered.command is not None
    claimed = is_command and await attempts.claim(tx, task_id, body.attempt, body.host, body.holder) is not None
    return {"taskId": task_id, "claimed": claimed}


async def copy_input(ledger: Ledger, caller: Caller, name: str, holder: str, target: IO[bytes]) -> None:
    """Write what an earlier step printed for this one. It is not masked, so only the step's supervisor gets it."""
    stored = await ledger.read(_input_of, caller, name, holder)
    for position in range(stored.chunks):
        await file_transfers.write(target, await ledger.read(files.chunk, stored, position))


async def _input_of(tx: Tx, caller: Caller, name: str, holder: str) -> files.StoredFile:
    require_operator(caller)
    task = await reported_task(tx, caller, name)
    attempt = await attempts.of(tx, task.task_id)
    if attempt is None or task.lease_holder != holder:
        raise Forbidden("Only the step's supervisor may read its input.")
    source = attempt.launch.input_task_id
    if not (stored := await files.piped(tx, source) if source else None):
        raise NotFound("The output of the earlier step is no longer in the ledger.")
    return stored


async def _takes_output(tx: Tx, caller: Caller, name: str) -> bool:
    """Whether later steps may still read what this one printed."""
    require_operator(caller)
    task = await reported_task(tx, caller, name)
    return bool(task.launched and task.is_live)


async def store_output(ledger: Ledger, caller: Caller, task_id: str, source: IO[bytes]) -> None:
    if await ledger.read(_takes_output, caller, task_id):
        await file_transfers.store(ledger, task_id, files.PIPED, source)


def require_operator(caller: Caller) -> None:
    if caller.token:
        raise Forbidden("This call is only for the service's own supervisors.")
