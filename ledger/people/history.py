"""The record of who did what. It refers to no other table, so it outlasts tasks, logs and people."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from ledger.directory import UNCLAIMED
from ledger.store.base import Row
from ledger.transaction import Tx
from taskbell_client.scrubbing import printable
from taskbell_client.text import clip, one_line

_VALUE_WIDTH = 1000


class Action(StrEnum):
    START = "start"
    APPROVE = "approve"
    REJECT = "reject"
    ANSWER = "answer"
    CANCEL = "cancel"
    RETRY = "retry"
    MUTE = "mute"
    UNMUTE = "unmute"
    ACKNOWLEDGE = "acknowledge"
    PAUSE = "pause"
    RESUME = "resume"


@dataclass(frozen=True)
class Author:
    """Who acts, and from where."""

    source: str  # A chat's address, or the name of another interface.
    person_id: str | None = UNCLAIMED  # By default the owner, whoever that is. None if no person acts.


TERMINAL = Author("terminal")
SCHEDULE = Author("schedule", None)


@dataclass(frozen=True)
class Entry:
    id: int
    at: int
    action: str
    by: str | None
    source: str
    title: str
    job: str | None
    ref: str | None
    values: dict[str, str]
    detail: str | None

    def to_json(self) -> dict[str, Any]:
        return {
            "at": self.at,
            "action": self.action,
            "by": self.by,
            "from": self.source,
            "job": self.job,
            "title": self.title,
            "ref": self.ref,
            "values": self.values,
            "detail": self.detail,
        }


async def record(
    tx: Tx,
    action: Action,
    author: Author,
    title: str,
    *,
    ref: str | None = None,
    job: str | None = None,
    values: Mapping[str, str] | None = None,
    detail: str = "",
) -> None:
    """Record an action, in the transaction of its effect. `job` names a job, a cron job or a check.

    Known secrets are masked here. Values that are secret by their names must come masked.
    """
    person_id = tx.people.owner if author.person_id == UNCLAIMED else author.person_id
    await tx.add(
        "history",
        at=tx.now,
        action=action,
        person_id=person_id,
        person_name=person_id and tx.people.name_of(person_id),
        source=author.source,
        title=one_line(tx.scrub(title), 200),
        job=job,
        job_key=job and job.casefold(),
        ref=ref,
        arguments=json.dumps({name: clip(tx.scrub(value), _VALUE_WIDTH) for name, value in (values or {}).items()}),
        detail=one_line(tx.scrub(detail), _VALUE_WIDTH) or None,
    )


async def page(
    tx: Tx, limit: int, before: Entry | None = None, *, since: int = 0, by: str | None = None, job: str | None = None
) -> list[Entry]:
    """List entries, newest first. `by` is a person, a group, or a guest's name or id."""
    tests = ["at >= :since"]
    params: dict[str, Any] = {"since": since, "limit": limit}
    if before:
        tests.append("at <= :at AND (at < :at OR id < :id)")
        params |= {"at": before.at, "id": before.id}
    if by is not None:
        tests.append("person_id IN :people")
        params["people"] = tx.people.ids_known_as(by)
    if job is not None:
        tests.append("job_key = :job")
        params["job"] = printable(job).strip().casefold()
    sql = f"SELECT * FROM history WHERE {' AND '.join(tests)} ORDER BY at DESC, id DESC LIMIT :limit"
    return [_from_row(tx, row) for row in await tx.rows(sql, **params)]


async def overview(tx: Tx, limit: int, since: int = 0) -> tuple[list[Entry], bool]:
    """List the newest entries, with only a job's latest scheduled start, so that a frequent job hides nobody's actions.

    Also say whether any start was left out.
    """
    scheduled = [entry for entry in await page(tx, limit, since=since) if entry.source == SCHEDULE.source]
    latest = {entry.job: entry for entry in reversed(scheduled)}
    sql = "SELECT * FROM history WHERE source <> 'schedule' AND at >= :since ORDER BY at DESC, id DESC LIMIT :limit"
    others = [_from_row(tx, row) for row in await tx.rows(sql, since=since, limit=limit)]
    found = sorted([*others, *latest.values()], key=lambda entry: (entry.at, entry.id), reverse=True)
    return found[:limit], len(latest) < len(scheduled)


async def prune(tx: Tx, limit: int) -> int:
    """Remove a batch of old entries, and count them. The names of guests are kept as long as their entries."""
    batch = f"SELECT id FROM history WHERE at < :before LIMIT {limit}"
    before = tx.now - tx.timing.keep_history
    await tx.run(
        """DELETE FROM guests WHERE named_at < :before
           AND NOT EXISTS (SELECT 1 FROM history WHERE person_id = guest_id AND at >= :before)""",
        before=before,
    )
    return len(await tx.rows(f"DELETE FROM history WHERE id IN ({batch}) RETURNING 1", before=before))


def _from_row(tx: Tx, row: Row) -> Entry:
    person_id = row["person_id"]
    # A guest chooses their own name, so they keep the one that they acted under.
    name = row["person_name"] if person_id is None or ":" in person_id else tx.people.name_of(person_id)
    return Entry(
        row["id"],
        row["at"],
        row["action"],
        "the owner" if name == UNCLAIMED else name,
        row["source"],
        tx.scrub(row["title"]),
        row["job"],
        row["ref"],
        {name: tx.scrub(value) for name, value in json.loads(row["arguments"]).items()},
        row["detail"] and tx.scrub(row["detail"]),
    )
