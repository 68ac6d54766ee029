"""Let the main agent word a session's events and the results of what it started, without ever depending on it.

An event stays in its queue while a turn holds it. Whichever comes first, the reply or the deadline, takes it from
there, so a chat gets the reply or the plain notice, and never both.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ledger.addresses import Address, Origin
from ledger.agents import briefing, sessions, turns
from ledger.agents.turns import Turn
from ledger.delivery import notices, routing
from ledger.delivery.notices import Notice
from ledger.delivery.routing import Accounts, DeliveryPath
from ledger.directory import direct_session, session_person
from ledger.tasks.records import MAIN
from ledger.timing import MINUTE
from ledger.transaction import Tx

_EVENTS_PER_TURN = 8
_TURNS_PER_MINUTE = 5
_TURNS_UNHEARD = 10
_HELD = "state = 'queued' AND relay_until IS NOT NULL"


@dataclass(frozen=True)
class HeartbeatAgent:
    """The main agent, as the heartbeat sees it."""

    may_talk: Callable[[str, Address, tuple[Address, ...]], bool]  # A person, a place, and the chats around it.
    checklist: str = ""

    async def offer(self, tx: Tx, key: str, placed: Sequence[tuple[Notice, Address, DeliveryPath]]) -> set[int]:
        return await _offer(tx, key, self, placed)


async def _offer(
    tx: Tx, key: str, heartbeat_agent: HeartbeatAgent, placed: Sequence[tuple[Notice, Address, DeliveryPath]]
) -> set[int]:
    """Begin a heartbeat turn with the events that the agent may read, and return their ids."""
    also_in = await turns.chats_around(tx, key)
    fresh = [
        (event, address)
        for event, address, path in placed
        if event.turn_id is None and not (event.tried or event.unsettled) and await briefing.is_for_agent(tx, event)
        if path is not DeliveryPath.REQUESTER_DM
        and heartbeat_agent.may_talk(session_person(key) or event.requester, address, also_in)
    ]
    if not fresh:
        return set()
    first, address = fresh[0]
    # The turn's tools act for one person in one place.
    events = [event for event, its_address in fresh if (event.requester, its_address) == (first.requester, address)][
        :_EVENTS_PER_TURN
    ]
    turn = await _begin(tx, key, heartbeat_agent, session_person(key) or first.requester, address, events, also_in)
    if turn is None:
        return set()
    ids = [event.id for event in events]
    await tx.run(
        "UPDATE notices SET turn_id = :turn, relay_until = :until WHERE id IN :ids",
        turn=turn.id,
        until=tx.now + tx.timing.relay,
        ids=ids,
    )
    return set(ids)


async def allow_unprompted(tx: Tx) -> None:
    """Let agents speak unprompted again. Called at the periodic tick."""
    await tx.run("UPDATE agent_sessions SET unheard_beats = 0 WHERE unheard_beats > 0")


async def check_list(tx: Tx, heartbeat_agent: HeartbeatAgent, accounts: Accounts) -> None:
    """Give the owner's checklist a turn, unless one is coming anyway."""
    key = direct_session(tx.people.owner)
    place = await routing.heartbeat_address(tx, key, tx.people.owner, {}, accounts)
    is_pending = await turns.select(tx, f"{turns.OPEN} AND kind = 'heartbeat' AND session_key = :key", key=key)
    if (
        heartbeat_agent.checklist
        and place
        and not is_pending
        and heartbeat_agent.may_talk(tx.people.owner, place[0], ())
    ):
        await _begin(tx, key, heartbeat_agent, tx.people.owner, place[0], [])


async def reply(tx: Tx, turn: Turn, text: str) -> None:
    """Send what the agent wrote, with the results that it was given. After the deadline it is dropped."""
    given = await notices.select(tx, "turn_id = :id AND kind IN :kinds ORDER BY id", id=turn.id, kinds=briefing.NEWS)
    held = await notices.select(tx, f"{_HELD} AND turn_id = :id ORDER BY id", id=turn.id)
    if not held and (not given or given[0].reply):
        await turns.say(tx, turn, text, is_markdown=True)
    for event in held:
        place = await routing.place_for(tx, event, await routing.last_known_accounts(tx))
        is_same_chat = place is not None and place[1] is not DeliveryPath.REQUESTER_DM
        await tx.update("notices", {"id": event.id}, relay_until=None, wakes=True, reply=text if is_same_chat else None)
        if place:
            await notices.address_to(tx, event, *place)


async def release(tx: Tx, turn_id: int) -> None:
    """Post as plain notices the events that an ended turn still holds."""
    await tx.run(f"UPDATE notices SET relay_until = NULL, wakes = TRUE WHERE {_HELD} AND turn_id = :id", id=turn_id)


async def next_deadline(tx: Tx) -> int | None:
    at: int | None = await tx.value(f"SELECT min(relay_until) FROM notices WHERE {_HELD}")
    return at


async def end_overdue(tx: Tx) -> None:
    for turn_id in await tx.column(f"SELECT DISTINCT turn_id FROM notices WHERE {_HELD} AND relay_until <= :now"):
        await release(tx, turn_id)
        await turns.close(tx, turn_id)


async def _begin(
    tx: Tx,
    key: str,
    heartbeat_agent: HeartbeatAgent,
    requester: str,
    address: Address,
    events: Sequence[Notice],
    also_in: tuple[Address, ...] = (),
) -> Turn | None:
    session = await sessions.ensure(tx, key, MAIN, sessions.SessionKind.CHAT)
    lately = await turns.select(
        tx, "session_key = :key AND kind = 'heartbeat' AND created_at > :since", key=key, since=tx.now - MINUTE
    )
    if len(lately) >= _TURNS_PER_MINUTE or session.unheard_beats >= _TURNS_UNHEARD:
        return None
    await sessions.update(tx, key, unheard_beats=session.unheard_beats + 1)
    parts = ["This is a heartbeat, and not a message from a person."]
    if events:
        parts.append(
            "Tell this chat of the following, briefly and truthfully. Their files are sent with your reply.\n"
            + briefing.quoted([await briefing.in_full(tx, event) for event in events])
        )
    if heartbeat_agent.checklist and key == direct_session(tx.people.owner):
        parts.append(f"The owner's checklist, HEARTBEAT.md:\n{heartbeat_agent.checklist}")
    if not events:
        parts.append("If nothing needs attention, answer HEARTBEAT_OK and nothing else.")
    return await turns.add(
        tx,
        turns.TurnKind.HEARTBEAT,
        key,
        "\n\n".join(parts),
        chat_key=key,
        requester=requester,
        origin=Origin.of_address(address),
        also_in=also_in,
    )
