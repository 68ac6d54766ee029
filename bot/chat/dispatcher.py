"""Handle each inbound message: identify its sender, drop repeats and stale ones, and run its command."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from adapters.contract import Adapter, Inbound, Reply, Suggestion
from bot.chat.claim import Claim
from bot.chat.commands import agent, log, patch, questions, registry
from bot.chat.commands.request import Answer, LogWanted, PreparedAction, Request, say
from bot.errors import SettingsError
from bot.operations import access
from bot.operations.access import Actor
from bot.presentation.cards import TEXT_WIDTH
from bot.settings.provider import SettingsProvider
from ledger.database import Ledger
from ledger.delivery.inbound import accept, was_seen
from ledger.errors import LedgerError, Unavailable
from ledger.timing import spell_duration
from ledger.transaction import Tx
from taskbell_client.text import clip

logger = logging.getLogger(__name__)

T = TypeVar("T")

_ARRIVAL_TIMEOUT_SECONDS = 0.5
_ANONYMOUS = "You are posting anonymously, so I cannot tell what you may do. Send that as yourself, here or in a DM."


class Dispatcher:
    def __init__(self, settings: SettingsProvider, ledger: Ledger, claim: Claim) -> None:
        self._settings = settings
        self._ledger = ledger
        self._claim = claim
        self._strangers_answered_at: dict[str, int] = {}
        self._arrivals: set[asyncio.Task[bool]] = set()

    async def handle(self, adapter: Adapter, inbound: Inbound) -> Reply | None:
        try:
            answer = await self._answer(inbound)
            if isinstance(answer, LogWanted):
                send = patch.answer if answer.is_patch else log.answer
                return await send(self._ledger, adapter, inbound, answer.task)
            return answer
        except (Unavailable, SettingsError, OSError) as error:
            logger.error("A command from %s failed: %s", inbound.sender, error)
            trouble = "Taskbell cannot reach its storage right now, so that was not done. Try again in a moment."
        except Exception:
            logger.exception("A command from %s failed.", inbound.sender)
            trouble = "That failed inside Taskbell. The service's log says why."
        is_known = self._ledger.rules().people.at(inbound.sender) or self._ledger.rules().people.is_open(inbound.place)
        return (
            say(trouble)
            if (inbound.command is not None or inbound.is_to_bot) and (is_known or self._claim.is_open)
            else None
        )

    async def suggest(self, inbound: Inbound) -> Sequence[Suggestion]:
        typed = inbound.command or ""
        words = typed.split() + ([] if typed[-1:].strip() else [""])
        try:
            actor = await self._ledger.read(access.identify, inbound)
            return await self._ledger.read(registry.suggest, self._settings, actor, words) if actor else ()
        except Unavailable:
            return ()

    async def _answer(self, inbound: Inbound) -> Answer | None:
        if inbound.command is None and (inbound.reply_to or not inbound.is_to_bot):
            if (meant := await self._ledger.read(self._if_meant_for_us, inbound)) is None:
                return None
            inbound = meant
        actor = await access.identify_and_remember(self._ledger, inbound)
        age = self._ledger.clock() - (inbound.sent_at or self._ledger.clock())
        is_stale = age > self._ledger.rules().timing.command_max_age
        if inbound.command is None:
            return await self._hear(actor, inbound, is_stale) if actor else None
        name, *words = self._ledger.rules().scrub(inbound.command).split() or ["list"]
        name = name.lower().rstrip(".")
        if name == "claim" and not (is_stale or inbound.is_anonymous) and await self._claim.redeem(inbound, words):
            return say(f"You are now the owner. Try it: taskbell run --to {inbound.sender} -- echo hello")
        if actor is None:
            return self._refuse_stranger(inbound, tried_to_claim=name == "claim")
        if await self._ledger.read(was_seen, inbound.place, inbound.id):
            return None
        if is_stale:
            return say(
                f"That command is too old: it was sent {spell_duration(age)} ago, so it changed nothing. Send it again."
            )
        if inbound.is_anonymous and name not in registry.OPEN_TO_ANONYMOUS:
            return say(_ANONYMOUS) if await self._arrive(inbound) else None
        if name == "claim":
            return say("That code is not valid." if self._claim.is_open else "This bot already has an owner.")
        exact = "".join(inbound.command.split(maxsplit=1)[1:])
        request = Request(actor, words, exact, inbound.pressed, self._settings, inbound.value, inbound.is_anonymous)
        return await self._unless_refused(inbound, self._act(inbound, name, request))

    async def _if_meant_for_us(self, tx: Tx, inbound: Inbound) -> Inbound | None:
        """Return a message, as a command if it answers a question. None for talk among people: that leaves no trace."""
        if (actor := await access.identify(tx, inbound)) is None:
            return None
        inbound = await questions.as_command(tx, inbound, actor.person_id, bool(self._settings.current.agents))
        is_addressed = inbound.command is not None or inbound.is_to_bot
        return inbound if is_addressed or await agent.listens(tx, self._settings, actor, inbound) else None

    async def _act(self, inbound: Inbound, name: str, request: Request) -> Answer | None:
        action = registry.find(name, request.words)
        if isinstance(action, PreparedAction):
            return await self._write_once(inbound, await action.prepare(self._ledger, request))
        if action.writes:
            return await self._write_once(inbound, lambda tx: action.run(tx, request))
        if not await self._arrive(inbound):
            return None
        try:
            return await self._ledger.read(action.run, request)
        except LedgerError as error:
            return self._refusal(error)

    async def _hear(self, actor: Actor, inbound: Inbound, is_stale: bool) -> Reply | None:
        if not self._settings.current.agents:
            return agent.no_agent_reply(inbound) if not is_stale and await self._arrive(inbound) else None
        if is_stale:
            is_new = inbound.is_to_bot and not await self._ledger.read(was_seen, inbound.place, inbound.id)
            return say("That message is too old, so no agent was given it. Send it again.") if is_new else None
        hearing = self._write_once(inbound, lambda tx: agent.hear(tx, self._settings, actor, inbound))
        return await self._unless_refused(inbound, hearing)

    async def _write_once(self, inbound: Inbound, operation: Callable[[Tx], Awaitable[T]]) -> T | None:
        """Record the arrival together with its effect. None if it has arrived before."""

        async def write(tx: Tx) -> T | None:
            return await operation(tx) if await accept(tx, inbound.place, inbound.id) else None

        return await self._ledger.write_first(write)

    async def _unless_refused(self, inbound: Inbound, acting: Awaitable[T]) -> T | Reply | None:
        """Turn a refusal into a reply. The write was rolled back, so the arrival is recorded separately."""
        try:
            return await acting
        except LedgerError as error:
            refusal = self._refusal(error)
        return refusal if await self._arrive(inbound) else None

    def _refusal(self, error: LedgerError) -> Reply:
        if isinstance(error, Unavailable):
            raise error
        return say(clip(self._ledger.rules().scrub(str(error)), TEXT_WIDTH))

    async def _arrive(self, inbound: Inbound) -> bool:
        """Record the arrival, and say if it is new. A held write lock delays the record, but not the answer."""
        arrival = asyncio.create_task(self._record_arrival(inbound))
        self._arrivals.add(arrival)
        arrival.add_done_callback(self._arrivals.discard)
        await asyncio.wait([arrival], timeout=_ARRIVAL_TIMEOUT_SECONDS)
        return arrival.result() if arrival.done() else True

    async def _record_arrival(self, inbound: Inbound) -> bool:
        try:
            return await self._ledger.write_first(accept, inbound.place, inbound.id)
        except Unavailable as error:
            logger.warning("The last route of %s was not updated. %s", inbound.place, error)
            return True

    def _refuse_stranger(self, inbound: Inbound, *, tried_to_claim: bool) -> Reply | None:
        now, every = self._ledger.clock(), self._ledger.rules().timing.stranger_reply_every
        self._strangers_answered_at = {who: at for who, at in self._strangers_answered_at.items() if now - at < every}
        who = inbound.sender.chat
        if who in self._strangers_answered_at:
            return None
        self._strangers_answered_at[who] = now
        if inbound.is_anonymous:
            return say(_ANONYMOUS)
        if not self._claim.is_open:
            return say(f"You have no access here. To be added, give your id {who} to this bot's operator.")
        opening = "That code is not valid." if tried_to_claim else "This bot has no owner yet."
        return say(f"{opening} Your id is {who}. Send /tasks claim CODE, with the code that taskbell serve printed.")
