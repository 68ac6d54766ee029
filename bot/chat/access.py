"""The one check of who may do what in a chat. Typed commands and buttons both pass it, each time."""

from dataclasses import dataclass

from adapters.contract import Inbound
from ledger import chat_moves
from ledger.addresses import Address
from ledger.errors import Forbidden
from ledger.lookup import EVERYTHING, Reach
from ledger.people import UNCLAIMED
from ledger.tasks import Task
from ledger.transaction import Tx


@dataclass(frozen=True)
class Visitor:
    """Someone who is known here: a named person, or a guest of an open chat, who goes by their id."""

    name: str
    operator: bool
    place: Address
    session_key: str

    @property
    def reach(self) -> Reach:
        if not self.place.is_direct:
            return Reach.of_chat(self.session_key)
        return EVERYTHING if self.operator else Reach.of_chat(self.session_key, dm_of=self.name)

    @property
    def description(self) -> str:
        return "the owner" if self.name == UNCLAIMED else self.name

    def require_control(self, task: Task, doing: str) -> None:
        if not (self.operator or task.requested_by == self.name):
            raise Forbidden(f"Only the requester of {task.task_id} and operators can {doing}.")


async def identify(tx: Tx, inbound: Inbound) -> Visitor | None:
    """None for a stranger."""
    session_key = tx.people.session_at(inbound.place)
    if person := tx.people.at(inbound.sender):
        return Visitor(person.name, tx.people.is_operator(person.name), inbound.place, session_key)
    places = (inbound.place, inbound.parent, await chat_moves.former_address(tx, inbound.place))
    if any(place and tx.people.is_open(place) for place in places):
        return Visitor(inbound.sender.chat, False, inbound.place, session_key)
    return None
