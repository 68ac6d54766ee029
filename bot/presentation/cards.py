"""The cards that show tasks as they are now. Built once, for every platform."""

import socket
from collections.abc import Sequence

from adapters.contract import MAX_COMMAND_BYTES, Button, Card, Entry, Tone
from bot.presentation import phrases
from bot.presentation.phrases import joined
from ledger.delivery import results
from ledger.directory import UNCLAIMED, People
from ledger.tasks import outcomes
from ledger.tasks.files import StoredFile
from ledger.tasks.listing import AgentCounts, Board
from ledger.tasks.records import Task
from ledger.text import clip, clip_start, one_line, plural
from taskbell_client.text import clip_middle, width

TEXT_WIDTH = 900
OUTPUT_WIDTH = 1200
_COMMAND_WIDTH = 600
_FLOWS_ON_BOARD = 3


def task_button(label: str, action: str, task_id: str, *, danger: bool = False) -> Button:
    # An imported id may be too long for a button, and its start finds the task just as well.
    return Button(label, f"{action} {task_id}".encode()[:MAX_COMMAND_BYTES].decode(errors="ignore"), danger)


def details_button(task_id: str) -> Button:
    return task_button("Details", "show", task_id)


def cancel_button(ref: str, action: str = "ask-cancel") -> Button:
    return task_button("Cancel", action, ref, danger=True)


def retry_button(ref: str) -> Button:
    return task_button("Retry", "retry", ref)


def board(
    found: Board,
    flows: Sequence[Entry],
    everywhere: AgentCounts | None,
    now: int,
    *,
    title: str,
    refresh: str,
    text: str = "",
) -> Card:
    """`flows` are those with no active task. `everywhere` is given when the session has nothing to show."""
    buttons = (Button("Refresh", refresh),)
    if everywhere:
        totals = f"In all chats: {everywhere.active} active · {everywhere.total} total (agent {everywhere.agent_id})"
        return Card(title, text="Nothing is running or has ended lately in this chat.", footer=totals, buttons=buttons)
    active, ended = (
        [_entry(task, now) for task in found.shown if task.is_live is is_live] for is_live in (True, False)
    )
    more = found.more + len(flows[_FLOWS_ON_BOARD:])
    return Card(
        title,
        facts=joined(
            f"{found.active} active",
            f"{plural(len(flows), 'flow')} waiting" if flows else "",
            f"{found.recent} ended" if found.recent else "",
        ),
        text=text,
        entries=(*active, *flows[:_FLOWS_ON_BOARD], *ended),
        footer=f"+{more} more" if more else "",
        buttons=buttons,
        tone=Tone.ACTIVE if found.active else Tone.NEUTRAL,
    )


def details(
    task: Task, attachments: Sequence[StoredFile], people: People, now: int, *, with_command: bool = False
) -> Card:
    """Show one task in full. A command line may hold private details, so it is shown only `with_command`."""
    text, output = results.text_and_output(task, outcomes.Outcome.of(task))
    if task.status.is_active:
        text, output = _progress(task, now), ""
    command = ""
    if with_command and task.is_command and task.task != task.title:
        command = f"$ {clip_middle(task.task, _COMMAND_WIDTH)}\n"
    retry = [retry_button(task.task_id)] if task.can_be_retried and not task.retried_as else []
    return Card(
        phrases.heading(task.status, task.title, task.error),
        task.task_id,
        _facts(task, now),
        clip(text, TEXT_WIDTH),
        command + clip_start(output, OUTPUT_WIDTH - width(command)) if output else command.rstrip(),
        footer=joined(
            "" if task.requested_by == UNCLAIMED else f"for {one_line(people.name_of(task.requested_by), 64)}",
            f"notify {task.notify_policy}" if task.status.is_active else phrases.DELIVERY[task.delivery_status],
            plural(len(attachments), "file") if attachments else "",
            f"linked to {clip(earlier, 40)}" if (earlier := task.parent_task_id or task.parent_flow_id) else "",
            f"goes on as {later}" if (later := task.continued_as or task.retried_as) else "",
        ),
        buttons=(task_button("Log", "log", task.task_id), *_cancel_if_active(task, "ask-cancel"), *retry),
        tone=phrases.tone(task.status, task.error),
    )


def live(task: Task, now: int) -> Card:
    """Once the task has ended this only says so: the result is a new message, because an edit rings no bell."""
    active = task.status.is_active
    return Card(
        phrases.heading(task.status, task.title, task.error),
        task.task_id,
        _facts(task, now) if active else phrases.outcome(task.status, task.duration(now), task.error),
        _progress(task, now) if active else "",
        buttons=(details_button(task.task_id), *_cancel_if_active(task, "ask-cancel")) if active else (),
        tone=phrases.tone(task.status, task.error),
    )


def confirm_cancel(title: str, ref: str, state: str) -> Card:
    buttons = (task_button("Yes, cancel", "cancel", ref, danger=True), task_button("Keep it", "keep", ref))
    return Card(f"Cancel {title}?", ref, state, "Its work will be stopped.", buttons=buttons, tone=Tone.WARNING)


def _entry(task: Task, now: int) -> Entry:
    return Entry(
        phrases.heading(task.status, task.title, task.error),
        task.task_id,
        _facts(task, now),
        _progress(task, now) if task.status.is_active else phrases.latest_word(task),
        (details_button(task.task_id), *_cancel_if_active(task, "board-cancel")),
    )


def _facts(task: Task, now: int) -> str:
    return joined(task.runtime, phrases.state(task, now), phrases.host(task, socket.gethostname()))


def _progress(task: Task, now: int) -> str:
    return "\n".join(filter(None, (phrases.progress_bar(task, now), phrases.latest_word(task))))


def _cancel_if_active(task: Task, action: str) -> tuple[Button, ...]:
    return (cancel_button(task.task_id, action),) if task.status.is_active else ()
