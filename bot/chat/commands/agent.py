"""Pass what people say to agents: `/tasks ask`, replies to results, and conversation."""

import re

from adapters.contract import Inbound, Reply
from adapters.registry import abilities_of
from bot.chat.commands.request import Request, say
from bot.chat.commands.started import started
from bot.operations.access import Actor, require_agent
from bot.runtimes import prompts
from bot.settings.provider import SettingsProvider
from ledger.addresses import CONSOLE, Origin
from ledger.agents import briefing, recovery, sessions, turns
from ledger.agents.sessions import AgentSession
from ledger.delivery import messages
from ledger.errors import Invalid
from ledger.people import history
from ledger.people.history import Action
from ledger.tasks import related
from ledger.tasks.creation import NewTask
from ledger.tasks.records import MAIN, SERVICE, Runtime, Task
from ledger.timing import MINUTE
from ledger.transaction import Tx
from taskbell_client.scrubbing import printable
from taskbell_client.text import plural


async def ask(tx: Tx, request: Request) -> Reply:
    found = re.fullmatch(r"(?is)(?:agent=(\S*)\s*)?(.*)", request.exact.strip())
    assert found is not None
    agent = found[1].lower() if found[1] is not None else prompts.default_agent(request.settings)
    require_agent(request.actor, request.settings, agent)
    if not found[2]:
        raise Invalid("Write it as: /tasks ask [agent=NAME] TEXT")
    new = NewTask(found[2], request.actor.as_requester(SERVICE), runtime=Runtime.ACP, agent_id=agent)
    return await _start(tx, request.settings, request.actor, new)


async def _start(tx: Tx, settings: SettingsProvider, actor: Actor, new: NewTask) -> Reply:
    task = await prompts.start(tx, settings, new, also_in=actor.also_in)
    await history.record(tx, Action.START, actor.author, task.title, ref=task.task_id, detail=f"agent {new.agent_id}")
    return await started(tx, f"Asked {new.agent_id}:", task)


async def release(tx: Tx, request: Request) -> Reply:
    session = await sessions.bound_to(tx, request.actor.session_key)
    if session is None:
        return say("No agent's session is bound to this chat.")
    if session.agent in request.settings.current.agents:
        require_agent(request.actor, request.settings, session.agent)
    await sessions.release(tx, request.actor.session_key)
    return say(f"This chat is no longer bound to {session.agent}.")


async def stop(tx: Tx, request: Request) -> Reply:
    actor = request.actor
    waiting = await turns.unanswered_in(tx, actor.session_key)
    own = [turn for turn in waiting if actor.operator or turn.requested_by == actor.person_id]
    for turn in own:
        await recovery.close_turn(tx, turn)
    if not own:
        return say("No agent is answering a message of yours here. For a task, use /tasks cancel ID.")
    stopped = f"the agent's answer to {plural(len(own), 'message')}"
    await history.record(tx, Action.CANCEL, actor.author, stopped)
    return say(f"Stopped {stopped}.")


async def listens(tx: Tx, settings: SettingsProvider, actor: Actor, inbound: Inbound) -> bool:
    """Whether a message that does not address the bot goes on with a conversation that its sender may have."""
    if not settings.current.agents:
        return False
    session, answered = await _conversation(tx, settings, actor, inbound)
    if session is None or not actor.is_allowed(settings.current.agents[session.agent].allow):
        return False
    return answered is None or actor.access.controls(answered)


async def _conversation(
    tx: Tx, settings: SettingsProvider, actor: Actor, inbound: Inbound
) -> tuple[AgentSession | None, Task | None]:
    """Return the agent's session that a message belongs to, and the task that it answers."""
    answered = await _answered_task(tx, inbound) or await _last_asked_in_thread(tx, actor)
    session = await (
        sessions.find(tx, answered.child_session_key) if answered else sessions.bound_to(tx, actor.session_key)
    )
    return session if session and session.agent in settings.current.agents else None, answered


async def hear(tx: Tx, settings: SettingsProvider, actor: Actor, inbound: Inbound) -> Reply | None:
    """Pass an ordinary message to an agent, if it replies to its result, is in its thread, or addresses the bot."""
    text = printable(inbound.text).strip()
    session, answered = await _conversation(tx, settings, actor, inbound)
    agent = settings.current.agents.get(session.agent if session else MAIN)
    if agent is None:
        return no_agent_reply(inbound)
    if not (session or inbound.is_to_bot):
        return None
    if not actor.is_allowed(agent.allow):
        return say("You may not talk to this agent here.") if inbound.is_to_bot else None
    if not text:
        return say(abilities_of(inbound.place.channel).withheld_text_hint) if inbound.is_text_withheld else None
    if session and answered:
        return await _continue(tx, settings, actor, session, answered, text)
    key = (session or await sessions.ensure(tx, actor.session_key, MAIN, sessions.SessionKind.CHAT)).session_key
    ahead = await turns.open_in(tx, key)
    said = text if actor.place.is_direct else f"{actor.description} says: {text}"
    await turns.add(
        tx,
        turns.TurnKind.CHAT,
        key,
        await briefing.replied_to(tx, inbound.place, inbound.reply_to) + said,
        chat_key=actor.session_key,
        requester=actor.person_id,
        origin=Origin.of_address(actor.place),
        also_in=actor.also_in,
    )
    if len(ahead) == 1 and tx.now - ahead[0].created_at > MINUTE:
        way_out = f"cancel {ahead[0].task_id}" if ahead[0].task_id else "stop"
        return say(f"The agent is still busy, so this waits its turn. /tasks {way_out} ends what it is doing.")
    return None


def no_agent_reply(inbound: Inbound) -> Reply | None:
    """Answer someone who talks to the bot where no agent listens."""
    if not inbound.is_to_bot or (inbound.place == CONSOLE and not inbound.text.strip()):
        return None
    return say("I only take commands here. /tasks shows this chat's work, and /tasks help what you can do.")


async def _last_asked_in_thread(tx: Tx, actor: Actor) -> Task | None:
    """Return the task that a message in a thread continues, on platforms with no reply to one message of it."""
    place = actor.place
    if (
        abilities_of(place.channel).replies_in_threads
        or not place.thread
        or await sessions.bound_to(tx, actor.session_key)
    ):
        return None
    return await related.last_asked_in_thread(tx, place, actor.session_key, actor.person_id)


async def _answered_task(tx: Tx, inbound: Inbound) -> Task | None:
    """Return the agent's task whose result this message replies to, if that was posted alone."""
    for message in await briefing.posted_as(tx, inbound.place, inbound.reply_to):
        carried = await messages.notices_in(tx, message)
        if (
            message.kind is messages.MessageKind.TEXT
            and len(carried) == 1
            and carried[0].payload.status
            and not carried[0].reply
        ):
            for task in await related.with_ids(tx, [carried[0].task_id]):
                if task.runtime is Runtime.ACP and task.launched:
                    return task
    return None


async def _continue(
    tx: Tx, settings: SettingsProvider, actor: Actor, session: AgentSession, answered: Task, text: str
) -> Reply:
    actor.access.require_control(answered, "continue its session")
    new = NewTask(
        text,
        actor.as_requester(SERVICE),
        runtime=Runtime.ACP,
        agent_id=session.agent,
        source_id=answered.task_id,
        child_session_key=session.session_key,
    )
    return await _start(tx, settings, actor, new)
