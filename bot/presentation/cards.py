"""The cards that show tasks as they are now. Built once, for every platform."""

import socket

from adapters import prose
from adapters.contract import MAX_COMMAND_BYTES, Button, Card, Tone
from bot.presentation import markdown, phrases
from bot.presentation.phrases import joined
from ledger import approvals
from ledger.approvals import Approval
from ledger.board import queue
from ledger.delivery import results
from ledger.directory import UNCLAIMED
from ledger.flows.lookup import step_flow_of
from ledger.flows.records import Flow
from ledger.inlets import pings, webhooks
from ledger.questions.answers import AnswerKind
from ledger.tasks import attempts, durations, files, outcomes, patches
from ledger.tasks.records import Runtime, Task
from ledger.transaction import Tx
from taskbell_client.text import clip, clip_middle, clip_start, one_line, plural, width

TEXT_WIDTH = 900
OUTPUT_WIDTH = 1200
REMARK_WIDTH = 400
_COMMAND_WIDTH = 600
_ANSWER_ROOM = 1500
_ANSWER_READ = 4 * _ANSWER_ROOM


def task_button(label: str, action: str, task_id: str, *, danger: bool = False) -> Button:
    # An imported id may be too long for a button, and its start finds the task just as well.
    return Button(label, f"{action} {task_id}".encode()[:MAX_COMMAND_BYTES].decode(errors="ignore"), danger)


def details_button(task_id: str) -> Button:
    return task_button("Details", "show", task_id)


def cancel_button(ref: str, action: str = "ask-cancel") -> Button:
    return task_button("Cancel", action, ref, danger=True)


def retry_button(ref: str) -> Button:
    return task_button("Retry", "retry", ref)


async def details(tx: Tx, task: Task, *, with_command: bool = False) -> Card:
    """Show one task in full. A command line may hold private details, so it is shown only `with_command`."""
    attachments, people = await files.attachments(tx, task.task_id), tx.people
    text, output = results.text_and_output(task, outcomes.Outcome.of(task))
    if task.status.is_active:
        text, output = await progress(tx, task), ""
    command = ""
    if with_command and task.is_command and task.task != task.title:
        command = f"$ {clip_middle(task.task, _COMMAND_WIDTH)}\n"
    retry = [retry_button(task.task_id)] if task.can_be_retried and not task.retried_as else []
    is_markdown = task.is_agents_work and text == task.terminal_summary
    diffstat = await patches.diffstat(tx, task)
    output = output or diffstat
    patch = [task_button("Patch", "patch", task.task_id)] if diffstat else []
    return Card(
        await _heading(tx, task),
        task.task_id,
        await facts(tx, task),
        "" if is_markdown else clip(text, TEXT_WIDTH),
        command + clip_start(output, OUTPUT_WIDTH - width(command)) if output else command.rstrip(),
        footer=joined(
            "" if task.requested_by == UNCLAIMED else f"for {one_line(people.name_of(task.requested_by), 64)}",
            f"notify {task.notify_policy}" if task.status.is_active else phrases.DELIVERY[task.delivery_status],
            plural(len(attachments), "file") if attachments else "",
            f"linked to {clip(earlier, 40)}" if (earlier := task.parent_task_id or task.parent_flow_id) else "",
            f"goes on as {later}" if (later := task.continued_as or task.retried_as) else "",
        ),
        buttons=(task_button("Log", "log", task.task_id), *patch, *_cancel_if_active(task), *retry),
        body=prose.clipped(markdown.parse(text[:_ANSWER_READ], tx.scrub), _ANSWER_ROOM) if is_markdown else (),
        tone=phrases.tone(task.status, task.error),
    )


async def live_card(tx: Tx, task: Task) -> Card:
    """Draw a task's live card. At the end it shows only the outcome: the result is a new message, which notifies."""
    active = task.status.is_active
    return Card(
        await _heading(tx, task),
        task.task_id,
        await facts(tx, task) if active else phrases.outcome(task.status, task.duration(tx.now), task.error),
        await progress(tx, task) if active else "",
        footer=started_by(tx, task),
        buttons=(details_button(task.task_id), *_cancel_if_active(task)) if active else (),
        tone=phrases.tone(task.status, task.error),
    )


def confirm_cancel(title: str, ref: str, state: str) -> Card:
    buttons = (task_button("Yes, cancel", "cancel", ref, danger=True), task_button("Keep it", "keep", ref))
    return Card(f"Cancel {title}?", ref, state, "Its work will be stopped.", buttons=buttons, tone=Tone.WARNING)


async def kind(tx: Tx, subject: Task | Flow) -> str:
    """Name the kind of work: `job` for a named job and its steps, `ping`, `CI`, `flow`, or else the runtime."""
    if isinstance(subject, Flow):
        return "job" if subject.plan and subject.plan.job else "flow"
    if pings.is_pinged(subject):
        return "ping"
    if subject.created_by.startswith(webhooks.CREATOR_PREFIX):
        return "CI"
    if not subject.launched or subject.runtime is not Runtime.CLI:
        return subject.runtime
    if subject.parent_flow_id and (flow := await step_flow_of(tx, subject)):
        return await kind(tx, flow)
    attempt = await attempts.of(tx, subject.task_id)
    return "job" if attempt and attempt.command and attempt.command.job else subject.runtime


async def facts(tx: Tx, task: Task) -> str:
    return joined(await kind(tx, task), phrases.state(task, tx.now), phrases.host(task, socket.gethostname()))


async def outlook(tx: Tx, task: Task) -> str:
    """Say how far an active task is, and how long it has to go."""
    return phrases.outlook(task, await durations.usual(tx, task), tx.now)


async def waiting(tx: Tx, subject: Task | Flow) -> str:
    """Say whose answer a task waits for, or what a queued run waits behind."""
    if isinstance(subject, Task) and (question := await _open_question(tx, subject)):
        voted = {vote.person_id for vote in question.votes}
        able = [each for each in question.approvers.among(tx.people, question.requester) if each not in voted]
        names = " or ".join(tx.people.name_of(each) for each in able if each != UNCLAIMED)
        what = "an answer" if question.created_by or question.kind is not AnswerKind.YES_NO else "approval"
        return f"Waits for {what}{names and f' from {one_line(names, 100)}'}."
    return phrases.waits_behind(await queue.of(tx, subject))


async def _open_question(tx: Tx, task: Task) -> Approval | None:
    return next(iter(await approvals.open_in(tx, task.link)), None) if task.is_live else None


async def _heading(tx: Tx, task: Task) -> str:
    return (
        f"✋ {task.title}" if await _open_question(tx, task) else phrases.heading(task.status, task.title, task.error)
    )


async def progress(tx: Tx, task: Task) -> str:
    lines = (await waiting(tx, task), await outlook(tx, task), phrases.latest_word(task))
    return "\n".join(filter(None, lines))


def started_by(tx: Tx, subject: Task | Flow) -> str:
    """Name who started work in a shared chat, where the others did not see the command."""
    origin = subject.origin
    if subject.asked_in_chat and origin.names_a_place and not origin.as_address().is_direct:
        return f"Started by {one_line(tx.people.name_of(subject.requested_by), 64)}"
    return ""


def _cancel_if_active(task: Task) -> tuple[Button, ...]:
    return (cancel_button(task.task_id),) if task.status.is_active else ()
