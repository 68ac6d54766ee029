"""A reporter token's storage quota. Triggers keep the count, in `token_storage`, of its files and its text.

Files may fill the quota. Text may go a tenth further, so that a token whose files have filled it is still heard.
"""

from ledger.errors import TooLarge
from ledger.transaction import Tx

_MIB = 1024 * 1024
_TEXT_RESERVE = 0.1
_MOST_TEXT_IN_A_CALL = 8 * _MIB  # A body is 1 MiB at most, but masks lengthen it, and parts are stored twice.


async def used(tx: Tx, creator: str) -> int:
    """Return the bytes that a token has stored. It is 0 for any other creator."""
    return await tx.value("SELECT bytes FROM token_storage WHERE creator = :creator", creator=creator) or 0


async def has_room_for_text(tx: Tx, creator: str) -> bool:
    """Whether a token may store more text.

    Far from the quota, the calls of one batch share a reading, and each is taken to have stored all that it can.
    """
    room = tx.batch.cache("task_files", "room for text")
    if room.get(creator, 0) <= 0:
        room[creator] = tx.limits.token_storage_mib * _MIB * (1 + _TEXT_RESERVE) - await used(tx, creator)
    left: float = room[creator]
    room[creator] = left - _MOST_TEXT_IN_A_CALL
    return left > 0


async def require_room_for_text(tx: Tx, creator: str) -> None:
    if not await has_room_for_text(tx, creator):
        raise _refusal(tx)


async def require_room_for_file(tx: Tx, creator: str, growth: int) -> None:
    """Refuse a file past the quota. `growth` is its size, less that of the file that it replaces."""
    so_far = await used(tx, creator)
    if so_far and growth >= 0 and so_far + growth > tx.limits.token_storage_mib * _MIB:
        raise _refusal(tx)


def _refusal(tx: Tx) -> TooLarge:
    quota = tx.limits.token_storage_mib
    return TooLarge(f"That is past this token's storage quota of {quota} MiB (`token_storage_mib` under [limits]).")
