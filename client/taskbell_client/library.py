"""What `import taskbell_client` offers a program."""

from __future__ import annotations

from collections.abc import Sequence

from taskbell_client import conversation
from taskbell_client.conversation import Files
from taskbell_client.flows import Flow
from taskbell_client.loops import track
from taskbell_client.outcomes import Cancelled, Unavailable
from taskbell_client.tasks import Task, current, current_place

task = Task
flow = Flow

__all__ = ["Cancelled", "Flow", "Task", "Unavailable", "ask", "current", "flow", "send", "task", "track"]


def send(text: str = "", *, to: str | None = None, attach: Files = ()) -> bool:
    """Send a message, with any files. Inside a task it goes to that task's chat, and otherwise to your DM.

    It waits in the spool through an outage. Return False, with a warning, if it will never be sent.
    """
    return conversation.send(text, attach, current_place(to))


def ask(
    text: str,
    *,
    choices: Sequence[str] | None = None,
    free_text: bool = False,
    to: str | None = None,
    approvers: Sequence[str] | None = None,
    detail: str = "",
    timeout: float | None = None,
) -> bool | str | None:
    """Ask a person, and block. Return True for yes, the choice or the text, False if declined, None with no answer."""
    return conversation.ask(
        text,
        current_place(to),
        choices=choices,
        free_text=free_text,
        approvers=approvers,
        detail=detail,
        timeout=timeout,
    )
