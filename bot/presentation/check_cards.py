"""The cards of checks' alerts, and of a chat's list of checks."""

from collections.abc import Sequence
from dataclasses import replace

from adapters.contract import MAX_CARD_TEXT, MAX_ENTRIES, MAX_ENTRIES_WITH_BUTTONS, Button, Card, Entry, Tone
from bot.presentation.phrases import joined
from ledger.checks import alerts
from ledger.checks.alerts import Alert, AlertKind
from ledger.checks.records import Check, State
from ledger.delivery.notices import Notice
from ledger.tasks.records import TITLE_WIDTH
from ledger.timing import spell_duration
from ledger.transaction import Tx
from taskbell_client.text import clip_middle, one_line, width

ICONS = {State.DOWN: "🔴", State.LATE: "🟡", State.RUNNING: "🔄", State.UP: "🟢", State.NEW: "⚪"}
_LOOKS = {
    AlertKind.DOWN: ("🔴", Tone.BAD),
    AlertKind.STILL_DOWN: ("🔴", Tone.BAD),
    AlertKind.RECOVERED: ("✅", Tone.GOOD),
    AlertKind.PARTLY_RECOVERED: ("🟡", Tone.WARNING),
    AlertKind.NOTE: ("⚠️", Tone.WARNING),
}
_ACKNOWLEDGE, _MUTE = "alert-ack", "alert-mute"
_ROOM_FOR_ENTRIES = MAX_CARD_TEXT - 400
_NAME_WIDTH = 48
_TAG_WIDTH = 20


async def for_notice(tx: Tx, notice: Notice, plain: Card) -> Card | None:
    """Turn a notice's card into that of its alerts as they stand now. None if it has no alerts.

    `plain` may be what this gave earlier, so that a posted card can be brought up to date.
    """
    if not (found := await alerts.in_notice(tx, notice.id)):
        return None
    first, is_group = found[0], len(found) > 1
    icon, tone = _LOOKS[first.kind]
    title = f"{icon} {alerts.heading(first.kind, one_line(tx.scrub(first.payload.title), TITLE_WIDTH), len(found))}"
    if is_group:
        return _of_group(tx, found, Card(title, footer=plain.footer, tone=tone, mentions=plain.mentions))
    others = [button for button in plain.buttons if not button.command.startswith((_ACKNOWLEDGE, _MUTE))]
    return replace(
        plain,
        title=title,
        text=plain.text if first.payload.title == notice.payload.title else one_line(tx.scrub(first.brief), 300),
        entries=tuple(map(Entry, _responses(first))),
        buttons=(*_buttons(found, str(first.id)), *others),
        tone=tone,
    )


def _of_group(tx: Tx, found: Sequence[Alert], card: Card) -> Card:
    shown, entries = found[:MAX_ENTRIES], []
    has_buttons = len(found) <= MAX_ENTRIES_WITH_BUTTONS
    names = [short_name(tx.scrub(alert.payload.title)) for alert in shown]
    tags = [one_line(name, _TAG_WIDTH) for name in names]
    if has_buttons and len(set(tags)) < len(tags):  # Their buttons would look the same.
        tags = [str(number) for number in range(1, len(names) + 1)]
        names = [f"{tag}. {name}" for tag, name in zip(tags, names, strict=True)]
    for alert, name, tag in zip(shown, names, tags, strict=True):
        facts = one_line(joined(*_responses(alert)) or _last_good_run(alert), 60)
        room = _ROOM_FOR_ENTRIES // len(shown) - width(name + facts + alert.payload.ref)
        buttons = _buttons([alert], str(alert.id)) if has_buttons else ()
        note = one_line(tx.scrub(alert.brief), room)
        entries.append(Entry(name, alert.payload.ref, facts, note, buttons, tag=tag))
    more = f"Here are {len(shown)}. /tasks checks lists them all." if len(found) > len(shown) else ""
    takers = dict.fromkeys(alert.acknowledged for alert in found if alert.acknowledged)
    taken = one_line(f"Acknowledged by {', '.join(takers)}.", 80) if more and takers else ""
    buttons = _buttons(found, f"{found[0].notice_id} all", " all")
    return replace(card, text=f"{more} {taken}".strip(), entries=tuple(entries), buttons=buttons)


def short_name(name: str) -> str:
    """Keep both ends of a long name, since related checks often differ only at the end."""
    return clip_middle(" ".join(name.split()), _NAME_WIDTH)


def _last_good_run(alert: Alert) -> str:
    if not alert.kind.asks_for_a_response:
        return ""
    if alert.last_good_at is None:
        return "no good run yet"
    return f"last good run {spell_duration(alert.created_at - alert.last_good_at)} ago"


def _responses(alert: Alert) -> list[str]:
    acknowledged = alert.acknowledged and f"✋ Acknowledged by {alert.acknowledged}"
    return list(filter(None, (acknowledged, alert.muted and f"🔕 Muted by {alert.muted}")))


def _buttons(found: Sequence[Alert], words: str, suffix: str = "") -> tuple[Button, ...]:
    still_open = [alert for alert in found if alert.is_open]
    buttons = []
    if any(not alert.acknowledged for alert in still_open):
        buttons.append(Button(f"Acknowledge{suffix}", f"{_ACKNOWLEDGE} {words}"))
    if any(not alert.muted for alert in still_open):
        buttons.append(Button(f"Mute{suffix}", f"{_MUTE} {words}"))
    return tuple(buttons)


def responses_to(check: Check, now: int) -> str:
    """Say who has acknowledged or muted a check."""
    muted = f"muted by {check.muted_by} for {spell_duration((check.muted_until or now) - now)} more"
    return joined(check.acknowledged_by and f"acknowledged by {check.acknowledged_by}", muted * check.is_muted(now))


def when_due(due_at: int | None, now: int) -> str:
    if due_at is None:
        return ""
    return f"next run in {spell_duration(due_at - now)}" if due_at > now else f"due {spell_duration(now - due_at)} ago"
