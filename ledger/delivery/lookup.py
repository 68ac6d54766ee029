"""Find the notices of a flow, of a session or of an agent's turn."""

from ledger.delivery import notices
from ledger.delivery.notices import IS_RESULT, Notice, NoticeKind
from ledger.transaction import Tx


async def delivered_for_flow(tx: Tx, flow_id: str, kind: NoticeKind) -> list[Notice]:
    return await notices.select(tx, "flow_id = :id AND kind = :kind AND state = 'delivered'", id=flow_id, kind=kind)


async def delivered_in_session(tx: Tx, session_key: str, kind: NoticeKind) -> list[Notice]:
    delivered = "session_key = :key AND kind = :kind AND state = 'delivered'"
    return await notices.select(tx, delivered, key=session_key, kind=kind)


async def results_for_turn(tx: Tx, turn_id: int, session_key: str) -> list[Notice]:
    """Return the results that a turn was given, and those that still wait in its chat."""
    given = f"{IS_RESULT} AND (turn_id = :id OR (session_key = :key AND state = 'queued'))"
    return await notices.select(tx, given, id=turn_id, key=session_key)
