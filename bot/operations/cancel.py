"""Cancel a task or a flow."""

from dataclasses import dataclass
from typing import Generic, cast

from bot.operations import history
from bot.operations.access import Access
from bot.operations.lookup import Finder, S, find_to_change
from ledger.errors import Conflict
from ledger.flows import transitions as flow_transitions
from ledger.people.history import Action
from ledger.tasks import transitions
from ledger.tasks.records import Task
from ledger.tasks.subject import named
from ledger.transaction import Tx


@dataclass(frozen=True)
class Cancellation(Generic[S]):
    """The subject as it now stands. One that had already ended is unchanged."""

    subject: S
    had_ended: bool

    @property
    def message(self) -> str:
        if self.had_ended:
            return f"{named(self.subject)} had already ended: {self.subject.status.replace('_', ' ')}."
        return f"Cancelled {named(self.subject)}."

    def require_cancelled(self) -> S:
        """Return the subject if it is cancelled, by this call or an earlier one. Otherwise raise `Conflict`."""
        if self.subject.status != "cancelled":
            raise Conflict(self.message)
        return self.subject


async def find_cancellable(tx: Tx, access: Access, ref: str, find: Finder[S]) -> S:
    subject = await find_to_change(tx, access, ref, find)
    access.require_control(subject, "cancel it")
    return subject


async def cancel(tx: Tx, access: Access, ref: str, find: Finder[S]) -> Cancellation[S]:
    subject = await find_cancellable(tx, access, ref, find)
    if not subject.is_live:
        return Cancellation(subject, had_ended=True)
    cancelled = await (
        transitions.cancel(tx, subject, access.description)
        if isinstance(subject, Task)
        else flow_transitions.cancel(tx, subject, f"Cancelled by {access.description}.")
    )
    await history.record(tx, Action.CANCEL, access.author, subject)
    return Cancellation(cast(S, cancelled), had_ended=False)
