"""Record inbound messages, to drop repeats and to update each session's last route."""

from ledger.addresses import Address
from ledger.delivery import system_events
from ledger.people import last_routes
from ledger.timing import DAY
from ledger.transaction import Tx

_REMEMBER_FOR = 2 * DAY  # Telegram keeps an update for one day.


def _key(place: Address, inbound_id: str) -> str:
    return f"{place.channel}@{place.account}:{inbound_id}"


async def was_seen(tx: Tx, place: Address, inbound_id: str) -> bool:
    return bool(await tx.value("SELECT 1 FROM inbound_ids WHERE id = :id", id=_key(place, inbound_id)))


async def accept(tx: Tx, place: Address, inbound_id: str) -> bool:
    """Record a message in the transaction of its effect. Return False if the platform has delivered it before."""
    if not await tx.insert_new("inbound_ids", id=_key(place, inbound_id), seen_at=tx.now):
        return False
    await last_routes.set_last_route(tx, place)
    await system_events.release(tx, tx.people.session_at(place))
    return True


async def forget_old(tx: Tx) -> None:
    await tx.run("DELETE FROM inbound_ids WHERE seen_at < :before", before=tx.now - _REMEMBER_FOR)
