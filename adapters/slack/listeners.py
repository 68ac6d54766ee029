"""The Bolt app: it hands commands, presses and messages to the host, and shows the answers."""

import asyncio
import logging
import re
from collections.abc import Coroutine
from functools import partial
from typing import Any

from slack_bolt.async_app import AsyncAck, AsyncApp, AsyncBoltContext, AsyncBoltRequest
from slack_bolt.authorization import AuthorizeResult

from adapters.connection import ACK_SECONDS, Connection
from adapters.contract import Inbound, Prompt, SendError
from adapters.layout import shown_card
from adapters.slack.inbound import Origin, Reader, pressed_channel
from adapters.slack.render import ACTION_PREFIX, PROMPT_ID, Json
from adapters.slack.web import Web


async def _already_authorized() -> AuthorizeResult:
    """Skip Bolt's check of the token, which would delay the first command. It was checked at sign-in."""
    return AuthorizeResult(enterprise_id=None, team_id=None)


class Listeners:
    def __init__(self, connection: Connection, web: Web, reader: Reader) -> None:
        self._connection = connection
        self._web = web
        self._reader = reader
        self._app = AsyncApp(
            name="taskbell",
            logger=logging.getLogger("slack_bolt"),  # Else Bolt's loggers copy the root's level, and ignore this one's.
            authorize=_already_authorized,
            process_before_response=True,  # Else Bolt acknowledges an event first, and a crash loses it.
            ignoring_self_events_enabled=False,  # The reader ignores every bot.
            request_verification_enabled=False,  # Signatures are for HTTP; the socket is already ours.
        )
        self._app.command(reader.command)(self._on_slash_command)
        self._app.action(re.compile(f"^{ACTION_PREFIX}"))(self._on_press)
        self._app.view(PROMPT_ID)(self._on_filled_modal)
        self._app.event("app_mention")(self._on_message)
        self._app.event("message")(self._on_message)

    async def dispatch(self, envelope: Json) -> None:
        """Return when it is time to acknowledge: once the envelope is handled, or Slack's deadline is near."""
        context = {"envelope_id": envelope["envelope_id"]}
        await self._app.async_dispatch(AsyncBoltRequest(mode="socket_mode", body=envelope["payload"], context=context))

    async def _on_slash_command(self, ack: AsyncAck, body: Json, context: AsyncBoltContext) -> None:
        await self._begin(self._answer_slash_command(body, context["envelope_id"]), ack)

    async def _on_press(self, ack: AsyncAck, body: Json, context: AsyncBoltContext) -> None:
        await self._begin(self._answer_press(body, context["envelope_id"]), ack)

    async def _on_filled_modal(self, ack: AsyncAck, body: Json) -> None:
        await self._begin(self._answer(*self._reader.filled_modal(body), trigger=None), ack)

    async def _on_message(self, ack: AsyncAck, body: Json) -> None:
        await self._begin(self._answer_message(body), ack)

    async def _begin(self, answering: Coroutine[Any, Any, None], ack: AsyncAck) -> None:
        await asyncio.wait([self._connection.start(answering)], timeout=ACK_SECONDS)
        await ack()

    async def _answer_slash_command(self, body: Json, envelope_id: str) -> None:
        inbound = self._reader.slash_command(body, envelope_id)
        origin = Origin(body["channel_id"], None, body["response_url"], has_card=False)
        await self._answer(inbound, origin, body.get("trigger_id"))

    async def _answer_press(self, body: Json, envelope_id: str) -> None:
        inbound = self._reader.press(body, envelope_id)
        origin = Origin(pressed_channel(body), inbound.place.thread, body["response_url"], has_card=True)
        await self._answer(inbound, origin, body.get("trigger_id"))

    async def _answer(self, inbound: Inbound, origin: Origin, trigger: str | None) -> None:
        reply = await self._connection.host.handle(inbound)
        if reply is None or (reply.prompt and trigger and await self._open(reply.prompt, origin, trigger)):
            return
        card, replaces = shown_card(reply), reply.replaces_pressed and origin.has_card
        ways = [
            partial(self._web.respond, origin.response_url, origin.thread, card, replace=replaces),
            partial(self._web.post_ephemeral, origin.channel, origin.thread, inbound.sender.platform_id, card),
        ]
        # A response URL needs no membership, but can expire while a modal is open, and is not documented for threads.
        first, second = reversed(ways) if origin.thread and not replaces else ways
        if not await self._connection.answer_unless_refused(inbound.place, first):
            await self._connection.answer(inbound.place, second)

    async def _open(self, prompt: Prompt, origin: Origin, trigger: str) -> bool:
        """Open a modal. Slack refuses when the trigger is over three seconds old."""
        try:
            await self._web.open_modal(trigger, prompt, origin.packed_with(prompt.command))
        except SendError:
            return False
        return True

    async def _answer_message(self, body: Json) -> None:
        inbound = self._reader.message(body)
        reply = await self._connection.host.handle(inbound) if inbound else None
        if inbound and reply and (inbound.place.is_direct or not reply.is_ack):
            await self._connection.answer(inbound.place, partial(self._web.post, inbound.place, shown_card(reply)))
