"""Create a task for an agent. `bot.agents` runs it."""

from collections.abc import Sequence
from dataclasses import replace

from bot.errors import did_you_mean
from bot.settings.agents import AgentSettings
from bot.settings.provider import SettingsProvider
from ledger.addresses import Address
from ledger.agents import sessions
from ledger.errors import NotFound
from ledger.tasks import attempts, creation
from ledger.tasks.attempts import Pool
from ledger.tasks.creation import NewTask
from ledger.tasks.launches import Launch, Prompt
from ledger.tasks.records import MAIN, Task
from ledger.transaction import Tx
from taskbell_client.scrubbing import printable
from taskbell_client.text import one_line

SUBAGENTS = Pool("subagents", 8)


def agent_named(settings: SettingsProvider, name: str) -> AgentSettings:
    agents = settings.current.agents
    if name not in agents:
        hint = did_you_mean(name, agents) or (
            f" The settings have: {', '.join(agents)}." if agents else " Add one to the settings, as [agents.NAME]."
        )
        raise NotFound(f"There is no agent {one_line(name, 40)}.{hint}")
    return agents[name]


def default_agent(settings: SettingsProvider) -> str:
    agents = settings.current.agents
    return next(iter(agents)) if len(agents) == 1 else MAIN


def work_of(
    settings: SettingsProvider, agent: str, text: str, pool: Pool | None = None, also_in: Sequence[Address] = ()
) -> tuple[Launch, Pool]:
    """Return the prompt and its pool. By default that is the agent's own pool, since its tasks share a folder."""
    configured = agent_named(settings, agent)
    launch = Prompt(agent, printable(text), also_in=list(map(str, also_in)), timeout=configured.timeout or None)
    return launch, pool or Pool(f"agent {agent}", configured.concurrency)


async def start(
    tx: Tx,
    settings: SettingsProvider,
    new: NewTask,
    *,
    depth: int = 0,
    pool: Pool | None = None,
    also_in: Sequence[Address] = (),
) -> Task:
    """Create a task whose text is the prompt. It gets a new child session unless it names one."""
    work = work_of(settings, new.agent_id, new.task, pool, also_in)
    await attempts.check_room(tx, work[1])
    key = new.child_session_key or (await sessions.new_child(tx, new.agent_id, new.runtime, depth)).session_key
    return await creation.create(tx, replace(new, launch=work, child_session_key=key))
