"""The commands for a chat's checks, and the buttons of their alerts."""

from contextlib import suppress

from adapters.contract import Button, Card, Entry, Reply, Suggestion, Tone
from bot.chat.commands.request import Request, say
from bot.operations import checks
from bot.operations.access import Actor
from bot.presentation import check_cards
from bot.presentation.phrases import joined
from ledger.checks import alerts, listing
from ledger.checks.records import Check, State
from ledger.errors import Invalid, NotFound
from ledger.transaction import Tx
from taskbell_client.durations import parse_duration
from taskbell_client.text import one_line, plural

_LISTED = 10


async def list_checks(tx: Tx, request: Request) -> Reply:
    """List the chat's checks. A button that turns the page sends `START MARK`."""
    scope = checks.scope_of(request.actor)
    counts = await listing.counts(tx, scope)
    if not counts.total:
        return say(
            f"This chat has no checks. Add one with: taskbell checks add NAME --every 1d --to {request.actor.place}"
        )
    start = request.page_start
    start, entries = min(start, (counts.total - 1) // _LISTED * _LISTED), []
    for view in await checks.views_of(tx, await listing.page(tx, scope, limit=_LISTED, skip=start)):
        title = f"{check_cards.ICONS[view.state]} {check_cards.short_name(tx.scrub(view.check.name))}"
        facts = joined(
            view.state, check_cards.responses_to(view.check, tx.now), check_cards.when_due(view.due_at, tx.now)
        )
        note = "" if view.state is State.NEW else one_line(view.reason, 130)
        entries.append(Entry(title, facts=one_line(facts, 100), note=note))
    left = counts.total - start - len(entries)
    more = f"+{left} more" if left else ""
    buttons = (
        *([Button("Previous", f"checks-page {max(0, start - _LISTED)} {request.mark}")] if start else []),
        *([Button("Next", f"checks-page {start + _LISTED} {request.mark}")] if left else []),
    )
    is_any_down = bool(counts.by_state[State.DOWN])
    footer = joined(more, "/tasks ack NAME takes one. /tasks mute NAME 2h silences it." if is_any_down else "")
    tone = Tone.BAD if is_any_down else Tone.NEUTRAL
    card = Card("Checks", facts=str(counts), entries=tuple(entries), footer=footer, buttons=buttons, tone=tone)
    return Reply(card, request.is_on_own_list)


async def acknowledge(tx: Tx, request: Request) -> Reply:
    """Acknowledge the named check, or with no name, the chat's only check that is down."""
    if request.words:
        check = await _named(tx, request, list(request.words))
    else:
        down = await listing.page(tx, checks.scope_of(request.actor), State.DOWN, _LISTED)
        if not down:
            return say("None of this chat's checks is down.")
        check, *others = [each for each in down if not each.acknowledged_by] or down[:1]
        if others:
            names = ", ".join(check_cards.short_name(each.name) for each in (check, *others))
            raise Invalid(f"Several checks are down: {names}. Say which: /tasks ack NAME")
    return say(await checks.acknowledge(tx, request.actor.access, check))


async def mute(tx: Tx, request: Request) -> Reply:
    check, duration = await _name_and_duration(tx, request)
    return say(await checks.mute(tx, request.actor.access, check, duration))


async def unmute(tx: Tx, request: Request) -> Reply:
    """Unmute the named check, or with no name, the chat's only muted check."""
    if request.words:
        check = await _named(tx, request, list(request.words))
    else:
        muted = await listing.muted(tx, checks.scope_of(request.actor), 2)
        if len(muted) != 1:
            raise Invalid("Say which: /tasks unmute NAME" if muted else "None of this chat's checks is muted.")
        check = muted[0]
    return say(await checks.unmute(tx, request.actor.access, check))


async def answer_alert(tx: Tx, request: Request, *, mutes: bool) -> Reply:
    """Answer a button. It names one alert, or a notice and `all`, so it cannot act on a later failure."""
    number, actor = "".join(request.words[:1]), request.actor
    if not (number.isascii() and number.isdecimal() and len(number) < 18):
        raise Invalid("Only the buttons of an alert send that.")
    still_down = await alerts.checks_still_down(tx, int(number), is_notice=len(request.words) > 1)
    found = await checks.in_reach(tx, actor, still_down)
    if not found:
        return say("That alert is no longer open. /tasks checks shows how things stand.")
    allowed = [check for check in found if await checks.may_respond(tx, actor, check)] or found[:1]
    said = [await (checks.mute if mutes else checks.acknowledge)(tx, actor.access, check) for check in allowed]
    if len(found) > 1:
        left = f" The other {len(found) - len(allowed)} are not yours." if len(allowed) < len(found) else ""
        said = [f"{'Muted' if mutes else 'Acknowledged'} {plural(len(allowed), 'check')}.{left}"]
    return say(said[0])


async def summary(tx: Tx, actor: Actor) -> str:
    counts = await listing.counts(tx, checks.scope_of(actor))
    return f"Checks: {counts}. /tasks checks lists them." if counts.total else ""


async def suggest_names(tx: Tx, actor: Actor) -> list[Suggestion]:
    found = await listing.page(tx, checks.scope_of(actor), limit=100)
    return [Suggestion(f"{check.name} · {check.state(tx.now)}", check.slug) for check in found]


async def _named(tx: Tx, request: Request, words: list[str]) -> Check:
    typed = " ".join(words)
    with suppress(NotFound):
        return await checks.find(tx, request.actor.access, typed)
    # Phones add a full stop and curl their quotes.
    return await checks.find(tx, request.actor.access, typed.rstrip(".").strip("`\"'“”‘’„"))


async def _name_and_duration(tx: Tx, request: Request) -> tuple[Check, int | None]:
    """Split the words into a check and a duration. The longest run of words that names a check is its name."""
    words = list(request.words[:40])
    if not words:
        raise Invalid("Write it as: /tasks mute NAME [DURATION]")
    for length in range(len(words), 0, -1):
        try:
            check = await _named(tx, request, words[:length])
        except NotFound:
            continue
        rest = " ".join(words[length:]).removeprefix("for ").rstrip(".")
        try:
            return check, parse_duration(rest) if rest else None
        except ValueError as error:
            raise Invalid(str(error)) from None
    with suppress(ValueError):
        parse_duration(words[-1])
        words = words[:-1] or words
    return await _named(tx, request, words), None
