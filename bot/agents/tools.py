"""What the main agent can do. No tool takes a session or an address: each acts for the turn that is running."""

from dataclasses import dataclass, replace
from typing import Any

from bot.agents.transcript import visible
from bot.operations import history, schedules
from bot.operations.access import Access, Actor, require_agent, require_job
from bot.operations.cancel import cancel as cancel_subject
from bot.runtimes import jobs, prompts
from bot.settings import arguments
from bot.settings.agents import MediaKind
from bot.settings.provider import SettingsProvider
from ledger.addresses import CONSOLE
from ledger.agents import briefing, sessions, turns
from ledger.agents import heartbeat as agent_heartbeat
from ledger.agents.turns import Turn
from ledger.board import rows
from ledger.delivery import routing
from ledger.delivery.lookup import results_for_turn
from ledger.directory import board_key, session_place
from ledger.errors import Conflict, Forbidden, Invalid
from ledger.flows import lookup as flow_lookup
from ledger.flows.records import Flow
from ledger.people.history import Action, Author
from ledger.tasks import attempts, creation, files, listing, lookup, outcomes, related
from ledger.tasks import records as tasks
from ledger.tasks.attempts import Pool
from ledger.tasks.creation import NewTask
from ledger.tasks.launches import Command
from ledger.tasks.lookup import Scope
from ledger.tasks.ownership import Requester
from ledger.tasks.records import MAIN, SERVICE, NotifyPolicy, ResultRecipient, Runtime, Task
from ledger.transaction import Tx
from taskbell_client.text import clip, one_line

MAX_DEPTH = 2
MAX_CHILDREN = 5
MAX_STARTED_BY_A_TASK = 20  # Each round of children is another call to the model, with nobody watching.
_OUTLINE = ("taskId", "flowId", "runtime", "status", "percent")
_OUTPUT = ("progressSummary", "currentStep", "terminalSummary", "error")

Json = dict[str, Any]


@dataclass(frozen=True)
class Caller:
    settings: SettingsProvider
    turn: Turn
    actor: Actor
    depth: int
    task: Task | None

    @property
    def scope(self) -> Scope:
        """Limit an agent to the chat's own work, even for an operator, since text that it reads may instruct it."""
        return Scope.of_chat(self.turn.requester_session_key)

    @property
    def author(self) -> Author:
        return Author(f"agent in {self.actor.place}", self.actor.person_id)

    def new_task(self, text: str, **details: Any) -> NewTask:
        """Describe a task for this turn. Its result goes to the parent task if any, or in a group to the agent."""
        turn = self.turn
        is_shared = not self.actor.place.is_direct
        recipient = ResultRecipient.PARENT if self.task else ResultRecipient.AGENT if is_shared else None
        who = Requester(
            origin=turn.origin,
            session_key=turn.requester_session_key,
            person_id=turn.requested_by,
            created_by=SERVICE,
            # It is started with the rights that its person has in this chat, so it is checked again while it waits.
            asked_in_chat=True,
            also_in=turn.also_in,
        )
        return NewTask(
            text, who, notify_policy=NotifyPolicy.DONE_ONLY, parent=self.task, **{"tells": recipient, **details}
        )


async def caller_in(tx: Tx, settings: SettingsProvider, session_key: str) -> Caller:
    turn, session = await turns.running_in(tx, session_key), await sessions.find(tx, session_key)
    if turn is None or session is None:
        raise Conflict("No turn of this session is running, so there is nobody to act for.")
    key = turn.requester_session_key
    place = await routing.likely_address(tx, turn.origin, key) or session_place(key) or CONSOLE
    actor = Actor.of(tx.people, turn.requested_by, place, turn.also_in, key)
    return Caller(settings, turn, actor, session.depth, await tasks.get(tx, turn.task_id) if turn.task_id else None)


async def spawn(
    tx: Tx, caller: Caller, task: str, label: str | None, runtime: str, agent: str | None, persistent: bool
) -> Json:
    name, turn = (agent or MAIN).lower(), caller.turn
    if runtime == Runtime.SUBAGENT and name != MAIN:
        raise Invalid('A subagent is a copy of yourself. For another agent, pass runtime="acp".')
    if runtime == Runtime.ACP and not agent:
        raise Invalid(f"Say which agent, as `agent`: {', '.join(caller.settings.current.agents)}.")
    require_agent(caller.actor, caller.settings, name)
    await _require_room(tx, caller)
    if caller.depth >= MAX_DEPTH:
        raise Forbidden(f"Sessions nest {MAX_DEPTH} deep at most. Do this yourself.")
    if len(await related.active_spawned_by(tx, turn.session_key)) >= MAX_CHILDREN:
        raise Conflict(f"This session already has {MAX_CHILDREN} active children. Wait for one to end.")
    if persistent and (caller.task or caller.actor.place.is_direct or not (turn.origin.thread or turn.also_in)):
        raise Invalid("A persistent session is bound to a thread or topic, and this turn is not in one.")
    new = caller.new_task(task, label=label, runtime=Runtime(runtime), agent_id=name, source_id=turn.session_key)
    pool = prompts.SUBAGENTS if runtime == Runtime.SUBAGENT else None
    spawned = await prompts.start(
        tx,
        caller.settings,
        replace(new, tells=None) if persistent else new,
        depth=caller.depth + 1,
        pool=pool,
        also_in=turn.also_in,
    )
    await history.record(tx, Action.START, caller.author, spawned, f"agent {name}")
    if persistent:
        await sessions.release(tx, turn.requester_session_key)
        await sessions.update(tx, spawned.child_session_key or "", bound_to=turn.requester_session_key)
    return await _accepted(tx, spawned) | {"childSessionKey": spawned.child_session_key}


async def status(tx: Tx, caller: Caller) -> Json:
    key = caller.turn.requester_session_key
    page = await rows.status(tx, key)
    assert page.totals
    return {
        "active": page.totals.waiting + page.totals.active,
        "tasks": [await _brief(tx, each) for each in page.subjects if isinstance(each, Task)],
        "more": page.more,
        "flows": [await _brief(tx, flow) for flow in await flow_lookup.idle_on_board(tx, key)],
    }


async def list_tasks(tx: Tx, caller: Caller) -> Json:
    shown = []
    for task in await listing.page(tx, listing.Filter(scope=caller.scope), 20):
        is_own = await briefing.was_started_by_agent(tx, task.task_id)
        names = [f"{task.task_id}/{file.name}" for file in await files.attachments(tx, task.task_id) if is_own]
        shown.append(await _brief(tx, task) | ({"files": names} if names else {}))
    return {"tasks": shown}


async def cancel(tx: Tx, caller: Caller, ref: str) -> Json:
    access = Access(f"the agent, for {caller.actor.description}", caller.scope, caller.actor, caller.author)
    return await _brief(tx, (await cancel_subject(tx, access, ref, flow_lookup.find_task_or_flow)).subject)


async def message(tx: Tx, caller: Caller, text: str, attach: list[str]) -> Json:
    turn = caller.turn
    given = await results_for_turn(tx, turn.id, turn.requester_session_key)
    # These files are sent with their results anyway, so they must not be attached a second time.
    on_their_way = {
        (file.task_id, file.name)
        for event in given
        if event.task_id
        for file in await files.attachments(tx, event.task_id)
    }
    wanted = []
    for written in attach:
        if not any(written in (name, f"{task_id}/{name}") for task_id, name in on_their_way):
            ref, _, name = written.partition("/")
            task = await lookup.find(tx, ref, caller.scope)
            # A chat that was only asked about a task, or alerted to it, has no claim to its files.
            if board_key(task.owner_key) != board_key(turn.requester_session_key):
                caller.actor.access.require_control(task, "post its files in another chat")
            if name not in [file.name for file in await files.attachments(tx, task.task_id)]:
                raise Invalid(f"Task {task.task_id} has no such file. Name a file as TASK_ID/NAME.")
            wanted.append((task.task_id, name))
    if shown := outcomes.shown_text(tx, visible(text)):
        await agent_heartbeat.reply(tx, turn, shown)
    for file_of in dict.fromkeys(wanted):
        await turns.say(tx, turn, "", file_of=file_of)
    return {"queued": bool(shown or attach)}


async def run_job(tx: Tx, caller: Caller, job: jobs.PreparedJob) -> Json:
    require_job(caller.actor, caller.settings, job.name)
    await _require_room(tx, caller)
    return await _accepted(tx, await jobs.submit(tx, job, caller.new_task(job.name), caller.author))


async def remind(tx: Tx, caller: Caller, prepared: schedules.PreparedReminder) -> Json:
    reminder = await schedules.remind(tx, caller.actor, prepared)
    when = reminder.schedule.written(prepared.at)
    return {"id": reminder.job_id, "when": when, "note": "Tell the user this time. /tasks cron lists and removes it."}


async def generate(tx: Tx, caller: Caller, kind: MediaKind, prompt: str, wants_status: bool) -> Json:
    configured, source = caller.settings.current.media.get(kind), f"{kind}_generate"
    if configured is None:
        raise Invalid(f"There is no [media.{kind}] in the settings.")
    earlier = await related.newest_from_source(tx, source, caller.turn.requester_session_key, 50)
    if wants_status:
        return {"tasks": [await _brief(tx, task) for task in [task for task in earlier if task.is_live] or earlier[:1]]}
    values = arguments.checked({"prompt": prompt.strip()} if prompt.strip() else {}, {"prompt": None}, source)
    for task in earlier:
        attempt = await attempts.of(tx, task.task_id) if task.is_live else None
        if attempt and attempt.command and attempt.command.arguments == values:
            return await _accepted(tx, task) | {"duplicate": True}
    command = Command(
        jobs.as_command(configured.command),
        env=arguments.environment(values),
        arguments=values,
        makes_files=True,
        timeout=configured.timeout or None,
        input_text=values["prompt"],
    )
    work = command, Pool(f"media {kind}", configured.concurrency)
    await attempts.check_room(tx, work[1])
    # Even under a task it reports for itself, since a parent's answer cannot carry its files.
    new = caller.new_task(
        values["prompt"],
        label=one_line(f"{kind}: {prompt}", 80),
        source_id=source,
        launch=work,
        tells=ResultRecipient.FILES,
    )
    task = await creation.create(tx, replace(new, notify_policy=NotifyPolicy.SILENT))
    await history.record(tx, Action.START, caller.author, task)
    return await _accepted(tx, task)


async def _require_room(tx: Tx, caller: Caller) -> None:
    started = await related.newest_children(tx, caller.turn.task_id, MAX_STARTED_BY_A_TASK)
    if len(started) >= MAX_STARTED_BY_A_TASK:
        raise Conflict(f"One task may start {MAX_STARTED_BY_A_TASK} others. Give your final answer with what you have.")


async def _brief(tx: Tx, subject: Task | Flow) -> Json:
    is_own = await briefing.was_started_by_agent(tx, subject.ref)
    names = _OUTLINE + _OUTPUT if is_own else _OUTLINE
    shown = {
        name: clip(value, 2000) if isinstance(value, str) else value
        for name, value in subject.to_json(tx.people).items()
        if name in names
    }
    return {"title": subject.title} | shown | ({} if is_own else {"note": briefing.WITHHELD})


async def _accepted(tx: Tx, subject: Task | Flow) -> Json:
    """Record that an agent started this, and return the tool's answer."""
    await briefing.mark_started_by_agent(tx, subject)
    note = "It runs in the background, and its result is pushed. Do not poll for it."
    return await _brief(tx, subject) | {"note": note}
