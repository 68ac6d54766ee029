"""Answers slash commands, presses and autocompletion within Discord's three seconds."""

import asyncio
from typing import Any

import discord
from discord import InteractionResponseType as Response
from discord.http import Route

from adapters.calls import CallGuard, with_retries
from adapters.connection import ACK_SECONDS, Connection
from adapters.contract import Inbound
from adapters.discord import commands, controls, render
from adapters.discord.inbound import read_interaction
from adapters.discord.render import Json
from adapters.layout import shown_card

_EPHEMERAL = 64
_CALLBACK = "/interactions/{interaction_id}/{webhook_token}/callback"
_FOLLOW_UP = "/webhooks/{webhook_id}/{webhook_token}"
_ORIGINAL = _FOLLOW_UP + "/messages/@original"


class Answer:
    """The bot's side of one interaction. Buttons are read from their ids, so they work after a restart."""

    def __init__(
        self, interaction: discord.Interaction, account: str, connection: Connection, guard: CallGuard
    ) -> None:
        self._interaction = interaction
        self._account = account
        self._connection = connection
        self._guard = guard

    async def give(self) -> None:
        data: Json = dict(self._interaction.data or {})
        command = controls.command_of(data) if "custom_id" in data else commands.command_text(data)
        if command is None:
            return  # It is for another program that shares the application.
        if self._interaction.type is discord.InteractionType.autocomplete:
            await self._suggest(data)
        else:
            await self._reply(read_interaction(self._interaction, self._account, command, controls.value_of(data)))

    async def _suggest(self, data: Json) -> None:
        inbound = read_interaction(self._interaction, self._account, commands.text_so_far(data))
        suggesting = self._connection.start(self._connection.host.suggest(inbound), "suggest completions")
        await asyncio.wait([suggesting], timeout=ACK_SECONDS)
        suggestions = suggesting.result() if suggesting.done() else []
        await self._callback(Response.autocomplete_result, {"choices": commands.choices(data, suggestions)})

    async def _reply(self, inbound: Inbound) -> None:
        audience = {} if inbound.place.is_direct else {"flags": _EPHEMERAL}
        handling = self._connection.start(self._connection.host.handle(inbound))
        await asyncio.wait([handling], timeout=ACK_SECONDS)
        has_card = self._interaction.message is not None  # A modal that a slash command opened has none.
        if handling.done() and (reply := handling.result()):
            # A modal can only be the first response, and never to another modal.
            if reply.prompt and inbound.value is None:
                await self._callback(Response.modal, controls.modal(reply.prompt))
            elif has_card and reply.replaces_pressed:
                await self._callback(Response.message_update, render.message(shown_card(reply)))
            else:
                await self._callback(Response.channel_message, render.message(shown_card(reply)) | audience)
        elif has_card:
            await self._callback(Response.deferred_message_update)
            if (reply := await handling) and reply.replaces_pressed:
                await self._call("PATCH", _ORIGINAL, json=render.message(shown_card(reply)))
            elif reply:
                await self._call("POST", _FOLLOW_UP, json=render.message(shown_card(reply)) | audience)
        else:
            # Discord shows an error for a command with no response, so one is sent even when there is no answer.
            await self._callback(Response.deferred_channel_message, audience)
            if reply := await handling:
                await self._call("PATCH", _ORIGINAL, json=render.message(shown_card(reply)))
            else:
                await self._call("DELETE", _ORIGINAL)

    async def _callback(self, kind: Response, data: Json | None = None) -> None:
        await self._call("POST", _CALLBACK, json={"type": kind.value} | ({"data": data} if data else {}))

    async def _call(self, method: str, path: str, **body: Any) -> None:
        interaction = self._interaction
        ids = {"interaction_id": interaction.id, "webhook_id": interaction.application_id}
        route = Route(method, path, metadata=None, webhook_token=interaction.token, **ids)

        async def attempt() -> None:
            async with self._guard.posting():
                await interaction.client.http.request(route, **body)

        await with_retries(attempt)
