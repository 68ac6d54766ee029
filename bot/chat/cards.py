"""The cards that show tasks as they are now. Built once, for every platform."""

import socket
from collections.abc import Sequence

from adapters.contract import MAX_COMMAND_BYTES, Button, Card, Entry, Tone
from bot.chat import phrases
from bot.chat.phrases import joined
from ledger import transitions
from ledger.files import StoredFile
from ledger.listing import Board, Counts
from ledger.people import UNCLAIMED
from ledger.tasks import Task
from ledger.text import clip, clip_start, one_line, plural

TEXT_WIDTH = 900
OUTPUT_WIDTH = 1200


def task_button(label: str, action: str, task_id: str, *, danger: bool = False) -> Button:
    # An imported id may be too long for a button, and its start finds the task just as well.
    return Button(label, f"{action} {task_id}".encode()[:MAX_COMMAND_BYTES].decode(errors="ignore"), danger)


def details_button(task_id: str) -> Button:
    return task_button("Details", "show", task_id)


def board(found: Board, everywhere: Counts | None, now: int, *, title: str, refresh: str, text: str = "") -> Card:
    """`everywhere` is given when the session has nothing to show."""
    buttons = (Button("Refresh", refresh),)
    if everywhere:
        totals = f"In all chats: {everywhere.active} active · {everywhere.total} total"
        return Card(title, text="Nothing is running or has ended lately in this chat.", footer=totals, buttons=buttons)
    return Card(
        title,
        facts=joined(f"{found.active} active", f"{found.recent} ended" if found.recent else ""),
        text=text,
        entries=tuple(_entry(task, now) for task in found.shown),
        footer=f"+{found.more} more" if found.more else "",
        buttons=buttons,
        tone=Tone.ACTIVE if found.active else Tone.NEUTRAL,
    )


def details(task: Task, attachments: Sequence[StoredFile], now: int) -> Card:
    text, output = transitions.text_and_output(
        task, transitions.Outcome(task.status, task.terminal_summary, task.error)
    )
    if task.status.is_active:
        text, output = _progress(task, now), ""
    return Card(
        phrases.heading(task.status, task.title),
        task.task_id,
        _facts(task, now),
        clip(text, TEXT_WIDTH),
        clip_start(output, OUTPUT_WIDTH),
        footer=joined(
            "" if task.requested_by == UNCLAIMED else f"for {one_line(task.requested_by, 64)}",
            f"notify {task.notify_policy}" if task.status.is_active else phrases.DELIVERY[task.delivery_status],
            plural(len(attachments), "file") if attachments else "",
            f"part of {clip(task.parent_task_id, 40)}" if task.parent_task_id else "",
            f"goes on as {task.continued_as}" if task.continued_as else "",
        ),
        buttons=(task_button("Log", "log", task.task_id), *_cancel_button(task, "ask-cancel")),
        tone=phrases.TONES[task.status],
    )


def live(task: Task, now: int) -> Card:
    """Once the task has ended this only says so: the result is a new message, because an edit rings no bell."""
    active = task.status.is_active
    return Card(
        phrases.heading(task.status, task.title),
        task.task_id,
        _facts(task, now) if active else phrases.outcome(task.status, task.duration(now)),
        _progress(task, now) if active else "",
        buttons=(details_button(task.task_id), *_cancel_button(task, "ask-cancel")) if active else (),
        tone=phrases.TONES[task.status],
    )


def confirm_cancel(task: Task, now: int) -> Card:
    return Card(
        f"Cancel {task.title}?",
        task.task_id,
        phrases.state(task, now),
        "Its work will be stopped.",
        buttons=(
            task_button("Yes, cancel", "cancel", task.task_id, danger=True),
            task_button("Keep it", "keep", task.task_id),
        ),
        tone=Tone.WARNING,
    )


def _entry(task: Task, now: int) -> Entry:
    return Entry(
        phrases.heading(task.status, task.title),
        task.task_id,
        _facts(task, now),
        _progress(task, now) if task.status.is_active else phrases.latest_word(task),
        (details_button(task.task_id), *_cancel_button(task, "board-cancel")),
    )


def _facts(task: Task, now: int) -> str:
    return joined(task.runtime, phrases.state(task, now), phrases.host(task, socket.gethostname()))


def _progress(task: Task, now: int) -> str:
    return "\n".join(filter(None, (phrases.progress_bar(task, now), phrases.latest_word(task))))


def _cancel_button(task: Task, action: str) -> tuple[Button, ...]:
    return (task_button("Cancel", action, task.task_id, danger=True),) if task.status.is_active else ()
