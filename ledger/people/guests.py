"""The display names of the guests of open chats. `People.guests` holds a copy, since names are shown everywhere."""

from ledger.text import one_line
from ledger.transaction import Tx

_NAME_WIDTH = 40


def tidied(tx: Tx, display_name: str) -> str:
    return one_line(tx.scrub(display_name), _NAME_WIDTH)


async def remember(tx: Tx, guest_id: str, name: str) -> None:
    await tx.upsert("guests", "guest_id", guest_id=guest_id, name=name, named_at=tx.now)


async def named_since(tx: Tx, instant: int = 0) -> dict[str, str]:
    rows = await tx.rows("SELECT guest_id, name FROM guests WHERE named_at >= :since", since=instant)
    return {row["guest_id"]: row["name"] for row in rows}
