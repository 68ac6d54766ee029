"""What to send next to each address, and what came of it.

An attempt is written down before it is made. A message found `sending` after a crash is therefore known to be in
doubt, and is settled before any more text goes to its address. Text leaves in order, and never waits for a file.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence

from ledger.addresses import Address
from ledger.delivery import live_cards, messages, notices, question_copies
from ledger.delivery.messages import UNSENT, Draft, Message, MessageKind
from ledger.delivery.notices import Notice
from ledger.delivery.routing import FailureKind
from ledger.store.base import Row
from ledger.transaction import Tx

Compose = Callable[[Tx, Address, Sequence[Notice]], Awaitable[Sequence[Draft]]]
_NOTICES_AT_ONCE = 20  # One digest, so that a newcomer never waits behind more.
_IN_ORDER_UP_TO = 5
_TRIES_IN_A_ROW = 3  # Then a file lets the others go first.


async def results_due(tx: Tx) -> dict[str, int]:
    """Return the earliest time to send to each address that has text waiting."""
    due = dict.fromkeys(await tx.column("SELECT DISTINCT address FROM notices WHERE state = 'addressed'"), 0)
    heads = await tx.rows(
        f"""SELECT address, not_before FROM messages WHERE id IN (
                SELECT min(id) FROM messages WHERE {UNSENT} AND kind = 'text' GROUP BY address)"""
    )
    return due | {row["address"]: row["not_before"] for row in heads}


async def files_due(tx: Tx) -> dict[tuple[str, str], int]:
    """Return the earliest time to upload for each address and sender that has a file waiting."""
    rows = await tx.rows(
        f"""SELECT address, sender, max(not_before) FROM messages
            WHERE {UNSENT} AND kind = 'file' GROUP BY address, sender"""
    )
    return {(row[0], row[1]): row[2] for row in rows}


async def claim(
    tx: Tx, address: Address, compose: Compose, settle_after: int, *, singly: bool = False
) -> Message | None:
    """Claim the oldest unsent text. It comes back `sending` unless it must first wait or be settled.

    If there is none, the next notices are composed: with `singly`, only the first of them.
    """
    if message := await _oldest_text(tx, address):
        return await resume(tx, message, settle_after)
    # Composed only now, so that whatever piled up during a wait can leave as a digest.
    senders = await _next_in_turn(tx, address)
    waiting = await notices.select(tx, "id IN :ids ORDER BY id", ids=sorted(senders)[: 1 if singly else None])
    added = [
        await messages.add(tx, address, draft, senders[draft.notices[0].id])
        for draft in await compose(tx, address, waiting)
    ]
    await tx.run("UPDATE notices SET state = 'composed' WHERE id IN :ids", ids=[notice.id for notice in waiting])
    for notice in waiting:
        await notices.add_audience(tx, address, task_id=notice.task_id, flow_id=notice.flow_id)
    return await begin_attempt(tx, added[0]) if added else None


async def claim_file(tx: Tx, address: Address, sender: str, settle_after: int) -> Message | None:
    """Claim a sender's next file. None while text waits, since a file follows the message that announces it."""
    if await _oldest_text(tx, address):
        return None
    first = f"""address = :address AND {UNSENT} AND kind = 'file' AND sender = :sender
        ORDER BY attempts / {_TRIES_IN_A_ROW}, id LIMIT 1"""
    for message in await messages.select(tx, first, address=str(address), sender=sender):
        return await resume(tx, message, settle_after)
    return None


async def _oldest_text(tx: Tx, address: Address) -> Message | None:
    oldest = f"address = :address AND {UNSENT} AND kind = 'text' ORDER BY id LIMIT 1"
    return next(iter(await messages.select(tx, oldest, address=str(address))), None)


async def _next_in_turn(tx: Tx, address: Address) -> dict[int, str]:
    """Return the ids of the notices to compose next, with their senders. Tokens and people take turns.

    All that is about one task has one sender, so a result never passes what its command said.
    """
    rows = await tx.rows(
        f"""SELECT id, kind, sender, reply_of FROM (
                SELECT notices.id, kind, CASE WHEN notices.reply IS NOT NULL THEN notices.turn_id END AS reply_of,
                    notices.requester || ' ' || coalesce(
                        (SELECT created_by FROM task_runs WHERE task_id = notices.task_id),
                        notices.created_by,
                        (SELECT created_by FROM approvals WHERE approval_id = notices.approval_id),
                        (SELECT created_by FROM flow_runs WHERE flow_id = notices.flow_id), '') AS sender
                FROM notices WHERE state = 'addressed' AND address = :address) AS waiting
            ORDER BY row_number() OVER (PARTITION BY sender ORDER BY id), id LIMIT {_NOTICES_AT_ONCE}""",
        address=str(address),
    )
    if len(rows) > _IN_ORDER_UP_TO:
        alerts = await tx.column(
            "SELECT DISTINCT notice_id FROM check_alerts WHERE notice_id IN :ids", ids=[row["id"] for row in rows]
        )
        rows = list(_one_turn_each(rows, alerts))
    senders = {row["id"]: row["sender"] for row in rows}
    # An agent's reply is posted once, so all that it covers leaves together.
    for turn_id, sender in {row["reply_of"]: row["sender"] for row in rows if row["reply_of"]}.items():
        covered = await tx.column(
            """SELECT id FROM notices
               WHERE turn_id = :turn AND reply IS NOT NULL AND state = 'addressed' AND address = :address""",
            turn=turn_id,
            address=str(address),
        )
        senders = dict.fromkeys(covered, sender) | senders
    return senders


def _one_turn_each(waiting: Sequence[Row], alerts: Sequence[int]) -> Iterator[Row]:
    """End a sender's turn at a notice that needs a message to itself, since nothing passes what has been composed."""
    done = set()
    for row in waiting:
        if row["sender"] not in done:
            yield row
        if row["kind"] in notices.NEVER_IN_A_DIGEST or row["id"] in alerts:
            done.add(row["sender"])


async def resume(tx: Tx, message: Message, settle_after: int) -> Message | None:
    if message.sending and message.node != tx.node:
        # That node may only be frozen, and post its copy after any reading back.
        await _label(tx, message)
        return await record_unknown(tx, message, "another node was in the middle of the send", settle_after)
    if message.sending:
        return await record_unknown(tx, message, "the service stopped during the send", settle_after)
    if message.doubted_since or message.not_before > tx.now:
        return message
    return await begin_attempt(tx, message)


async def begin_attempt(tx: Tx, message: Message) -> Message | None:
    return await messages.update_unsent(
        tx,
        message,
        state="sending",
        attempts=message.attempts + 1,
        node=tx.node,
        doubted_since=message.doubted_since or tx.now,
    )


async def record_sent(tx: Tx, message: Message, platform_id: str) -> None:
    """Record that a message was posted, even if another node has begun to send it again."""
    (latest,) = await messages.select(tx, "id = :id", id=message.id) or [message]
    if not await messages.update_unsent(tx, latest, state="sent", platform_id=platform_id, doubted_since=None):
        return
    if message.card_ref:
        await live_cards.record_posted(tx, message.card_ref, platform_id)
    for notice in await messages.notices_in(tx, message):
        if message.kind is MessageKind.TEXT:
            if (notice.reply or notice.payload.is_markdown) and await messages.has_unsent_text(tx, notice):
                continue  # A long answer is delivered with its last message.
            await notices.mark_delivered(tx, notice, message.address)
            if notice.approval_id:
                await question_copies.mark_shown(tx, notice.approval_id)
        else:
            await notices.note(tx, [notice], "file_delivered", f"to {message.address}")


async def record_not_sent(tx: Tx, message: Message, reason: str, retry_in: int, *, doubt_remains: bool) -> None:
    """Record that this send certainly posted nothing, though an earlier one may have."""
    doubted_since = message.doubted_since if doubt_remains else None
    await _defer(tx, message, retry_in, doubted_since=doubted_since)
    await notices.note(tx, await messages.notices_in(tx, message), "send_failed", f"{message.address}: {reason}")


async def record_unknown(tx: Tx, message: Message, reason: str, retry_in: int) -> Message | None:
    await notices.note(tx, await messages.notices_in(tx, message), "send_unknown", f"{message.address}: {reason}")
    return await _defer(tx, message, retry_in)


async def _defer(tx: Tx, message: Message, wait: int, **values: object) -> Message | None:
    return await messages.update_unsent(
        tx, message, state="pending", not_before=tx.now + wait, deferred_at=tx.now, **values
    )


async def record_absent(tx: Tx, message: Message) -> Message | None:
    """Record that reading back found no copy of the message."""
    return await messages.update_unsent(tx, message, doubted_since=None)


async def record_unsettled(tx: Tx, message: Message) -> Message | None:
    """Record that there is no way to know whether the message was posted."""
    await _label(tx, message)
    return await messages.update_unsent(tx, message, doubted_since=None)


async def _label(tx: Tx, message: Message) -> None:
    await tx.update("messages", {"id": message.id}, unsettled=True)
    if message.kind is MessageKind.TEXT:
        carried = [notice.id for notice in await messages.notices_in(tx, message)]
        await tx.run("UPDATE notices SET unsettled = TRUE WHERE id IN :ids", ids=carried)


async def give_up(tx: Tx, message: Message, reason: str, failure: FailureKind, *, doubt_remains: bool) -> None:
    """Stop trying a message's address. Its notices go to their sessions' queues, and take their files along."""
    if doubt_remains:
        await record_unsettled(tx, message)
    if not (dropped := await messages.update_unsent(tx, message, state="dropped")):
        return
    carried = await messages.notices_in(tx, message)
    if message.card_ref:
        await live_cards.abandon(tx, message.card_ref)
    elif message.kind is MessageKind.FILE:
        await notices.note(tx, carried, "file_refused", f"{message.address}: {reason}")
    elif dropped.is_outdated:
        await question_copies.discard(tx, message)
    else:
        await messages.drop_unsent_about(tx, [notice.id for notice in carried])
        for notice in carried:
            await notices.queue(tx, notice, f"{message.address}: {reason}", failure)


async def replace_file(tx: Tx, message: Message, reason: str, instead: Draft) -> None:
    """Replace a file that was refused for good with a message that says where to get it."""
    if await messages.update_unsent(tx, message, doubted_since=None):
        await give_up(tx, message, reason, FailureKind.REFUSED, doubt_remains=False)
        await messages.add(tx, message.address, instead)


async def withdraw(tx: Tx, address: Address, reason: str) -> None:
    """Take back everything that waits for an address."""
    for message in await messages.select(tx, f"address = :address AND {UNSENT} ORDER BY id", address=str(address)):
        await give_up(tx, message, reason, FailureKind.REFUSED, doubt_remains=message.doubted_since is not None)
    for notice in await notices.select(tx, "state = 'addressed' AND address = :at ORDER BY id", at=str(address)):
        await notices.queue(tx, notice, f"{address}: {reason}", FailureKind.REFUSED)
    await live_cards.abandon_all_at(tx, address)
    await question_copies.abandon_all_at(tx, address)


async def addresses_in_use(tx: Tx) -> list[Address]:
    for_files = (written for written, _ in await files_due(tx))
    in_use = {*await results_due(tx), *for_files, *await live_cards.due(tx), *await question_copies.due(tx)}
    return [Address.parse(written) for written in in_use]


async def give_up_overdue(tx: Tx) -> None:
    reason, before = "it could not be reached for too long", tx.now - tx.timing.retry_for
    for message in await messages.select(
        tx, f"{UNSENT} AND state = 'pending' AND waiting_since < :before ORDER BY id", before=before
    ):
        if message.kind is MessageKind.FILE and not message.is_overdue:
            # Text may still get through, so the sender will say there how to get the file.
            await _defer(tx, message, 0, overdue=True, waiting_since=tx.now)
        else:
            await give_up(tx, message, reason, FailureKind.STALLED, doubt_remains=message.doubted_since is not None)
    for notice in await notices.select(tx, "state = 'addressed' AND addressed_at < :before ORDER BY id", before=before):
        await notices.queue(tx, notice, f"{notice.address}: {reason}", FailureKind.STALLED)
