"""The table of `/tasks` commands, their help, and their completion."""

from collections.abc import Sequence
from functools import partial

from adapters.contract import Card, Reply, Suggestion
from bot.chat.commands import agent, control, run, show
from bot.chat.commands.request import Action, PreparedAction, Request
from bot.errors import did_you_mean
from bot.operations.access import Actor, jobs_for
from bot.settings.provider import SettingsProvider
from ledger.errors import Invalid
from ledger.flows import lookup
from ledger.tasks import listing
from ledger.tasks.records import NotifyPolicy
from ledger.tasks.subject import Subject
from ledger.text import one_line
from ledger.transaction import Tx


def find(name: str, words: Sequence[str]) -> Action | PreparedAction:
    action = ACTIONS.get(name)
    if action is None:
        hint = did_you_mean(name, (known for known, action in ACTIONS.items() if action.summary))
        raise Invalid(f"There is no command “{one_line(name, 30)}”.{hint} Try /tasks help.")
    if "[" not in action.arguments and len(words) != len(action.arguments.split()):
        raise Invalid(f"Write it as: /tasks {name} {action.arguments}".rstrip())
    return action


async def suggest(tx: Tx, settings: SettingsProvider, actor: Actor, words: Sequence[str]) -> list[Suggestion]:
    """Complete the last word."""
    *before, typed = (word.lower() for word in words)
    wanted = ACTIONS[before[0]].arguments.split()[len(before) - 1 :] if before and before[0] in ACTIONS else []
    jobs = jobs_for(actor, settings)
    if not before:
        choices = [Suggestion(f"{name}: {action.summary}", name) for name, action in ACTIONS.items() if action.summary]
    elif wanted[:1] == ["ID"]:
        key = actor.session_key
        shown: list[Subject] = [*await lookup.idle_on_board(tx, key), *(await listing.board(tx, key)).shown]
        choices = [Suggestion(f"{subject.ref} · {subject.title}", subject.ref) for subject in shown]
    else:
        values = list(NotifyPolicy) if wanted[:1] == ["POLICY"] else list(jobs) if before == ["run"] else []
        if before[0] == "run" and before[1:] and (job := jobs.get(before[1])):
            values = [
                f"{name}={choice}" for name, each in job.params.items() for choice in each.shown_choices(name) or [""]
            ]
        choices = [Suggestion(value, value) for value in values]
    return [choice for choice in choices if choice.value.lower().startswith(typed)]


async def _help(tx: Tx, request: Request) -> Reply:
    lines = [
        f"/tasks {name} {action.arguments}".rstrip() + f": {action.summary}"
        for name, action in ACTIONS.items()
        if action.summary
    ]
    return Reply(Card("Taskbell", text="\n".join(lines), footer=f"Policies: {', '.join(NotifyPolicy)}"))


ACTIONS: dict[str, Action | PreparedAction] = {
    "list": Action(show.board, summary="this chat's tasks (or just /tasks)"),
    "status": Action(show.status, summary="what is going on right now"),
    "show": Action(show.show, "ID", "a task's or flow's details"),
    "run": PreparedAction(run.run, "JOB [name=value]", "start a job, or list them"),
    "ask": Action(agent.ask, "[agent=NAME] TEXT", "give an agent a task", writes=True),
    "stop": Action(agent.stop, summary="end the agent's present answer", writes=True),
    "release": Action(agent.release, summary="unbind an agent from this thread", writes=True),
    "cancel": Action(control.cancel_now, "ID", "stop a task or flow", writes=True),
    "retry": PreparedAction(run.retry, "ID", "start it again"),
    "approve": Action(partial(control.answer_question, kind="approve"), "ID", "let it go on", writes=True),
    "reject": Action(partial(control.answer_question, kind="reject"), "ID", "refuse to", writes=True),
    "notify": Action(control.notify, "ID POLICY", "change when it notifies you", writes=True),
    "log": Action(show.log, "ID", "its log, sent to you alone"),
    "here": Action(show.here, summary="this chat's address"),
    "help": Action(_help, summary="this list"),
    "ask-cancel": Action(partial(control.cancel_pressed, on_board=False), "ID", writes=True),
    "board-cancel": Action(partial(control.cancel_pressed, on_board=True), "ID", writes=True),
    "keep": Action(control.keep, "ID"),
}
