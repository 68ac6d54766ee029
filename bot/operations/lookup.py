"""Find the task or flow that someone wants to change."""

from collections.abc import Awaitable
from typing import Protocol, TypeVar, cast

from bot.operations.access import Access
from ledger.flows.records import Flow
from ledger.tasks import creation
from ledger.tasks.lookup import Scope
from ledger.tasks.records import Task
from ledger.transaction import Tx

S = TypeVar("S", bound=Task | Flow)
S_co = TypeVar("S_co", bound=Task | Flow, covariant=True)


class Finder(Protocol[S_co]):
    """One of the ledger's lookups: of a task, of a flow, or of either."""

    def __call__(self, tx: Tx, lookup: str, scope: Scope, /, *, to_change: bool) -> Awaitable[S_co]: ...


async def find_to_change(tx: Tx, access: Access, ref: str, find: Finder[S]) -> S:
    """Find what `ref` names within the caller's scope. A lost task that was continued stands for its continuation."""
    subject = await find(tx, ref, access.scope, to_change=True)
    return cast(S, await creation.continuation(tx, subject)) if isinstance(subject, Task) else subject
