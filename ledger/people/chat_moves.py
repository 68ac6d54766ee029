"""Look up the present and former ids of a group that has moved, as a Telegram group does to become a supergroup."""

from dataclasses import replace

from ledger.addresses import Address, Origin
from ledger.directory import place_session, session_place
from ledger.transaction import Tx


async def current_origin(tx: Tx, origin: Origin) -> Origin:
    """Give an origin with its group's present id, since scripts go on using the old one."""
    if origin.to and origin.to.startswith("-"):
        return replace(origin, to=await _new_to(tx, origin.to))
    return origin


async def current_session(tx: Tx, key: str) -> str:
    place = session_place(key)
    if place and place.to.startswith("-"):
        return place_session(replace(place, to=await _new_to(tx, place.to)))
    return key


async def former_address(tx: Tx, place: Address) -> Address | None:
    old_to = await tx.value("SELECT old_to FROM chat_moves WHERE new_to = :to", to=place.to)
    return replace(place, to=old_to) if old_to else None


async def _new_to(tx: Tx, to: str) -> str:
    return await tx.value("SELECT new_to FROM chat_moves WHERE old_to = :to", to=to) or to
