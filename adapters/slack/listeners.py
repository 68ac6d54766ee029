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
from adapters.slack.inbound import Reader, pressed_channel
from adapters.slack.render import ACTION_PREFIX, Json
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

    async def _on_message(self, ack: AsyncAck, body: Json) -> None:
        await self._begin(self._answer_message(body), ack)

    async def _begin(self, answering: Coroutine[Any, Any, None], ack: AsyncAck) -> None:
        await asyncio.wait([self._connection.start(answering)], timeout=ACK_SECONDS)
        await ack()

    async def _answer_slash_command(self, body: Json, envelope_id: str) -> None:
        inbound = self._reader.slash_command(body, envelope_id)
        if reply := await self._connection.host.handle(inbound):
            respond = partial(self._web.respond, body["response_url"], None, reply.card, replace=False)
            await self._connection.answer(inbound.place, respond)

    async def _answer_press(self, body: Json, envelope_id: str) -> None:
        inbound = self._reader.press(body, envelope_id)
        reply, thread = await self._connection.host.handle(inbound), inbound.place.thread
        if reply is None:
            return
        if thread and not reply.replaces_pressed:
            # Only this method is documented to put an ephemeral message in a thread, but it needs membership.
            ephemeral = partial(
                self._web.post_ephemeral, pressed_channel(body), thread, inbound.sender.platform_id, reply.card
            )
            if await self._connection.answer_unless_refused(inbound.place, ephemeral):
                return
        respond = partial(self._web.respond, body["response_url"], thread, reply.card, replace=reply.replaces_pressed)
        await self._connection.answer(inbound.place, respond)

    async def _answer_message(self, body: Json) -> None:
        if (inbound := self._reader.message(body)) and (reply := await self._connection.host.handle(inbound)):
            await self._connection.answer(inbound.place, partial(self._web.post, inbound.place, reply.card))
