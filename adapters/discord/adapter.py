"""One Discord bot account."""

from collections.abc import Sequence

import discord

from adapters.calls import CallGuard, failed_check_result
from adapters.connection import Connection
from adapters.contract import Card, CheckResult, Failure, Host, PlatformLimits, Rate, SendError, Upload
from adapters.discord.client import ENDPOINT_FINDING, ENDPOINT_FIX, ListeningClient, QuietClient
from adapters.discord.errors import classify
from adapters.discord.gateway import Gateway
from adapters.discord.rest import Rest
from ledger.addresses import Address

_PERMISSIONS = discord.Permissions(
    view_channel=True,
    send_messages=True,
    send_messages_in_threads=True,
    embed_links=True,
    attach_files=True,
    read_message_history=True,
)


class DiscordAdapter:
    limits = PlatformLimits(
        per_chat=(Rate(5, 5),),
        per_account=(Rate(50, 1),),
        upload_bytes=10 * 1024 * 1024,
        repeat_safe_seconds=120,  # Discord remembers a nonce for "a few minutes".
        finds_messages=True,
        finds_uploads=True,
    )

    def __init__(
        self,
        account: str,
        *,
        token: str,
        api_url: str = "https://discord.com/api/v10",
        gateway_url: str | None = None,
        message_content: bool = False,
    ) -> None:
        self._account = account
        self._message_content = message_content
        self._token = token.strip()
        self._api_url = api_url.rstrip("/")
        self._guard = CallGuard(classify, self._token)
        self._gateway = Gateway(gateway_url, self._guard)
        self._signed_in_rest: Rest | None = None

    async def run(self, host: Host) -> None:
        connection = Connection(f"discord.{self._account}", host, self._guard)
        await connection.serve(self._receive(connection))

    async def send(self, address: Address, card: Card, key: str) -> str:
        return await self._rest.post(address, card, key)

    async def edit(self, address: Address, message_id: str, card: Card) -> None:
        await self._rest.edit(address, message_id, card)

    async def upload(self, address: Address, upload: Upload, key: str) -> str:
        return await self._rest.upload(address, upload, key)

    async def find(self, address: Address, key: str, since: int) -> str | None:
        return await self._rest.find(address, key, since)

    async def check(self) -> Sequence[CheckResult]:
        try:
            async with QuietClient(self._api_url) as client, self._guard.not_posting():
                await client.login(self._token)
        except SendError as error:
            return [failed_check_result("bot token", error)]
        endpoint = [CheckResult(ENDPOINT_FINDING, ENDPOINT_FIX)] if client.has_endpoint else []
        return [CheckResult(f"Signed in as @{client.user and client.user.name}"), *endpoint]

    async def invite_link(self) -> str:
        """The link that adds the bot to a server, with the least permissions that work."""
        async with QuietClient(self._api_url) as client, self._guard.not_posting():
            await client.login(self._token)
        return discord.utils.oauth_url(client.application_id or 0, permissions=_PERMISSIONS)

    @property
    def _rest(self) -> Rest:
        if self._signed_in_rest is None:
            raise SendError(Failure.TRANSIENT, "not connected to Discord")
        return self._signed_in_rest

    async def _receive(self, connection: Connection) -> None:
        async with ListeningClient(
            self._api_url, self._account, connection, self._guard, self._message_content
        ) as client:
            async with self._guard.not_posting():
                await client.login(self._token)
            self._signed_in_rest = client.rest
            try:
                await self._gateway.stay_connected(client, connection)
            finally:
                self._signed_in_rest = None
