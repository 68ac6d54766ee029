"""The table of `/tasks` commands, their help, and their completion."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from adapters.contract import Card, Entry, Reply, Suggestion
from bot.chat.commands import agent, board, checks, control, form, questions, run, schedules, show
from bot.chat.commands.request import Action, Answer, Group, PreparedAction, Request
from bot.errors import did_you_mean
from bot.operations.access import Actor, jobs_for
from bot.settings.provider import SettingsProvider
from ledger.board import rows
from ledger.errors import Invalid
from ledger.tasks.records import NotifyPolicy
from ledger.transaction import Tx
from taskbell_client.text import one_line

# All of a group's anonymous admins share one sender, so they may only look.
OPEN_TO_ANONYMOUS = ("list", "status", "failed", "find", "help")


def find(name: str, words: Sequence[str]) -> Action | PreparedAction:
    action = ACTIONS.get(name)
    if action is None:
        hint = did_you_mean(name, (known for known, action in ACTIONS.items() if action.summary))
        raise Invalid(f"There is no command “{one_line(name, 30)}”.{hint} Try /tasks help.")
    takes = action.arguments.split()
    if "[" not in action.arguments and len(words) != len(takes) and not (words and takes == ["WORDS"]):
        raise Invalid(f"Write it as: /tasks {name} {action.arguments}".rstrip())
    return action


async def suggest(tx: Tx, settings: SettingsProvider, actor: Actor, words: Sequence[str]) -> list[Suggestion]:
    """Complete the last word."""
    *before, typed = (word.lower() for word in words)
    wanted = ACTIONS[before[0]].arguments.split()[len(before) - 1 :] if before and before[0] in ACTIONS else []
    jobs = jobs_for(actor, settings)
    if not before:
        choices = [Suggestion(f"{name}: {action.summary}", name) for name, action in _offered(actor, settings).items()]
    elif wanted[:1] == ["ID"]:
        shown = (await rows.recent(tx, actor.session_key)).subjects
        choices = [Suggestion(f"{subject.ref} · {subject.title}", subject.ref) for subject in shown]
    elif wanted[:1] in (["NAME"], ["[NAME]"]) and ACTIONS[before[0]].group is Group.CHECKS:
        choices = await checks.suggest_names(tx, actor)
    else:
        values = list(NotifyPolicy) if wanted[:1] == ["POLICY"] else list(jobs) if before == ["run"] else []
        if before[0] == "run" and before[1:] and (job := jobs.get(before[1])):
            values = [
                f"{name}={choice}" for name, each in job.params.items() for choice in each.shown_choices(name) or [""]
            ]
        choices = [Suggestion(value, value) for value in values]
    return [choice for choice in choices if choice.value.lower().startswith(typed)]


def _offered(actor: Actor, settings: SettingsProvider) -> dict[str, Action | PreparedAction]:
    return {name: action for name, action in ACTIONS.items() if action.summary and action.shown_to(actor, settings)}


async def _help(tx: Tx, request: Request) -> Reply:
    """List what this person can use here. Commands with the same summary share a line."""
    groups: dict[Group, dict[tuple[str, str], list[str]]] = {group: {} for group in Group}
    for name, action in _offered(request.actor, request.settings).items():
        if name != "help" and (name in OPEN_TO_ANONYMOUS or not request.is_anonymous):
            groups[action.group].setdefault((action.arguments, action.summary), []).append(name)
    if not await checks.summary(tx, request.actor):
        del groups[Group.CHECKS]
    entries = (
        Entry(group, note="\n".join(f"{_usage(names, takes)}: {summary}" for (takes, summary), names in lines.items()))
        for group, lines in groups.items()
        if lines
    )
    return Reply(Card(entries=tuple(entries)))


def _usage(names: list[str], arguments: str) -> str:
    return "/tasks" if names == ["list"] else f"/tasks {'|'.join(names)} {arguments}".rstrip()


async def _on_board(tx: Tx, request: Request) -> Answer:
    """Run the command of a row's button, and draw the board again with what came of it."""
    if len(request.words) < 2:
        raise Invalid("Only the board's buttons send that.")
    view, name, *words = request.words
    action = _CHOOSE if name == "answer" and len(words) == 1 else find(name, words)
    if not isinstance(action, Action):
        raise Invalid(f"Write it as: /tasks {name} {action.arguments}")
    answer = await action.run(tx, replace(request, words=words, exact="".join(request.exact.split(maxsplit=2)[2:])))
    if not isinstance(answer, Reply) or answer.card.buttons or answer.prompt:
        return replace(answer, replaces_pressed=False) if isinstance(answer, Reply) else answer
    return await board.after(tx, request, view, answer.card)


def _has_jobs(actor: Actor, settings: SettingsProvider) -> bool:
    return bool(jobs_for(actor, settings))


def _has_agents(actor: Actor, settings: SettingsProvider) -> bool:
    return any(actor.is_allowed(each.allow) for each in settings.current.agents.values())


def _can_start(actor: Actor, settings: SettingsProvider) -> bool:
    return actor.operator or _has_jobs(actor, settings) or _has_agents(actor, settings)


def _can_have_work(actor: Actor, settings: SettingsProvider) -> bool:
    return actor.is_listed or _can_start(actor, settings)


def _has_agents_in_thread(actor: Actor, settings: SettingsProvider) -> bool:
    return not actor.place.is_direct and _has_agents(actor, settings)


_look = partial(Action, group=Group.LOOK)
_manage = partial(Action, writes=True, shown_to=_can_have_work)
_answer = partial(Action, writes=True, group=Group.ANSWER, shown_to=_can_have_work)
_checks = partial(Action, writes=True, group=Group.CHECKS, shown_to=_can_have_work)
_agents = partial(Action, writes=True, group=Group.AGENTS, shown_to=_has_agents)
_CHOOSE = _answer(partial(questions.pick, kind="answer"), "ID")  # A button on a board carries no value to check.

ACTIONS: dict[str, Action | PreparedAction] = {
    "list": _look(board.recent, summary="this chat's tasks"),
    "status": _look(board.status, summary="only what is going on now"),
    "failed": _look(board.failed, summary="only what failed"),
    "find": PreparedAction(board.find, "WORDS", "search them", group=Group.LOOK),
    "show": _look(show.show, "ID", "one in full"),
    "here": _look(show.here, summary="this chat's address", shown_to=_can_have_work),
    "help": _look(_help, summary="what you can do here"),
    "run": PreparedAction(run.run, "[JOB]", "pick a job and start it", group=Group.START, shown_to=_has_jobs),
    "retry": PreparedAction(run.retry, "ID", "start it again", shown_to=_can_start),
    "cancel": _manage(control.cancel_now, "ID", "stop it"),
    "log": _manage(show.log, "ID", "its log, in your DM", writes=False),
    "notify": _manage(control.notify, "ID POLICY", ", ".join(NotifyPolicy)),
    "approve": _answer(partial(questions.pick, kind="approve"), "ID", "decide"),
    "reject": _answer(partial(questions.pick, kind="reject"), "ID", "decide"),
    "answer": PreparedAction(
        questions.answer, "ID [VALUE]", "give a choice or a text", group=Group.ANSWER, shown_to=_can_have_work
    ),
    "checks": _checks(checks.list_checks, summary="this chat's recurring work", writes=False),
    "ack": _checks(checks.acknowledge, "[NAME]", "take one that is down"),
    "mute": _checks(checks.mute, "NAME [DURATION]", "silence it for a time"),
    "unmute": _checks(checks.unmute, "[NAME]", "end its mute"),
    "remind": PreparedAction(schedules.remind, "WHEN [TEXT]", "in 20m, at 17:00, tomorrow 9am", group=Group.SCHEDULES),
    "cron": PreparedAction(schedules.manage, "[VERB NAME]", "list, pause, resume or run", group=Group.SCHEDULES),
    "ask": _agents(agent.ask, "[agent=NAME] TEXT", "give an agent a task"),
    "patch": _agents(partial(show.log, is_patch=True), "ID", "what it changed, in your DM", writes=False),
    "stop": _agents(agent.stop, summary="end its present answer"),
    "release": _agents(agent.release, summary="unbind it from this thread", shown_to=_has_agents_in_thread),
    # Only buttons send these.
    "page": Action(board.turn_to, "VIEW"),
    "on-board": Action(_on_board, "VIEW [COMMAND]", writes=True),
    "board-cancel": Action(control.cancel_pressed, "ID", writes=True),  # On boards that are already in chats.
    "ask-cancel": Action(control.cancel_pressed, "ID", writes=True),
    "alert-ack": Action(partial(checks.answer_alert, mutes=False), "ID [all]", writes=True),
    "alert-mute": Action(partial(checks.answer_alert, mutes=True), "ID [all]", writes=True),
    "checks-page": Action(checks.list_checks, "START MARK"),
    "keep": Action(control.keep, "ID"),
    "jobs": Action(run.list_jobs, "[START] [MARK]"),
    "pick-job": Action(run.pick_job, "JOB MARK", writes=True),
    "question": Action(show.question, "ID"),
    "form": Action(form.open_for_question, "ID", writes=True),
    "fill": PreparedAction(form.step, "ID [STEP]"),
}
