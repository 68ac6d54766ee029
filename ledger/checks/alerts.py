"""Raise alerts, and send those that come together as one message for each chat.

An alert is a row from the moment of its cause. It waits briefly for others, and then belongs to one notice.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Literal

from ledger.checks import recipients
from ledger.checks.recipients import OWN_CHAT, Destination
from ledger.checks.records import Check
from ledger.delivery import notices
from ledger.delivery.notices import Notice, NoticeKind, NoticePayload
from ledger.directory import direct_session
from ledger.store.base import Row
from ledger.tasks import records as tasks
from ledger.tasks.records import DeliveryStatus, Status
from ledger.timing import SECOND
from ledger.transaction import Tx
from taskbell_client.text import clip, one_line

QUIET_FOR = 2 * SECOND
LONGEST_WAIT = 15 * SECOND
_NAMED_IN_A_NOTICE = 20
_LIST_WIDTH = 800  # Short enough that no file with the rest follows the message.
_WAITING = "notice_id IS NULL"


class AlertKind(StrEnum):
    DOWN = "down"
    STILL_DOWN = "still_down"  # A reminder, an escalation, or the end of a mute.
    RECOVERED = "recovered"
    PARTLY_RECOVERED = "partly_recovered"
    NOTE = "note"

    @property
    def asks_for_a_response(self) -> bool:
        return self in {"down", "still_down"}


# What is said of one check, and of several.
_HEADINGS = {
    AlertKind.DOWN: ("is down", "are down"),
    AlertKind.STILL_DOWN: ("is still down", "are still down"),
    AlertKind.RECOVERED: ("is up again", "are up again"),
    AlertKind.PARTLY_RECOVERED: ("has partly recovered", "have partly recovered"),
    AlertKind.NOTE: ("", "need a look"),
}


@dataclass(frozen=True)
class Alert:
    id: int
    check_id: str
    kind: AlertKind
    recipient: str
    payload: NoticePayload  # What it says when it is sent alone.
    brief: str  # What it says among others.
    last_good_at: int | None
    created_at: int
    notice_id: int | None
    is_open: bool  # The check has not recovered since.
    acknowledged: str | None  # Who took it, in words.
    muted: str | None


def _from_row(row: Row) -> Alert:
    payload = json.loads(row["facts"])
    return Alert(
        row["id"],
        row["check_id"],
        AlertKind(row["kind"]),
        row["recipient"],
        NoticePayload(**payload | {"status": payload["status"] and Status(payload["status"])}),
        row["brief"],
        row["last_good_at"],
        row["created_at"],
        row["notice_id"],
        bool(row["is_open"]),
        row["acknowledged"],
        row["muted"],
    )


async def select(tx: Tx, condition: str, /, **params: Any) -> list[Alert]:
    rows = await tx.rows(f"SELECT * FROM check_alerts WHERE {condition} ORDER BY id", **params)
    return list(map(_from_row, rows))


async def in_notice(tx: Tx, notice_id: int) -> list[Alert]:
    """List a notice's alerts. A chat that is several recipients has each check once."""
    return list({alert.check_id: alert for alert in await select(tx, "notice_id = :id", id=notice_id)}.values())


async def checks_still_down(tx: Tx, number: int, *, is_notice: bool) -> list[str]:
    """List the checks of an alert, or of a notice's alerts, that have not recovered since."""
    found = await select(tx, f"{'notice_id' if is_notice else 'id'} = :number AND is_open", number=number)
    return list(dict.fromkeys(alert.check_id for alert in found))


async def notices_with_alerts(tx: Tx, notice_ids: Sequence[int]) -> set[int]:
    return set(await tx.column("SELECT DISTINCT notice_id FROM check_alerts WHERE notice_id IN :ids", ids=notice_ids))


def heading(kind: AlertKind, name: str, count: int = 1) -> str:
    one, several = _HEADINGS[kind]
    return f"{name} {one}".strip() if count == 1 else f"{count} checks {several}"


async def add(tx: Tx, check: Check, kind: AlertKind, to: Iterable[str], payload: NoticePayload, brief: str) -> None:
    for recipient in to:
        await tx.add(
            "check_alerts",
            check_id=check.check_id,
            kind=kind,
            recipient=recipient,
            facts=json.dumps(vars(replace(payload, title=check.name))),
            brief=one_line(brief, 300),
            last_good_at=check.last_good_at,
            created_at=tx.now,
            is_open=kind.asks_for_a_response,
            acknowledged=check.acknowledged_by if kind.asks_for_a_response else None,
        )


async def close(tx: Tx, check: Check) -> None:
    """Make the buttons of a check's alerts do nothing, so that an old one cannot answer a later failure."""
    await tx.run("UPDATE check_alerts SET is_open = FALSE WHERE check_id = :id AND is_open", id=check.check_id)


async def show_response(tx: Tx, check: Check, column: Literal["acknowledged", "muted"], who: str | None) -> None:
    """Record who acknowledged or muted a check, and have each copy of its alerts edited to say so."""
    await tx.run(
        f"UPDATE check_alerts SET {column} = :who WHERE check_id = :id AND is_open", id=check.check_id, who=who
    )
    await tx.run(
        """UPDATE messages SET edit_due_at = :now WHERE kind = 'text' AND state <> 'dropped'
           AND id IN (SELECT message_id FROM check_alerts JOIN message_notices USING (notice_id)
                      WHERE check_id = :id AND is_open)""",
        id=check.check_id,
    )


async def next_send_at(tx: Tx) -> int | None:
    (row,) = await tx.rows(f"SELECT min(created_at), max(created_at) FROM check_alerts WHERE {_WAITING}")
    if row[0] is None:
        return None
    at: int = min(row[0] + LONGEST_WAIT, row[1] + QUIET_FOR)
    return tx.now if row[1] > tx.now + LONGEST_WAIT else at  # The clock has gone back.


async def send_waiting(tx: Tx) -> None:
    """Turn the waiting alerts into notices, once no more are coming or the first has waited long enough."""
    if (at := await next_send_at(tx)) is None or at > tx.now:
        return
    found: dict[tuple[str, Destination], Destination | None] = {}
    by_chat: defaultdict[Destination | None, list[tuple[Alert, str]]] = defaultdict(list)
    for row in await tx.rows(
        f"""SELECT check_alerts.*, requested_by, requester_session_key, origin_channel, origin_to, origin_account_id,
                origin_thread_id
            FROM check_alerts JOIN checks USING (check_id) WHERE {_WAITING} ORDER BY id"""
    ):
        own = Destination(tasks.origin_in(row), row["requester_session_key"])
        if not (own.origin or tx.people.expand([row["requested_by"]])):
            own = Destination(own.origin, direct_session(tx.people.owner))
        key = row["recipient"], own
        if key not in found:
            found[key] = await recipients.destination(tx, *key)
        by_chat[found[key]].append((_from_row(row), _person_of(tx, row)))
    for destination, waiting in by_chat.items():
        for group in _groups(waiting) if destination else ():
            assert destination is not None
            # With no chat, each part goes to its own person's DM.
            for part in [group] if destination.origin.names_a_place else _by_person(group).values():
                await _send(tx, destination, [alert for alert, _ in part], [person for _, person in part])
    await tx.run(f"DELETE FROM check_alerts WHERE {_WAITING}")  # Their recipients have been removed.


async def split_by_person(tx: Tx, notice: Notice) -> list[Notice]:
    """Divide a notice of several people's alerts, so that each of them gets their own and nobody else's."""
    if notice.kind is not NoticeKind.ALERT:
        return [notice]
    rows = await tx.rows(
        "SELECT check_alerts.*, requested_by FROM check_alerts JOIN checks USING (check_id) WHERE notice_id = :id",
        id=notice.id,
    )
    parts = _by_person([(_from_row(row), _person_of(tx, row)) for row in sorted(rows, key=lambda row: row["id"])])
    if len(parts) < 2:
        return [notice]
    divided = []
    for person, part in parts.items():
        payload = replace(_payload_of_several([alert for alert, _ in part]), mentions=[person])
        divided.append(await notices.copy_for(tx, notice, person, payload))
        _assign(tx, [alert for alert, _ in part], divided[-1].id)
    return divided


def _person_of(tx: Tx, row: Row) -> str:
    """Whom an alert is for. The owner stands in for a requester who has been removed."""
    requester = row["requested_by"] if tx.people.expand([row["requested_by"]]) else tx.people.owner
    return recipients.person_of(row["recipient"]) or requester


def _by_person(group: Sequence[tuple[Alert, str]]) -> dict[str, list[tuple[Alert, str]]]:
    parts = defaultdict(list)
    for alert, person in group:
        parts[person].append((alert, person))
    return parts


def _groups(waiting: Sequence[tuple[Alert, str]]) -> list[list[tuple[Alert, str]]]:
    """Put alerts of one kind together, and keep each check's alerts in their order."""
    groups: list[list[tuple[Alert, str]]] = []
    latest_of_kind: dict[AlertKind, int] = {}
    latest_of_check: dict[str, int] = {}
    for alert, person in waiting:
        if latest_of_kind.get(alert.kind, -1) < latest_of_check.get(alert.check_id, 0):
            latest_of_kind[alert.kind] = len(groups)
            groups.append([])
        position = latest_of_check[alert.check_id] = latest_of_kind[alert.kind]
        groups[position].append((alert, person))
    return groups


async def _send(tx: Tx, destination: Destination, group: Sequence[Alert], people: Sequence[str]) -> None:
    shown = list({alert.check_id: alert for alert in group}.values())
    first, kind, task = shown[0], NoticeKind.ALERT, None
    if len(shown) > 1:
        payload = _payload_of_several(shown)
    else:
        task = await tx.fetch(tasks.BY_ID, first.payload.ref) if first.payload.ref else None
        payload = first.payload if task else replace(first.payload, ref="", retry=False)
    if task and payload.status and any(alert.recipient == OWN_CHAT for alert in group):
        kind = NoticeKind.RESULT  # It carries the run's result, so the task says whether it arrived.
        await tasks.update(tx, task, delivery_status=DeliveryStatus.PENDING)
    pinged = [] if first.kind in (AlertKind.RECOVERED, AlertKind.PARTLY_RECOVERED) else list(dict.fromkeys(people))
    await notices.enqueue(
        tx,
        kind,
        replace(payload, mentions=pinged),
        session_key=destination.session_key,
        requester=people[0],
        origin=destination.origin,
        task_id=task.task_id if task else None,
    )
    notice_id = await tx.value("SELECT max(id) FROM notices WHERE session_key = :key", key=destination.session_key)
    _assign(tx, group, notice_id)


def _payload_of_several(group: Sequence[Alert]) -> NoticePayload:
    shown = list({alert.check_id: alert for alert in group}.values())
    lines = (one_line(f"{alert.payload.title}: {alert.brief}", 60) for alert in shown[:_NAMED_IN_A_NOTICE])
    title = heading(shown[0].kind, shown[0].payload.title, len(shown))
    return NoticePayload(title=title, text=clip("\n".join(lines), _LIST_WIDTH))


def _assign(tx: Tx, group: Sequence[Alert], notice_id: int) -> None:
    for alert in group:
        tx.batch.put("check_alerts", ("id", alert.id), {"notice_id": notice_id}, is_new=False)
