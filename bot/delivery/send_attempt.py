"""Send one message to one address: check whether an earlier send arrived, send, and record the result."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from adapters.contract import Adapter, Card, ChatMoved, Failure, SendError
from bot.delivery import agent_answers, composer, contents
from bot.delivery.rate_limit import RateLimiter, Slot
from bot.loops import log_failure, persist
from bot.presentation import approval_cards, cards, check_cards, flow_cards
from ledger import approvals
from ledger.addresses import CONSOLE, Address
from ledger.database import Ledger
from ledger.delivery import live_cards, messages, notices, outbox, question_copies
from ledger.delivery.clock_jumps import LONGEST_BACKOFF
from ledger.delivery.live_cards import LiveCard
from ledger.delivery.messages import Draft, Message, MessageKind
from ledger.delivery.routing import FailureKind
from ledger.errors import NotFound, Unavailable
from ledger.flows import records as flows
from ledger.maintenance import move_chat
from ledger.tasks import records as tasks
from ledger.tasks.subject import Subject
from ledger.timing import HOUR, SECOND, spell_duration
from ledger.transaction import Tx
from taskbell_client.backoff import backoff

T = TypeVar("T")

_SLOWEST_UPLOAD_BYTES_PER_SECOND = 100_000


class SendAttempt:
    """One send or edit. `report` is called with why it failed, or with None if there is nothing to try again."""

    def __init__(
        self,
        ledger: Ledger,
        adapter: Adapter,
        rate_limiter: RateLimiter,
        address: Address,
        slot: Slot,
        report: Callable[[str | None], None] = lambda _: None,
    ) -> None:
        self._report = report
        self._is_uploading = False
        self._ledger = ledger
        self._adapter = adapter
        self._limits = adapter.limits
        self._rate_limiter = rate_limiter
        self._address = address
        self._slot = slot
        self._timeout = ledger.rules().timing.send_timeout
        # Reading back proves nothing while a request may be in flight, unless a repeated key is harmless anyway.
        self._settle_after = (
            self._timeout if self._limits.finds_messages and not self._limits.repeat_safe_seconds else 0
        )
        # A post whose answer was lost, and that cannot be found, can never be edited. So a live card begins as a
        # placeholder that stays true, and shows a status only once its id is known.
        self._posts_placeholders = address.channel != CONSOLE.channel

    async def send_next_result(self) -> None:
        await self._deliver(await self._claim_next_result())

    async def _claim_next_result(self) -> Message | None:
        """A notice that cannot be composed goes alone and in a plain form, so that it holds up no other."""
        for singly in (False, True):
            try:
                return await self._claim_composed(singly=singly)
            except Unavailable:
                raise
            except Exception as error:
                log_failure(f"Composing a message for {self._address}", error)
        return await self._ledger.write(
            outbox.claim, self._address, composer.compose_plainly, self._settle_after, singly=True
        )

    async def _claim_composed(self, *, singly: bool) -> Message | None:
        parsed: agent_answers.Parsed = {}
        while True:
            compose = partial(composer.compose, parsed=parsed)
            try:
                return await self._ledger.write(outbox.claim, self._address, compose, self._settle_after, singly=singly)
            except agent_answers.NotParsed as waiting:
                parsed = {**parsed, **await asyncio.to_thread(waiting.parse, self._ledger.rules().scrub)}

    async def send_next_file(self, sender: str) -> None:
        self._is_uploading = True
        await self._deliver(await self._ledger.write(outbox.claim_file, self._address, sender, self._settle_after))

    async def update_next_question(self) -> None:
        message = await self._ledger.read(question_copies.next_at, self._address)
        if message is None:
            return
        card = await self._ledger.read(_answered_card, message)
        try:
            if card and message.platform_id:
                await self._send(self._adapter.edit(self._address, message.platform_id, card))
        except SendError as error:
            if error.failure is not Failure.PERMANENT and not isinstance(error, ChatMoved):
                await persist(self._ledger, question_copies.postpone, message, LONGEST_BACKOFF)
                return
        await persist(self._ledger, _finish_if_current, message, card)

    async def update_next_card(self) -> None:
        card = await self._ledger.read(live_cards.next_at, self._address)
        if card is None:
            return
        if card.message_id:
            await self._edit(card, card.message_id)
        elif claimed := await self._ledger.write(self._claim_next_card):
            card, message = claimed
            await self._deliver(message, still_wanted=(await self._ledger.read(_subject_of, card)).is_live)
            await persist(
                self._ledger, live_cards.follow_posting, card, message, is_placeholder=self._posts_placeholders
            )

    async def _claim_next_card(self, tx: Tx) -> tuple[LiveCard, Message] | None:
        card = await live_cards.next_at(tx, self._address)  # Again, since another node may have posted it meanwhile.
        if card and not card.message_id and (message := await self._claim_card(tx, card)):
            return card, message
        return None

    async def _claim_card(self, tx: Tx, card: LiveCard) -> Message | None:
        if card.being_posted and card.being_posted.doubted_since:
            return await outbox.resume(tx, card.being_posted, self._settle_after)
        if card.being_posted:
            await messages.update_unsent(tx, card.being_posted, state="dropped")  # Never posted, and outdated by now.
        subject = await _subject_of(tx, card)
        if not subject.is_live:
            await live_cards.abandon(tx, card.ref)
            return None
        await notices.add_audience(tx, self._address, **subject.link)
        unsettled = bool(card.being_posted and card.being_posted.unsettled)
        drawn = _placeholder(subject) if self._posts_placeholders else await _draw(tx, card)
        draft = Draft(MessageKind.CARD, contents.freeze(drawn), (), card.ref, unsettled)
        return await outbox.begin_attempt(tx, await messages.add(tx, self._address, draft))

    async def _edit(self, card: LiveCard, message_id: str) -> None:
        drawn = await self._ledger.read(_draw, card)
        try:
            await self._send(self._adapter.edit(self._address, message_id, drawn))
        except SendError as error:
            if error.failure is Failure.PERMANENT:
                await persist(self._ledger, live_cards.forget_message, card)
            else:
                await persist(self._ledger, live_cards.postpone, card, self._ledger.clock() + LONGEST_BACKOFF)
        else:
            await persist(self._ledger, live_cards.record_shown, card)

    async def _deliver(self, message: Message | None, *, still_wanted: bool = True) -> None:
        was_in_doubt = False
        if message and not message.sending:
            if message.not_before > self._ledger.clock():
                return
            message = await self._settle(message, may_repeat=still_wanted) if message.doubted_since else message
            if message is None or not still_wanted:
                return
            was_in_doubt = message.doubted_since is not None
            message = await self._ledger.write(outbox.begin_attempt, message)
        if message is None:
            return
        try:
            platform_id = await self._post(message)
        except SendError as error:
            await self._record_failure(message, error, was_in_doubt)
        else:
            await persist(self._ledger, outbox.record_sent, message, platform_id)

    async def _settle(self, message: Message, *, may_repeat: bool) -> Message | None:
        """Find out whether an earlier send arrived. Return the message if it must be sent again now."""
        now, since = self._ledger.clock(), message.doubted_since or 0
        if is_misdated := since > now:  # The clock was ahead, so finding nothing in the last hour is no proof.
            since = now - HOUR
        if may_repeat and now + self._timeout - since < self._limits.repeat_safe_seconds * SECOND:
            return message
        if not (self._limits.finds_uploads if message.kind is MessageKind.FILE else self._limits.finds_messages):
            return await self._ledger.write(outbox.record_unsettled, message)
        try:
            found = await self._call(self._adapter.find(self._address, message.key, since))
        except SendError as error:
            if error.failure is Failure.PERMANENT:
                return await self._ledger.write(outbox.record_unsettled, message)
            self._report(str(error))
            reason = f"reading back failed: {error}"
            await persist(
                self._ledger, outbox.record_not_sent, message, reason, _retry_in(message, error), doubt_remains=True
            )
            return None
        if found is None:
            return await self._ledger.write(outbox.record_unsettled if is_misdated else outbox.record_absent, message)
        self._report(None)
        await persist(self._ledger, outbox.record_sent, message, found)
        return None

    async def _post(self, message: Message) -> str:
        if message.kind is MessageKind.FILE:
            return await self._upload(message)
        settled = await self._ledger.read(_answered_card, message) if message.is_outdated else None
        return await self._send(self._adapter.send(self._address, settled or contents.card_of(message), message.key))

    async def _upload(self, message: Message) -> str:
        if message.is_overdue:
            tried_for = spell_duration(self._ledger.rules().timing.retry_for)
            raise SendError(Failure.PERMANENT, f"its upload has failed for {tried_for}")
        try:
            async with contents.upload_of(self._ledger, message) as upload:
                if not 0 < upload.size <= self._limits.upload_bytes:
                    limit = f"it is over the platform's limit of {self._limits.upload_bytes // 1024**2} MiB"
                    raise SendError(Failure.PERMANENT, limit if upload.size else "it is empty")
                more_time = 20 + upload.size / _SLOWEST_UPLOAD_BYTES_PER_SECOND
                return await self._send(self._adapter.upload(self._address, upload, message.key), more_time)
        except NotFound as error:
            raise SendError(Failure.PERMANENT, str(error)) from None
        except Unavailable as error:
            self._report(str(error))
            raise SendError(Failure.TRANSIENT, str(error)) from None

    async def _record_failure(self, message: Message, error: SendError, was_in_doubt: bool) -> None:
        reason, retry_in = str(error), _retry_in(message, error)
        if error.failure is Failure.UNKNOWN:
            await persist(self._ledger, outbox.record_unknown, message, reason, max(retry_in, self._settle_after))
        elif error.failure is Failure.TRANSIENT:
            await persist(self._ledger, outbox.record_not_sent, message, reason, retry_in, doubt_remains=was_in_doubt)
        elif message.kind is MessageKind.FILE:
            await persist(
                self._ledger,
                outbox.replace_file,
                message,
                reason,
                composer.instead_of_file(message, reason, self._ledger.rules().scrub),
            )
        else:
            await persist(
                self._ledger, outbox.give_up, message, reason, FailureKind.REFUSED, doubt_remains=was_in_doubt
            )

    async def _send(self, request: Awaitable[T], more_seconds: float = 0) -> T:
        """Make a call that posts or edits, and report whether sending works."""
        try:
            answer = await self._call(request, more_seconds)
        except SendError as error:
            self._report(None if error.failure is Failure.PERMANENT or isinstance(error, ChatMoved) else str(error))
            raise
        self._report(None)
        return answer

    async def _call(self, request: Awaitable[T], more_seconds: float = 0) -> T:
        try:
            async with asyncio.timeout(self._timeout / SECOND + more_seconds):
                return await request
        except TimeoutError:
            raise SendError(Failure.UNKNOWN, "no answer in time") from None
        except ChatMoved as moved:
            await persist(self._ledger, move_chat.record, self._address, replace(self._address, to=moved.new_to))
            raise
        except SendError as error:
            if not (self._is_uploading and self._limits.holds_uploads_apart):
                self._rate_limiter.hold(self._address, error.retry_after or 0)
            raise
        except Exception as error:
            log_failure(f"Sending to {self._address}", error)
            raise SendError(Failure.UNKNOWN, f"the adapter failed with {type(error).__name__}") from None
        finally:
            self._slot.spend()


async def _subject_of(tx: Tx, card: LiveCard) -> Subject:
    return await (flows.get if card.is_flow else tasks.get)(tx, card.ref)


async def _draw(tx: Tx, card: LiveCard) -> Card:
    if card.is_flow:
        return await flow_cards.card(tx, await flows.get(tx, card.ref))
    return await cards.live_card(tx, await tasks.get(tx, card.ref))


def _placeholder(subject: Subject) -> Card:
    """Draw the card that a live card begins as. Its button gives the present state, even if it is never edited."""
    text = "Its result will come in a new message."
    return Card(f"🔔 {subject.title}", subject.ref, text=text, buttons=(cards.details_button(subject.ref),))


async def _answered_card(tx: Tx, message: Message) -> Card | None:
    """Return the card for a question or alert that has been answered, or None if that has been pruned."""
    for notice in await messages.notices_in(tx, message):
        if approval := await approvals.find(tx, notice.approval_id or ""):
            if approval.decision is None:
                return replace(contents.card_of(message), facts=approval_cards.state(approval), mentions=())
            return contents.labelled(approval_cards.settled(approval), message)
        if card := await check_cards.for_notice(tx, notice, contents.card_of(message)):
            return card
    return None


async def _finish_if_current(tx: Tx, message: Message, shown: Card | None) -> None:
    """Record an edit as done, unless another answer came during it, which needs one more."""
    if shown == await _answered_card(tx, message):
        await question_copies.finish(tx, message)


def _retry_in(message: Message, error: SendError) -> int:
    if error.retry_after:
        return round(error.retry_after * SECOND)
    return round(backoff(SECOND / 4, message.attempts, LONGEST_BACKOFF))
