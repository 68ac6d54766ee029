"""What tasks and flows have in common, for the code that serves both."""

from typing import Any, Protocol

from ledger.addresses import Origin
from ledger.tasks.records import NotifyPolicy


class Requested(Protocol):
    """Something that a person asked for in a session: a task, a flow, or an agent's turn."""

    @property
    def link(self) -> dict[str, Any]:
        """The column by which other tables refer to it, with its value."""

    @property
    def requested_by(self) -> str: ...

    @property
    def requester_session_key(self) -> str: ...

    @property
    def origin(self) -> Origin: ...


class Subject(Requested, Protocol):
    """A task or a flow."""

    @property
    def ref(self) -> str:
        """Its id."""

    @property
    def noun(self) -> str:
        """`task` or `flow`."""

    @property
    def title(self) -> str: ...

    @property
    def is_live(self) -> bool: ...

    @property
    def owner_key(self) -> str: ...

    @property
    def notify_policy(self) -> NotifyPolicy: ...

    @property
    def asked_in_chat(self) -> bool: ...

    @property
    def imported(self) -> bool: ...


def named(subject: Subject) -> str:
    return f"{subject.title} ({subject.ref})"
