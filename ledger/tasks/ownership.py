"""Whose a new task or flow is, and where its result belongs."""

import json
from dataclasses import dataclass, field
from typing import Any

from ledger.addresses import Address, Origin
from ledger.directory import board_key, direct_session
from ledger.people import chat_moves
from ledger.tasks import records as tasks
from ledger.tasks.records import OPERATOR
from ledger.tasks.subject import Subject
from ledger.transaction import Tx


@dataclass(frozen=True, kw_only=True)
class Requester:
    """Who asks, and where. Whatever is missing comes from a parent, or else from the owner and their DM."""

    origin: Origin = field(default_factory=Origin)
    session_key: str | None = None
    person_id: str | None = None
    created_by: str = OPERATOR
    idempotency_key: str | None = None
    asked_in_chat: bool = False
    also_in: tuple[Address, ...] = ()  # The chats around the origin, which an `allow` may name.

    @property
    def names_a_place(self) -> bool:
        return bool(self.origin or self.session_key)


async def columns(tx: Tx, requester: Requester, parent: Subject | None = None) -> dict[str, Any]:
    person_id = requester.person_id or (parent.requested_by if parent else tx.people.owner)
    origin = await chat_moves.current_origin(tx, requester.origin)
    if requester.session_key:
        session_key = await chat_moves.current_session(tx, requester.session_key)
    elif origin.names_a_place:
        session_key = tx.people.session_at(origin.as_address())
    else:
        session_key = parent.requester_session_key if parent else direct_session(person_id)
    owner_key = parent.owner_key if parent else session_key
    inherits_origin = parent and not requester.names_a_place
    also_in = (
        await chats_around(tx, parent) if parent and inherits_origin and requester.asked_in_chat else requester.also_in
    )
    return {
        "also_in": json.dumps(list(map(str, also_in))) if also_in else None,
        "requested_by": person_id,
        "created_by": requester.created_by,
        "idempotency_key": requester.idempotency_key,
        "asked_in_chat": requester.asked_in_chat,
        "requester_session_key": session_key,
        "owner_key": owner_key,
        "board_key": board_key(owner_key),
        **tasks.origin_columns(parent.origin if parent and inherits_origin else origin),
    }


async def chats_around(tx: Tx, subject: Subject) -> tuple[Address, ...]:
    """Read the `also_in` that a task or flow was asked for with."""
    ((column, ref),) = subject.link.items()
    stored = await tx.value(f"SELECT also_in FROM {column.removesuffix('_id')}_runs WHERE {column} = :ref", ref=ref)
    return tuple(map(Address.parse, json.loads(stored or "[]")))
