"""The display names of the guests of open chats. `People.guests` holds a copy, since names are shown everywhere."""

from ledger.timing import HOUR
from ledger.transaction import Tx


async def remember(tx: Tx, guest_id: str, name: str) -> None:
    await tx.upsert("guests", "guest_id", guest_id=guest_id, name=name, named_at=tx.now)


async def named_since(tx: Tx, instant: int = 0) -> dict[str, str]:
    rows = await tx.rows("SELECT guest_id, name FROM guests WHERE named_at >= :since", since=instant)
    return {row["guest_id"]: row["name"] for row in rows}


async def refresh(tx: Tx) -> None:
    """Learn the names that other nodes have heard lately."""
    if tx.node and tx.people.open_chats:
        tx.people.guests.update(await named_since(tx, tx.now - HOUR))
