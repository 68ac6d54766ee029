"""Turn the notices that wait for one address into messages: each by itself, or many as digests."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from adapters import prose
from adapters.contract import (
    MAX_CARD_TEXT,
    MAX_ENTRIES,
    MAX_ENTRIES_WITH_BUTTONS,
    MAX_MENTIONS,
    Button,
    Card,
    Entry,
    Tone,
)
from bot.delivery import agent_answers
from bot.delivery.agent_answers import Parsed
from bot.delivery.contents import FileContents, freeze
from bot.presentation import approval_cards, cards, check_cards, phrases
from bot.presentation.flow_cards import BLOCKED_ICON
from bot.presentation.phrases import joined
from ledger import approvals
from ledger.addresses import Address
from ledger.checks import alerts
from ledger.delivery import notices, uploads
from ledger.delivery.messages import Draft, Message, MessageKind
from ledger.delivery.notices import Notice
from ledger.delivery.routing import DeliveryPath
from ledger.flows import result_files
from ledger.tasks import related
from ledger.tasks.records import TITLE_WIDTH, Status
from ledger.transaction import Tx
from taskbell_client.scrubbing import Scrubber
from taskbell_client.text import clip, clip_start, last_lines, one_line, plural, width

_SINGLE_UP_TO = 5
_NOTE_WIDTH = 200
_REPLY_WIDTH = 2000
_ICONS = {
    notices.NoticeKind.EVENT: "🔔",
    notices.NoticeKind.LATE_FILE: "📎",
    notices.NoticeKind.APPROVAL: "✋",
    notices.NoticeKind.ALERT: "⚠️",
}
_NONE_PARSED: Parsed = {}
_ROOM_FOR_ENTRIES = MAX_CARD_TEXT - 200


async def compose(tx: Tx, address: Address, waiting: Sequence[Notice], parsed: Parsed = _NONE_PARSED) -> list[Draft]:
    drafts = []
    of_checks = await alerts.notices_with_alerts(tx, [notice.id for notice in waiting])
    marked = [each if each.id in of_checks else await agent_answers.with_answer_marked(tx, each) for each in waiting]
    agent_answers.require_parsed(marked, parsed)
    for group in _groups(marked, of_checks):
        if group[0].reply or group[0].kind is notices.NoticeKind.REPLY:
            drafts += _reply_drafts(tx, address, group, parsed)
        elif group[0].kind is notices.NoticeKind.MESSAGE:
            drafts += await _message_drafts(tx, address, group[0])
            continue
        elif len(group) == 1 and group[0].payload.is_markdown:
            drafts += agent_answers.result_drafts(await _notice_card(tx, address, group[0]), group[0], parsed)
        elif len(group) == 1:
            card = await _notice_card(tx, address, group[0])
            if group[0].id in of_checks:
                card = await check_cards.for_notice(tx, group[0], card) or card
            drafts.append(Draft(MessageKind.TEXT, freeze(card), group))
        else:
            for part in _parts(tx, address, group, parsed):
                card = _digest_card(tx, address, part, len(group), parsed)
                drafts.append(Draft(MessageKind.TEXT, freeze(card), part))
        for notice in group:
            for file in await _files_of(tx, notice, in_digest=len(group) > 1 or bool(notice.reply)):
                drafts.append(Draft(MessageKind.FILE, freeze(file), [notice]))
    return drafts


async def compose_plainly(tx: Tx, address: Address, waiting: Sequence[Notice]) -> list[Draft]:
    """Draft each notice from its own payload alone, after `compose` has failed on it."""

    def card(notice: Notice) -> Card:
        payload = notice.payload
        return Card(
            _title(notice),
            notice.approval_id or payload.ref,
            _outcome(notice),
            clip(payload.text, cards.TEXT_WIDTH),
            clip_start(payload.output, cards.OUTPUT_WIDTH),
            footer="Taskbell could not make the whole message, so files or buttons may be missing. Its log says why.",
            mentions=_mentions(tx, address, [notice]),
        )

    return [Draft(MessageKind.TEXT, freeze(card(notice)), [notice]) for notice in waiting]


def instead_of_file(message: Message, reason: str, scrub: Scrubber) -> Draft:
    file = FileContents(**message.contents)
    how = f"log {file.task_id} --file {shlex.quote(file.name)}" if file.text is None else f"show {file.task_id}"
    text = f"{file.name} could not be sent here: {clip(reason, 300)}."
    text += f" Get it with: taskbell tasks {how}" if file.task_id else ""
    return Draft(MessageKind.TEXT, freeze(Card(text=scrub(text), footer=file.caption, tone=Tone.WARNING)))


def _groups(waiting: Sequence[Notice], of_checks: set[int]) -> Iterator[Sequence[Notice]]:
    """Group the notices by message, in order. A backlog leaves together, and so does what one heartbeat brought."""
    is_backlog = len(waiting) > _SINGLE_UP_TO

    def group_key(notice: Notice) -> tuple[str, int | None]:
        if notice.reply:
            return "reply", notice.turn_id
        is_alone = notice.kind in notices.NEVER_IN_A_DIGEST or (notice.path is DeliveryPath.DIRECT and not is_backlog)
        return ("alone", notice.id) if is_alone or notice.id in of_checks else ("digest", None)

    return (list(run) for _, run in groupby(waiting, key=group_key))


def _reply_drafts(tx: Tx, address: Address, group: Sequence[Notice], parsed: Parsed) -> list[Draft]:
    """Draft an agent's reply, with a line under it for each result that it was given, whatever it said."""
    text, results = group[0].reply or group[0].payload.text, [notice for notice in group if notice.payload.ref]
    entries = tuple(
        Entry(_title(notice), notice.payload.ref, _outcome(notice), _note(notice, parsed))
        for notice in group
        if notice.reply
    )
    is_markdown = bool(group[0].reply) or group[0].payload.is_markdown
    card = Card(
        text="" if is_markdown else clip(text, _REPLY_WIDTH),
        entries=entries,
        footer=_meant_for(tx, address, group[0]),
        buttons=_buttons(results[0]) if len(results) == 1 else (),
        mentions=_mentions(tx, address, group),
    )
    whole = FileContents("reply.txt", "The whole reply", text=f"{text}\n")
    if is_markdown:
        return agent_answers.drafts(card, text, whole, group, parsed)
    return [
        Draft(MessageKind.TEXT, freeze(card), group),
        *([Draft(MessageKind.FILE, freeze(whole), group)] if card.text != text else []),
    ]


async def _message_drafts(tx: Tx, address: Address, notice: Notice) -> list[Draft]:
    """Draft a program's message, and then its files."""
    payload = notice.payload
    source = f"{payload.title} ({payload.ref})" if payload.ref else ""
    attached = [
        FileContents(upload.name, source or upload.name, upload_id=upload.upload_id)
        for upload in await uploads.of_notice(tx, notice.id)
    ]
    text = payload.text or one_line(f"📎 {', '.join(file.name for file in attached)}", _NOTE_WIDTH)
    card = Card(text=clip(text, _REPLY_WIDTH), footer=joined(source, payload.remark, _meant_for(tx, address, notice)))
    whole = [FileContents("message.txt", "The whole message", text=f"{text}\n")] if card.text != text else []
    return [
        Draft(MessageKind.TEXT, freeze(card), [notice]),
        *(Draft(MessageKind.FILE, freeze(file), [notice]) for file in (*whole, *attached)),
    ]


def _parts(tx: Tx, address: Address, group: Sequence[Notice], parsed: Parsed) -> Iterator[list[Notice]]:
    part: list[Notice] = []
    used = 0
    for notice in group:
        entry = _entry(tx, address, notice, len(group), parsed)
        needed = width(entry.title + entry.ref + entry.facts + entry.note)
        if len(part) == MAX_ENTRIES or used + needed > _ROOM_FOR_ENTRIES:
            yield part
            part, used = [], 0
        part.append(notice)
        used += needed
    yield part


async def _notice_card(tx: Tx, address: Address, notice: Notice) -> Card:
    payload = notice.payload
    if approval := notice.approval_id and await approvals.find(tx, notice.approval_id):
        card = approval_cards.question(approval, payload.remark)
        return replace(card, footer=_meant_for(tx, address, notice), mentions=_mentions(tx, address, [notice]))
    tone = phrases.tone(payload.status, payload.text) if payload.status else Tone.NEUTRAL
    needs_attention = payload.blocked or notice.kind is notices.NoticeKind.ALERT
    return Card(
        _title(notice),
        payload.ref,
        _outcome(notice),
        "\n".join(filter(None, (clip(payload.text, cards.TEXT_WIDTH), clip(payload.remark, cards.REMARK_WIDTH)))),
        clip_start(payload.output, cards.OUTPUT_WIDTH),
        footer=_meant_for(tx, address, notice),
        buttons=(*_buttons(notice), *await _cancel_button(tx, notice)),
        tone=Tone.WARNING if needs_attention else tone,
        mentions=_mentions(tx, address, [notice]),
    )


def _buttons(notice: Notice) -> tuple[Button, ...]:
    ref = notice.payload.ref
    patch = [cards.task_button("Patch", "patch", ref)] if notice.payload.has_patch else []
    return (
        (cards.details_button(ref), *patch, *([cards.retry_button(ref)] if notice.payload.retry else [])) if ref else ()
    )


async def _cancel_button(tx: Tx, notice: Notice) -> tuple[Button, ...]:
    """Offer to cancel the task that an alert is about, if it is still active."""
    if notice.kind is not notices.NoticeKind.ALERT or notice.task_id is None:
        return ()
    return tuple(
        cards.cancel_button(task.task_id) for task in await related.with_ids(tx, [notice.task_id]) if task.is_live
    )


def _digest_card(tx: Tx, address: Address, part: Sequence[Notice], group_size: int, parsed: Parsed) -> Card:
    statuses = [notice.payload.status for notice in part if notice.payload.status]
    tally = [f"{statuses.count(status)} {status.spoken}" for status in Status if status in statuses]
    return Card(
        f"🔔 {plural(len(part), 'result' if len(statuses) == len(part) else 'update')}",
        facts=joined(*tally),
        entries=tuple(_entry(tx, address, notice, group_size, parsed) for notice in part),
        tone=Tone.BAD if any(status.is_failure for status in statuses) else Tone.NEUTRAL,
        mentions=_mentions(tx, address, part),
    )


def _entry(tx: Tx, address: Address, notice: Notice, group_size: int, parsed: Parsed) -> Entry:
    """Make a notice's row in a digest. In a long digest, only a failure or a remark gets a line of its text."""
    payload = notice.payload
    is_short = group_size <= MAX_ENTRIES_WITH_BUTTONS
    has_note = is_short or payload.status is None or payload.status.is_failure or payload.remark
    return Entry(
        _title(notice),
        payload.ref,
        joined(
            _outcome(notice),
            "late" if notice.kind is notices.NoticeKind.LATE_RESULT else "",
            _meant_for(tx, address, notice),
        ),
        _note(notice, parsed) if has_note else "",
        _buttons(notice) if is_short else (),
    )


def _note(notice: Notice, parsed: Parsed) -> str:
    payload = notice.payload
    cut = "… " if "\n" in payload.output.strip() else ""
    text = prose.as_text(parsed[payload.text]) if payload.is_markdown else payload.text
    return one_line(f"{text} {cut}{last_lines(payload.output, 1)} {payload.remark}", _NOTE_WIDTH)


def _title(notice: Notice) -> str:
    payload = notice.payload
    if payload.status and not payload.blocked:
        return phrases.heading(payload.status, payload.title, payload.text)
    return (
        f"{BLOCKED_ICON if payload.blocked else _ICONS[notice.kind]} {one_line(payload.title, TITLE_WIDTH) or 'Event'}"
    )


def _outcome(notice: Notice) -> str:
    payload = notice.payload
    if payload.blocked or notice.kind is notices.NoticeKind.APPROVAL:
        return "blocked" if payload.blocked else "needs approval"
    return phrases.outcome(payload.status, payload.duration or 0, payload.text) if payload.status else ""


def _meant_for(tx: Tx, address: Address, notice: Notice) -> str:
    if notice.meant_for and notice.meant_for != str(address):
        return f"Meant for {notice.meant_for}"
    return (
        f"Meant for {clip(tx.people.public_key(notice.session_key), 120)}"
        if notice.path is DeliveryPath.REQUESTER_DM
        else ""
    )


def _mentions(tx: Tx, address: Address, told: Sequence[Notice]) -> tuple[str, ...]:
    users = []
    for name in () if address.is_direct else dict.fromkeys(name for notice in told for name in notice.payload.mentions):
        # Someone with an id in each of two workspaces is pinged by the one of this account.
        if ids := [own for own in tx.people.direct_addresses(name) if own.channel == address.channel]:
            users.append(min(ids, key=lambda own: own.account != address.account).platform_id)
    return tuple(users[:MAX_MENTIONS])


async def _files_of(tx: Tx, notice: Notice, *, in_digest: bool) -> list[FileContents]:
    payload = notice.payload
    caption = f"{payload.title} ({payload.ref})" if payload.ref else "The whole event"
    if payload.file:
        return [FileContents(payload.file, caption, notice.task_id)]
    # A result's text is one command away, but an event's is nowhere else.
    room = _NOTE_WIDTH if in_digest and notice.kind is notices.NoticeKind.EVENT else cards.TEXT_WIDTH
    found = []
    is_laid_out = notice.kind is notices.NoticeKind.REPLY or (payload.is_markdown and not in_digest)
    if not is_laid_out and (width(payload.text) > room or width(payload.output) > cards.OUTPUT_WIDTH):
        whole = "\n".join(filter(None, (payload.text, payload.output))) + "\n"
        found.append(FileContents(f"{payload.ref or 'event'}.txt", caption, notice.task_id, whole))
    if payload.status:
        found += [FileContents(file.name, caption, file.task_id) for file in await result_files.of(tx, notice)]
    return found
