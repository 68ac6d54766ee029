"""Notices: what a person must be sent, stored until a message has carried it.

A notice is `addressed` to a place, `composed` into a message, and then `delivered`. While it has no place to go it
is `queued`, which makes it a system event of its session.
"""

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple

from ledger.addresses import Address, Origin
from ledger.delivery import routing
from ledger.delivery.routing import DeliveryPath, FailureKind
from ledger.directory import board_key
from ledger.store.base import Row
from ledger.tasks import timeline
from ledger.tasks.records import DeliveryStatus, Status
from ledger.transaction import Tx


class NoticeKind(StrEnum):
    RESULT = "result"
    LATE_RESULT = "late_result"
    LATE_FILE = "late_file"
    FLOW_RESULT = "flow_result"
    APPROVAL = "approval"
    ALERT = "alert"
    EVENT = "event"
    REPLY = "reply"
    MESSAGE = "message"


NEVER_IN_A_DIGEST = (NoticeKind.APPROVAL, NoticeKind.REPLY, NoticeKind.MESSAGE)
IS_RESULT = "kind IN ('result', 'late_result')"
_OTHER_THAN_RESULTS = {
    NoticeKind.APPROVAL: "the question, ",
    NoticeKind.MESSAGE: "a message, ",
    NoticeKind.ALERT: "an alert, ",
    NoticeKind.LATE_FILE: "a late file, ",
}


@dataclass(frozen=True)
class NoticePayload:
    """What a notice says, fixed when it is enqueued."""

    title: str = ""
    ref: str = ""
    status: Status | None = None
    duration: int | None = None
    remark: str = ""
    text: str = ""
    output: str = ""
    file: str = ""
    blocked: bool = False
    retry: bool = False
    is_markdown: bool = False  # An agent wrote `text`.
    has_patch: bool = False  # `output` is its diffstat.
    mentions: Sequence[str] = ()  # People to ping in a shared chat.


class Sender(NamedTuple):
    """The caller that sent a message."""

    created_by: str
    idempotency_key: str
    stored_bytes: int  # What it counts for in a token's quota.


@dataclass(frozen=True)
class Notice:
    id: int
    kind: NoticeKind
    task_id: str | None
    flow_id: str | None
    approval_id: str | None
    session_key: str
    requester: str
    payload: NoticePayload
    path: DeliveryPath | None
    address: str | None
    meant_for: str | None
    tried: dict[str, FailureKind]
    unsettled: bool
    created_at: int
    addressed_at: int | None
    queued_at: int | None
    turn_id: int | None  # The heartbeat turn that was given it.
    reply: str | None  # What that turn wrote, to be posted in its place.


# Each divides a notice that speaks for several requesters, before it leaves their shared chat for someone's DM.
splitters: list[Callable[[Tx, Notice], Awaitable[list[Notice]]]] = []


def _from_row(tx: Tx, row: Row) -> Notice:
    stored = json.loads(row["facts"])
    stored |= {name: tx.scrub(stored[name]) for name in ("title", "text", "output")}
    stored.pop("options", None)  # Earlier versions kept a question's answers here too.
    stored["status"] = stored["status"] and Status(stored["status"])
    return Notice(
        id=row["id"],
        kind=NoticeKind(row["kind"]),
        task_id=row["task_id"],
        flow_id=row["flow_id"],
        approval_id=row["approval_id"],
        session_key=row["session_key"],
        requester=row["requester"],
        payload=NoticePayload(**stored),
        path=DeliveryPath(row["path"]) if row["path"] else None,
        address=row["address"],
        meant_for=row["meant_for"],
        tried={address: FailureKind(failure) for address, failure in json.loads(row["tried"] or "{}").items()},
        unsettled=bool(row["unsettled"]),
        created_at=row["created_at"],
        addressed_at=row["addressed_at"],
        queued_at=row["queued_at"],
        turn_id=row["turn_id"],
        reply=tx.scrub.optional(row["reply"]),
    )


async def select(tx: Tx, condition: str, /, **params: Any) -> list[Notice]:
    return [_from_row(tx, row) for row in await tx.rows(f"SELECT * FROM notices WHERE {condition}", **params)]


async def id_with_key(tx: Tx, creator: str, key: str) -> int | None:
    found: int | None = await tx.value(
        "SELECT id FROM notices WHERE created_by = :creator AND idempotency_key = :key", creator=creator, key=key
    )
    return found


async def count_owed(tx: Tx, creator: str, session_key: str) -> int:
    """Count a caller's messages that wait for one session."""
    # The `||` keeps the planner from the session's index, which has what was delivered too.
    undelivered = "state <> 'delivered' AND created_by = :creator AND session_key || '' = :key"
    return int(await tx.value(f"SELECT count(*) FROM notices WHERE {undelivered}", creator=creator, key=session_key))


async def enqueue(
    tx: Tx,
    kind: NoticeKind,
    payload: NoticePayload,
    *,
    session_key: str,
    requester: str,
    origin: Origin,
    task_id: str | None = None,
    flow_id: str | None = None,
    approval_id: str | None = None,
    turn_id: int | None = None,
    wakes: bool = True,
    unsettled: bool = False,
    is_for_agent: bool = False,
    sender: Sender | None = None,
) -> bool:
    """Send directly to the origin where it can be completed, or else queue for the heartbeat. True if it is queued."""
    address = await routing.direct_address(tx, origin, session_key)
    columns: dict[str, Any] = {
        "kind": kind,
        "task_id": task_id,
        "flow_id": flow_id,
        "approval_id": approval_id,
        "turn_id": turn_id,
        "session_key": session_key,
        "requester": requester,
        "facts": json.dumps(vars(payload)),
        "created_at": tx.now,
        "unsettled": unsettled,
        "state": "addressed" if address else "queued",
        "path": DeliveryPath.DIRECT if address else None,
        "address": str(address) if address else None,
        "addressed_at": tx.now if address else None,
        **(sender._asdict() if sender else {}),
    }
    if address and not is_for_agent:
        await tx.add("notices", **columns)
        return False
    notice = _from_row(tx, await tx.insert("notices", **columns))
    if address:
        await queue(tx, notice, "the agent that started it may word the reply")
    else:
        await queue(tx, notice, "its origin cannot be completed" if origin else "it has no origin", wakes=wakes)
    return True


async def copy_for(tx: Tx, notice: Notice, requester: str, payload: NoticePayload) -> Notice:
    """Give a notice another payload, as a second notice if it is for another requester."""
    changes = {"requester": requester, "facts": json.dumps(vars(payload))}
    if requester == notice.requester:
        await tx.update("notices", {"id": notice.id}, **changes)
        return replace(notice, payload=payload)
    (row,) = await tx.rows("SELECT * FROM notices WHERE id = :id", id=notice.id)
    kept = {name: value for name, value in zip(row.keys(), row, strict=True) if name != "id"}
    return _from_row(tx, await tx.insert("notices", **kept | changes))


async def queue(tx: Tx, notice: Notice, reason: str, failure: FailureKind | None = None, *, wakes: bool = True) -> None:
    """Make a notice a system event. After a `failure`, the heartbeat looks for another place than its last."""
    parts = [notice]
    for split in splitters if failure else ():
        parts = [part for whole in parts for part in await split(tx, whole)]
    for part in parts:
        await _queue(tx, part, reason, failure, wakes)


async def _queue(tx: Tx, notice: Notice, reason: str, failure: FailureKind | None, wakes: bool) -> None:
    tried = {address: earlier for address, earlier in notice.tried.items() if address != notice.address}
    if failure and notice.address:
        tried[notice.address] = failure
    await tx.update(
        "notices",
        {"id": notice.id},
        state="queued",
        address=None,
        reply=None,
        meant_for=notice.meant_for or notice.address,
        tried=json.dumps(tried),
        queued_at=notice.queued_at or tx.now,
        wakes=wakes,
    )
    if notice.queued_at is None:
        await set_delivery_status(tx, notice, DeliveryStatus.SESSION_QUEUED)
    await note(tx, [notice], "session_queued", reason)


async def address_to(tx: Tx, notice: Notice, address: Address, path: DeliveryPath) -> None:
    await tx.update(
        "notices", {"id": notice.id}, state="addressed", address=str(address), path=path, addressed_at=tx.now
    )


async def mark_delivered(tx: Tx, notice: Notice, address: Address) -> None:
    await tx.update("notices", {"id": notice.id}, state="delivered")
    await set_delivery_status(tx, notice, DeliveryStatus.DELIVERED)
    how = (
        "in the agent's reply"
        if notice.reply
        else "directly"
        if notice.path is DeliveryPath.DIRECT
        else "by the heartbeat"
    )
    whose = "the requester's DM " if notice.path is DeliveryPath.REQUESTER_DM else ""
    what = _OTHER_THAN_RESULTS.get(notice.kind, "")
    await note(tx, [notice], "delivered", f"{what}{how}, to {whose}{address}")


async def add_audience(tx: Tx, address: Address, *, task_id: str | None = None, flow_id: str | None = None) -> None:
    """Let the chat that hears of a task or flow ask about it."""
    if ref := task_id or flow_id:
        session_key = board_key(tx.people.session_at(address))
        await tx.insert_new("audiences", ref=ref, task_id=task_id, flow_id=flow_id, session_key=session_key)


async def set_delivery_status(tx: Tx, notice: Notice, status: DeliveryStatus) -> None:
    """Set the delivery status of a notice's task, if the notice is its latest result."""
    if notice.kind in (NoticeKind.RESULT, NoticeKind.LATE_RESULT):
        await tx.run(
            f"""UPDATE task_runs SET delivery_status = :status WHERE task_id = :task_id
               AND NOT EXISTS (SELECT 1 FROM notices WHERE task_id = :task_id AND id > :id AND {IS_RESULT})""",
            status=status,
            task_id=notice.task_id,
            id=notice.id,
        )


async def note(tx: Tx, about: Sequence[Notice], kind: str, detail: str) -> None:
    for notice in about:
        if notice.task_id:
            await timeline.record(tx, notice.task_id, kind, detail)
