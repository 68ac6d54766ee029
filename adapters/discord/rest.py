"""Discord's REST API: everything that the bot posts or reads. It needs neither the gateway nor its cache."""

import io
import json
import re
from contextlib import closing
from typing import Any, cast

import discord
from discord.http import Route

from adapters.calls import CALL_SECONDS, PREPARE_SECONDS, UPLOAD_SECONDS, CallGuard
from adapters.contract import Card, Upload
from adapters.discord import render
from adapters.discord.errors import UNKNOWN_MESSAGE
from adapters.discord.render import Json
from adapters.network import UploadBody
from adapters.pictures import picture_in
from adapters.readback import MAX_PAGES, cannot_read_back, long_before
from ledger.addresses import Address

_MESSAGES = "/channels/{channel_id}/messages"
_EMBEDDABLE_NAME = re.compile(r"[A-Za-z0-9_.-]+")
_PAGE = 100
_DELETED = "0"


class Rest:
    def __init__(self, client: discord.Client, guard: CallGuard) -> None:
        self._client = client
        self._guard = guard
        self._dm_channels: dict[str, str] = {}

    async def post(self, address: Address, card: Card, key: str | None = None) -> str:
        return await self._create(address, CALL_SECONDS, json=_keyed(card, key))

    async def upload(self, address: Address, upload: Upload, key: str) -> str:
        payload = _keyed(Card(text=upload.caption or upload.name), key)
        picture = await picture_in(upload)
        name = picture.name if picture else upload.name
        payload["attachments"] = [{"id": 0, "filename": name}]
        if picture and _EMBEDDABLE_NAME.fullmatch(name):  # Under any other name, it shows above the embed.
            payload["embeds"][0]["image"] = {"url": f"attachment://{name}"}
        form = [
            {"name": "payload_json", "value": json.dumps(payload)},
            {"name": "files[0]", "value": UploadBody(upload), "filename": name},
        ]
        with closing(discord.File(cast(io.BufferedIOBase, upload.rewound()), name)) as file:
            # Until it knows a route's limit, the SDK makes one request at a time, and text must not wait for a file.
            return await self._create(address, UPLOAD_SECONDS, queue="files", files=[file], form=form)

    async def edit(self, address: Address, message_id: str, card: Card) -> None:
        channel = await self._channel(address)
        async with self._guard.posting():
            route = Route("PATCH", _MESSAGES + "/{message_id}", channel_id=channel, message_id=message_id)
            await self._client.http.request(route, json=render.message(card))

    async def find(self, address: Address, key: str, since: int) -> str | None:
        channel, before = await self._channel(address), None
        for _ in range(MAX_PAGES):
            async with self._guard.not_posting():
                page = await self._client.http.logs_from(channel, _PAGE, before=before)
            if not page and before is None:
                raise cannot_read_back("the history is empty, as it is without the permission Read Message History")
            for message in page:
                if self._is_marked(dict(message), key):
                    return str(message["id"])
            if len(page) < _PAGE:
                return None
            before = min(int(message["id"]) for message in page)
            if long_before(discord.utils.snowflake_time(before).timestamp(), since):
                return None
        raise cannot_read_back("too much was posted since")

    def _is_marked(self, message: Json, key: str) -> bool:
        footers = ((embed.get("footer") or {}).get("text", "") for embed in message.get("embeds") or [])
        is_own = self._client.user is not None and int(message["author"]["id"]) == self._client.user.id
        return is_own and any(footer.endswith(render.marker(key)) for footer in footers)

    async def _create(self, address: Address, seconds: float, queue: str | None = None, **body: Any) -> str:
        route = Route("POST", _MESSAGES, channel_id=await self._channel(address), metadata=queue)
        async with self._guard.posting(seconds):
            try:
                message = await self._client.http.request(route, **body)
            except discord.HTTPException as error:
                if error.code == UNKNOWN_MESSAGE:
                    return _DELETED  # The nonce matched a first copy that someone has since deleted.
                raise
            return str(message["id"])

    async def _channel(self, address: Address) -> str:
        if not address.is_direct:
            return address.platform_id
        if address.to not in self._dm_channels:
            async with self._guard.not_posting(PREPARE_SECONDS):
                opened = await self._client.http.start_private_message(address.platform_id)
                self._dm_channels[address.to] = str(opened["id"])
        return self._dm_channels[address.to]


def _keyed(card: Card, key: str | None) -> Json:
    return render.message(card, key) | ({"nonce": key, "enforce_nonce": True} if key else {})
