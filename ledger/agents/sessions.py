"""An agent's side of a conversation: the id under which it keeps the history, and whether it is still open."""

from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Any

from ledger import nodes
from ledger.tasks import records as tasks
from ledger.transaction import Tx

_IS_BUSY = f"""(EXISTS (SELECT 1 FROM task_runs WHERE child_session_key = session_key AND {tasks.ACTIVE})
    OR EXISTS (SELECT 1 FROM agent_turns WHERE session_key = agent_sessions.session_key AND state <> 'done'))"""
_HAS_ENDED = f"closed_at IS NULL AND kind IN ('child', 'cron_run') AND bound_to IS NULL AND NOT {_IS_BUSY}"
_HAS_EXPIRED = f"""kind IN ('child', 'cron_run') AND bound_to IS NULL AND updated_at <= :before AND NOT {_IS_BUSY}
    AND (kind = 'cron_run' OR NOT EXISTS (SELECT 1 FROM task_runs WHERE child_session_key = session_key))"""


class SessionKind(StrEnum):
    CHAT = "chat"  # The main agent in a DM, group or thread.
    NAMED = "named"  # Cron's `session:ID`.
    CHILD = "child"
    CRON_RUN = "cron_run"


@dataclass(frozen=True)
class AgentSession:
    session_key: str
    agent: str
    kind: str
    depth: int
    acp_session_id: str | None
    bound_to: str | None  # The chat session whose messages go to this one.
    process_mark: str | None
    tombstone: str | None
    node: str | None  # Where the agent keeps its history.
    told_up_to: int  # The last notice that it was given as context.
    unheard_beats: int
    closed_at: int | None

    @property
    def stays_open(self) -> bool:
        return self.kind in (SessionKind.CHAT, SessionKind.NAMED) or self.bound_to is not None


async def select(tx: Tx, condition: str, /, **params: Any) -> list[AgentSession]:
    rows = await tx.rows(f"SELECT * FROM agent_sessions WHERE {condition}", **params)
    return [AgentSession(**{field.name: row[field.name] for field in fields(AgentSession)}) for row in rows]


async def find(tx: Tx, session_key: str | None) -> AgentSession | None:
    return next(iter(await select(tx, "session_key = :key", key=session_key)), None)


async def bound_to(tx: Tx, chat_key: str) -> AgentSession | None:
    return next(iter(await select(tx, "bound_to = :key", key=chat_key)), None)


async def with_keys(tx: Tx, keys: list[str]) -> list[AgentSession]:
    return await select(tx, "session_key IN :keys", keys=keys)


async def process_marks(tx: Tx) -> list[str]:
    """Return the marks of the agent processes that were started on this node."""
    marked = "SELECT process_mark FROM agent_sessions WHERE process_mark IS NOT NULL AND node = :node"
    return await tx.column(marked, node=tx.node)


async def forget_process(tx: Tx, mark: str) -> None:
    await tx.update("agent_sessions", {"process_mark": mark}, process_mark=None)


async def ensure(tx: Tx, session_key: str, agent: str, kind: SessionKind, depth: int = 0) -> AgentSession:
    await tx.insert_new(
        "agent_sessions", session_key=session_key, agent=agent, kind=kind, depth=depth, updated_at=tx.now
    )
    session = await find(tx, session_key)
    assert session is not None
    return session


async def new_child(tx: Tx, agent: str, what: str, depth: int = 0) -> AgentSession:
    return await ensure(tx, f"agent:{agent}:{what}:{tasks.new_id()}{tasks.new_id()}", agent, SessionKind.CHILD, depth)


async def update(tx: Tx, session_key: str, /, **values: Any) -> None:
    await tx.update("agent_sessions", {"session_key": session_key}, updated_at=tx.now, **values)


async def may_run_here(tx: Tx, session_key: str | None) -> bool:
    """Whether this node may run a session. It stays on its node for as long as that is serving."""
    session = await find(tx, session_key)
    return session is None or session.node == tx.node or session.node not in await nodes.other_nodes(tx)


async def release(tx: Tx, chat_key: str) -> bool:
    return bool(await tx.update("agent_sessions", {"bound_to": chat_key}, bound_to=None))


async def release_if_never_begun(tx: Tx, session_key: str) -> None:
    await tx.run(
        "UPDATE agent_sessions SET bound_to = NULL WHERE session_key = :key AND acp_session_id IS NULL", key=session_key
    )


async def count_expired(tx: Tx) -> int:
    return int(
        await tx.value(f"SELECT count(*) FROM agent_sessions WHERE {_HAS_EXPIRED}", before=tx.now - tx.timing.keep)
    )


async def sweep(tx: Tx) -> int:
    """Close the sessions whose work has ended, remove old ones, and count those. The service stops their processes."""
    before = tx.now - tx.timing.keep
    await tx.run(
        "UPDATE agent_sessions SET bound_to = NULL WHERE bound_to IS NOT NULL AND updated_at <= :before", before=before
    )
    await tx.run(f"UPDATE agent_sessions SET closed_at = :now WHERE {_HAS_ENDED}")
    await tx.run("DELETE FROM agent_turns WHERE state = 'done' AND created_at <= :before", before=before)
    await tx.run("DELETE FROM approvals WHERE turn_id IS NOT NULL AND deadline_at <= :before", before=before)
    return len(await tx.rows(f"DELETE FROM agent_sessions WHERE {_HAS_EXPIRED} RETURNING 1", before=before))
