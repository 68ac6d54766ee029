"""End the turns that were under way when the service stopped. None resumes by itself."""

from ledger import approvals
from ledger.agents import heartbeat as agent_heartbeat
from ledger.agents import sessions, turns
from ledger.agents.turns import Turn, TurnKind
from ledger.tasks import attempts, leases
from ledger.tasks import records as tasks
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import Runtime, Status
from ledger.transaction import Tx


async def end_cut_off(tx: Tx, node: str) -> None:
    cause = "A restart of the service cut the agent off." if node == tx.node else f"The agent's node, {node}, is gone."
    on_the_node = (
        ":node = coalesce((SELECT node FROM agent_sessions WHERE session_key = agent_turns.session_key), :own)"
    )
    for turn in await turns.select(
        tx, f"{turns.OPEN} AND state = 'running' AND {on_the_node} ORDER BY id", node=node, own=tx.node
    ):
        await close_turn(tx, turn, f"{cause} It may have done part of what you asked. Send your message again.")
        await sessions.update(tx, turn.session_key, tombstone=cause)
    for attempt in await attempts.claimed(tx):
        if attempt.prompt and attempt.node == node:
            task = await tasks.get(tx, attempt.task_id)
            await sessions.update(tx, task.child_session_key or "", tombstone=cause)
            hint = (
                ""
                if task.runtime is Runtime.CRON
                else " Retry goes on in the same session, where the agent can load it."
            )
            outcome = Outcome(Status.LOST, error=cause + hint)
            await leases.end_attempt(tx, task, attempt.number, outcome)


async def close_turn(tx: Tx, turn: Turn, failure: str | None = None) -> bool:
    """Close a turn, and return whether it was open.

    A chat is notified of a failure; a heartbeat's events are posted.
    """
    was_open = await turns.close(tx, turn.id)
    await withdraw_questions(tx, turn)
    await agent_heartbeat.release(tx, turn.id)
    if was_open and failure and turn.kind is TurnKind.CHAT:
        await turns.say(tx, turn, f"⚠️ {tx.scrub(failure)}")
    return was_open


async def withdraw_questions(tx: Tx, turn: Turn) -> None:
    await approvals.withdraw(tx, turn.link)
