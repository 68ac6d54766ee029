"""What each `/tasks` command does, for someone who has been let in."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from adapters.contract import Card, Entry, Reply, Suggestion
from bot.chat import cards
from bot.chat.access import Visitor
from bot.errors import did_you_mean
from ledger import creation, files, listing, lookup, transitions
from ledger.errors import Invalid
from ledger.listing import Board
from ledger.tasks import NotifyPolicy, Task
from ledger.text import one_line
from ledger.transaction import Tx


@dataclass(frozen=True)
class Request:
    visitor: Visitor
    words: Sequence[str]
    pressed: bool


@dataclass(frozen=True)
class LogWanted:
    """The answer goes to the visitor's DM, which takes the network, and so happens outside the ledger."""

    task: Task


Answer = Reply | LogWanted


@dataclass(frozen=True)
class Action:
    run: Callable[[Tx, Request], Awaitable[Answer]]
    arguments: str = ""
    summary: str = ""  # Actions without one belong to buttons, and stay out of the help.
    writes: bool = False


def say(text: str, *, replaces_pressed: bool = False) -> Reply:
    return Reply(Card(text=text), replaces_pressed)


def find(name: str, words: Sequence[str]) -> Action:
    action = ACTIONS.get(name)
    if action is None:
        hint = did_you_mean(name, (known for known, action in ACTIONS.items() if action.summary))
        raise Invalid(f"There is no command “{one_line(name, 30)}”.{hint} Try /tasks help.")
    if len(words) != len(action.arguments.split()):
        raise Invalid(f"Write it as: /tasks {name} {action.arguments}".rstrip())
    return action


async def suggest(tx: Tx, visitor: Visitor, words: Sequence[str]) -> list[Suggestion]:
    """Complete the last word."""
    *before, typed = (word.lower() for word in words)
    wanted = ACTIONS[before[0]].arguments.split()[len(before) - 1 :] if before and before[0] in ACTIONS else []
    if not before:
        choices = [Suggestion(f"{name}: {action.summary}", name) for name, action in ACTIONS.items() if action.summary]
    elif wanted[:1] == ["ID"]:
        shown = (await listing.board(tx, visitor.session_key)).shown
        choices = [Suggestion(f"{task.task_id} · {task.title}", task.task_id) for task in shown]
    else:
        choices = [Suggestion(policy, policy) for policy in NotifyPolicy if wanted[:1] == ["POLICY"]]
    return [choice for choice in choices if choice.value.startswith(typed)]


async def _task(tx: Tx, request: Request, *, to_change: bool = False) -> Task:
    # Phones add a full stop, and a copied id may bring its backticks.
    task = await lookup.find(tx, request.words[0].strip("`#.,"), request.visitor.reach, to_change=to_change)
    return await creation.continuation(tx, task) if to_change else task


async def _board_reply(tx: Tx, request: Request, found: Board, title: str, refresh: str, text: str = "") -> Reply:
    everywhere = None if found.shown else await listing.counts(tx)
    return Reply(cards.board(found, everywhere, tx.now, title=title, refresh=refresh, text=text), request.pressed)


async def _board(tx: Tx, request: Request, text: str = "") -> Reply:
    return await _board_reply(tx, request, await listing.board(tx, request.visitor.session_key), "Tasks", "list", text)


async def _status(tx: Tx, request: Request) -> Reply:
    return await _board_reply(tx, request, await listing.snapshot(tx, request.visitor.session_key), "Status", "status")


async def _show(tx: Tx, request: Request) -> Reply:
    task = await _task(tx, request)
    return Reply(cards.details(task, await files.attachments(tx, task.task_id), tx.now))


async def _log(tx: Tx, request: Request) -> LogWanted:
    task = await _task(tx, request)
    request.visitor.require_control(task, "read its log")
    return LogWanted(task)


async def _cancellable(tx: Tx, request: Request) -> Task:
    task = await _task(tx, request, to_change=True)
    request.visitor.require_control(task, "cancel it")
    return task


async def _cancel_now(tx: Tx, request: Request, task: Task) -> str:
    if not task.status.is_active:
        return f"{task.title} ({task.task_id}) had already ended: {task.status.spoken}."
    await transitions.cancel(tx, task, request.visitor.description)
    return f"Cancelled {task.title} ({task.task_id})."


async def _cancel(tx: Tx, request: Request) -> Reply:
    """Typed, or confirmed."""
    return say(await _cancel_now(tx, request, await _cancellable(tx, request)), replaces_pressed=request.pressed)


async def _cancel_pressed(tx: Tx, request: Request, *, on_board: bool) -> Reply:
    task = await _cancellable(tx, request)
    if task.status.is_active and tx.now - task.created_at > tx.timing.confirm_cancel_after:
        return Reply(cards.confirm_cancel(task, tx.now))
    done = await _cancel_now(tx, request, task)
    return await _board(tx, request, done) if on_board else say(done)


async def _keep(tx: Tx, request: Request) -> Reply:
    task = await _cancellable(tx, request)
    return say(f"Left {task.title} ({task.task_id}) as it is: {task.status.spoken}.", replaces_pressed=True)


async def _notify(tx: Tx, request: Request) -> Reply:
    task = await _task(tx, request, to_change=True)
    request.visitor.require_control(task, "change its notices")
    written = request.words[1].lower().replace("-", "_").rstrip(".")
    if written not in list(NotifyPolicy):
        raise Invalid(f"The policy is one of {', '.join(NotifyPolicy)}.")
    task = await transitions.set_notify_policy(tx, task, NotifyPolicy(written))
    return say(f"{task.title} ({task.task_id}) is now {task.notify_policy}.")


async def _here(tx: Tx, request: Request) -> Reply:
    visitor = request.visitor
    entries = (
        Entry("Address", str(visitor.place), note="For taskbell run --to"),
        Entry("Session", tx.people.public_key(visitor.session_key), note="For taskbell run --session"),
    )
    return Reply(Card("This chat", entries=entries))


async def _help(tx: Tx, request: Request) -> Reply:
    lines = [
        f"/tasks {name} {action.arguments}".rstrip() + f": {action.summary}"
        for name, action in ACTIONS.items()
        if action.summary
    ]
    return Reply(Card("Taskbell", text="\n".join(lines), footer=f"Policies: {', '.join(NotifyPolicy)}"))


ACTIONS = {
    "list": Action(_board, summary="this chat's tasks (or just /tasks)"),
    "status": Action(_status, summary="what is going on right now"),
    "show": Action(_show, "ID", "one task's details"),
    "cancel": Action(_cancel, "ID", "stop a task", writes=True),
    "notify": Action(_notify, "ID POLICY", "change what a task tells you", writes=True),
    "log": Action(_log, "ID", "a task's log, sent to you alone"),
    "here": Action(_here, summary="this chat's address"),
    "help": Action(_help, summary="this list"),
    "ask-cancel": Action(lambda tx, request: _cancel_pressed(tx, request, on_board=False), "ID", writes=True),
    "board-cancel": Action(lambda tx, request: _cancel_pressed(tx, request, on_board=True), "ID", writes=True),
    "keep": Action(_keep, "ID"),
}
