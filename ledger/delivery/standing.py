"""Where things stand with delivery: what still waits, for which place and why, and where a result went."""

from dataclasses import dataclass

from ledger.delivery import notices
from ledger.delivery.messages import UNSENT
from ledger.delivery.notices import IS_RESULT, Notice
from ledger.transaction import Tx

_UNDELIVERED = "state <> 'delivered'"  # Spelled as in the partial index.
_PLACE = "coalesce(address, session_key)"


@dataclass(frozen=True)
class Backlog:
    """All that waits for one address, or in one session for want of an address. Each thing is counted once."""

    place: str
    is_session: bool
    notices: int
    files: int
    since: int
    is_stranded: bool  # The heartbeat has looked for a place for some of it, and found none.


async def backlogs(tx: Tx) -> list[Backlog]:
    """Return the longest wait first. A text message is not counted, since it only carries notices that are."""
    rows = await tx.rows(
        f"""SELECT place, max(is_session), sum(is_notice), sum(1 - is_notice), min(created_at) AS since,
                max(is_stranded) FROM (
                SELECT {_PLACE} AS place, CASE WHEN address IS NULL THEN 1 ELSE 0 END AS is_session, 1 AS is_notice,
                    created_at, CASE WHEN address IS NULL AND stranded THEN 1 ELSE 0 END AS is_stranded
                FROM notices WHERE {_UNDELIVERED}
                UNION ALL SELECT address, 0, 0, created_at, 0 FROM messages WHERE {UNSENT} AND kind = 'file'
            ) AS waiting GROUP BY place ORDER BY since, place"""
    )
    return [Backlog(row[0], bool(row[1]), int(row[2]), int(row[3]), row[4], bool(row[5])) for row in rows]


async def oldest_in(tx: Tx, backlog: Backlog, limit: int) -> list[Notice]:
    """Return the first notices that wait there, or whose files do."""
    waiting = await notices.select(tx, f"{_UNDELIVERED} AND {_PLACE} = :at ORDER BY id LIMIT {limit}", at=backlog.place)
    of_files = f"""id IN (SELECT notice_id FROM message_notices WHERE message_id IN (
        SELECT id FROM messages WHERE {UNSENT} AND kind = 'file' AND address = :at)) AND state = 'delivered'"""
    return [*waiting, *await notices.select(tx, f"{of_files} ORDER BY id LIMIT {limit}", at=backlog.place)][:limit]


async def last_failure(tx: Tx, among: list[Notice]) -> str | None:
    """Return why these notices were last not sent. Only those about a task have a record of that."""
    latest = await tx.value(
        """SELECT detail FROM task_events WHERE task_id IN :tasks AND kind IN :kinds AND at >= :since
           ORDER BY at DESC, id DESC LIMIT 1""",
        tasks=[notice.task_id for notice in among if notice.task_id],
        kinds=["send_failed", "send_unknown"] if any(notice.address for notice in among) else ["session_queued"],
        since=min((notice.addressed_at or 0 for notice in among if notice.address), default=0),
    )
    return tx.scrub.optional(latest)


async def latest_result(tx: Tx, task_id: str) -> Notice | None:
    return next(
        iter(await notices.select(tx, f"task_id = :id AND {IS_RESULT} ORDER BY id DESC LIMIT 1", id=task_id)), None
    )
