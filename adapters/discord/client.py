"""The discord.py clients: one that only signs in, and one that also hands what it hears to the host."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

import discord

from adapters.calls import PREPARE_SECONDS, CallGuard
from adapters.connection import Connection
from adapters.contract import SendError
from adapters.discord import commands
from adapters.discord.errors import single_attempts
from adapters.discord.inbound import read_message
from adapters.discord.interactions import Answer
from adapters.discord.rest import Rest
from adapters.layout import shown_card
from adapters.network import FreshConnector, proxy_for

log = logging.getLogger(__name__)

ENDPOINT_FINDING = "An Interactions Endpoint URL is set, and takes the bot's commands"
ENDPOINT_FIX = "Clear it under General Information at https://discord.com/developers/applications."


class QuietClient(discord.Client):
    def __init__(self, api_url: str, message_content: bool = False) -> None:
        discord.http.Route.BASE = api_url  # The SDK has only this process-wide setting.
        super().__init__(
            intents=discord.Intents(
                guilds=True, guild_messages=True, dm_messages=True, message_content=message_content
            ),
            allowed_mentions=discord.AllowedMentions.none(),
            connector=FreshConnector(),
            proxy=proxy_for(api_url),
            http_trace=single_attempts(),
            max_ratelimit_timeout=30,
            max_messages=None,
            guild_ready_timeout=0,
        )

    @property
    def has_endpoint(self) -> bool:
        return bool(self.application and self.application.interactions_endpoint_url)


class ListeningClient(QuietClient):
    def __init__(
        self, api_url: str, account: str, connection: Connection, guard: CallGuard, message_content: bool
    ) -> None:
        super().__init__(api_url, message_content)
        self._account = account
        self._account_connection = connection
        self._guard = guard
        self._fetched_channels: dict[int, object] = {}
        self._registering: asyncio.Task[None] | None = None
        self.rest = Rest(self, guard)

    async def setup_hook(self) -> None:
        if self.has_endpoint:
            log.warning("%s: %s. %s", self._account_connection.name, ENDPOINT_FINDING, ENDPOINT_FIX)
        self._registering = self._account_connection.start(
            commands.register(self, self._guard), "register the slash commands"
        )
        await asyncio.wait([self._registering], timeout=PREPARE_SECONDS)

    async def close(self) -> None:
        # Otherwise it would use a closed session, and log that as an error from Discord.
        if self._registering:
            self._registering.cancel()
        await super().close()

    async def on_connect(self) -> None:
        self._account_connection.receiving(f"@{self.user.name}" if self.user else self._account_connection.name)

    on_resumed = on_connect

    async def on_interaction(self, interaction: discord.Interaction) -> None:
        if not interaction.user.bot:
            self._account_connection.start(
                Answer(interaction, self._account, self._account_connection, self._guard).give()
            )

    async def on_message(self, message: discord.Message) -> None:
        if not (message.author.bot or message.webhook_id or message.is_system()):
            self._account_connection.start(self._answer_message(message))

    async def _answer_message(self, message: discord.Message) -> None:
        inbound = read_message(
            message, self._account, await self._whole_channel(message), self.user.id if self.user else 0
        )
        reply = await self._account_connection.host.handle(inbound)
        if reply and (inbound.place.is_direct or not reply.is_ack):
            await self._account_connection.answer(
                inbound.place, partial(self.rest.post, inbound.place, shown_card(reply))
            )

    async def _whole_channel(self, message: discord.Message) -> object:
        """Look up a thread's channel. An archived thread is not in the cache, so Discord is asked."""
        channel = message.channel
        if isinstance(channel, discord.PartialMessageable) and channel.id not in self._fetched_channels:
            with suppress(SendError):
                async with self._guard.not_posting(PREPARE_SECONDS):
                    self._fetched_channels[channel.id] = await self.fetch_channel(channel.id)
        return self._fetched_channels.get(channel.id, channel)
