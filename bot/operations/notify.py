"""Change the notify policy of a task or a flow."""

from typing import cast

from bot.operations import history
from bot.operations.access import Access
from bot.operations.lookup import Finder, S, find_to_change
from ledger.errors import Conflict
from ledger.flows import transitions as flow_transitions
from ledger.people.history import Action
from ledger.tasks import transitions
from ledger.tasks.records import NotifyPolicy, Task
from ledger.tasks.subject import named
from ledger.transaction import Tx


async def set_policy(tx: Tx, access: Access, ref: str, policy: NotifyPolicy, find: Finder[S]) -> S:
    subject = await find_to_change(tx, access, ref, find)
    access.require_control(subject, "change its notices")
    if (policy is NotifyPolicy.SILENT) != (subject.notify_policy is NotifyPolicy.SILENT):
        await history.record(
            tx, Action.MUTE if policy is NotifyPolicy.SILENT else Action.UNMUTE, access.author, subject
        )
    if isinstance(subject, Task):
        return cast(S, await transitions.set_notify_policy(tx, subject, policy))
    if not (subject.is_live and subject.controller_id):
        raise Conflict(f"{named(subject)} has nothing more to send.")
    return cast(S, await flow_transitions.change(tx, subject, notify_policy=policy))
