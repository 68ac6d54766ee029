"""Whose a program's message or question is, and where it goes."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from bot.operations import views
from bot.operations.calls import Caller, Name, Placed, requester_of
from ledger.addresses import Origin
from ledger.delivery import routing
from ledger.directory import board_key
from ledger.errors import TooLarge
from ledger.tasks import creation, lookup, ownership
from ledger.tasks.records import MAX_TASK_BYTES, Task
from ledger.transaction import Tx

_ROW_BYTES = 1024  # Counted beside the text, for ids, times and indexes.


class Spoken(Placed):
    task_id: Name | None = Field(None, description="The task that it comes from. Its chat is then the default place.")


@dataclass(frozen=True)
class Speaker:
    task: Task | None
    requested_by: str
    requester_session_key: str
    origin: Origin

    @property
    def link(self) -> dict[str, Any]:
        return self.task.link if self.task and self.task.is_live else {}

    @property
    def task_to_name(self) -> Task | None:
        """Its task, if it speaks in that task's chat. Another chat learns nothing of the task."""
        is_there = self.task and board_key(self.task.requester_session_key) == board_key(self.requester_session_key)
        return self.task if is_there else None


async def speaker_of(tx: Tx, caller: Caller, body: Spoken) -> Speaker:
    """Work out whose message or question this is, and where it goes. A token has only its own tasks and places."""
    requester, task = await requester_of(tx, caller, body, None), None
    if body.task_id:
        task = await creation.continuation(tx, await lookup.find(tx, body.task_id, caller.scope, to_change=True))
    columns = await ownership.columns(tx, requester, task)
    origin = Origin(*(columns[f"origin_{part}"] for part in ("channel", "to", "account_id", "thread_id")))
    return Speaker(task, columns["requested_by"], columns["requester_session_key"], origin)


async def obstacle(tx: Tx, caller: Caller, speaker: Speaker, what: str) -> str | None:
    """Say what would keep it from being posted. A token learns nothing of the service's accounts."""
    if caller.token:
        return None
    address = await routing.likely_address(tx, speaker.origin, speaker.requester_session_key)
    return await views.obstacle(tx, what, Origin.of_address(address) if address else speaker.origin)


def stored_bytes(what: str, *texts: str) -> int:
    """Measure texts for a token's quota, and refuse those past the limit."""
    size = sum(len(text.encode(errors="replace")) for text in texts)
    if size > MAX_TASK_BYTES:
        raise TooLarge(f"{what} is limited to 256 KiB.")
    return size + _ROW_BYTES
