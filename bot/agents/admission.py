"""Check that a turn which has waited may still begin, and work out its timeout."""

from bot.agents import tools
from bot.agents.process import AgentFailure
from bot.runtimes.prompts import agent_named
from bot.settings.provider import SettingsProvider
from ledger.agents import turns
from ledger.agents.sessions import AgentSession
from ledger.agents.turns import Turn, TurnKind
from ledger.tasks import attempts
from ledger.transaction import Tx


async def admit(tx: Tx, settings: SettingsProvider, turn: Turn, session: AgentSession) -> int | None:
    """Return the turn's timeout, or raise if the person who asked in chat has lost access since."""
    agent, caller = agent_named(settings, session.agent), await tools.caller_in(tx, settings, turn.session_key)
    is_from_chat = caller.task.asked_in_chat if caller.task else turn.kind is TurnKind.CHAT
    if is_from_chat and not caller.actor.is_allowed(agent.allow):
        raise AgentFailure(f"{caller.actor.name} may no longer use the agent {session.agent} here.")
    if attempt := await attempts.of(tx, turn.task_id or ""):
        return attempt.launch.timeout
    if turn.kind is TurnKind.CHAT:
        return agent.timeout or None
    # A heartbeat gets a short timeout, since people's messages wait behind it.
    has_events = await turns.has_notices(tx, turn)
    return tx.timing.relay if has_events else agent.timeout or tx.timing.agent_quiet
