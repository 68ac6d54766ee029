"""Slack's Web API: everything that the bot posts or reads."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import aiohttp
from slack_sdk.web.async_client import AsyncWebClient

from adapters.calls import PREPARE_SECONDS, UPLOAD_SECONDS, CallGuard
from adapters.contract import Card, Prompt, Upload
from adapters.network import FreshConnector, UploadBody, proxy_for
from adapters.pictures import picture_in
from adapters.readback import MAX_PAGES, cannot_read_back, long_before
from adapters.slack import render
from adapters.slack.errors import classify
from adapters.slack.render import Json
from ledger.addresses import Address

_EVENT_TYPE = "taskbell_message"  # With a dot in it, Slack would drop the metadata and only warn.
_AS_WRITTEN: Json = {"parse": "none", "link_names": False}
_AS_PLAIN_TEXT: Json = _AS_WRITTEN | {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


@dataclass(frozen=True)
class Identity:
    user_id: str
    name: str
    scopes: set[str] | None  # None when the server does not list them.


@asynccontextmanager
async def web_client(token: str, api_url: str) -> AsyncIterator[AsyncWebClient]:
    async with aiohttp.ClientSession(connector=FreshConnector()) as session:
        # By default the SDK posts again after a dropped connection, which can duplicate.
        client = AsyncWebClient(token, base_url=api_url, session=session, retry_handlers=[])
        client.proxy = proxy_for(api_url)
        yield client


class Web:
    def __init__(self, token: str, api_url: str, command: str) -> None:
        self._command = command
        self._token = token
        self._api_url = api_url
        self._dm_channels: dict[str, str] = {}
        self.guard = CallGuard(classify, token)

    async def identify(self) -> Identity:
        async with self.guard.not_posting(), web_client(self._token, self._api_url) as client:
            answer = await client.auth_test()
        listed = answer.headers.get("x-oauth-scopes")
        scopes = None if listed is None else {scope.strip() for scope in listed.split(",")}
        return Identity(answer["user_id"], answer.get("user") or answer["user_id"], scopes)

    async def post(self, address: Address, card: Card, key: str | None = None) -> str:
        async with self.guard.posting(), web_client(self._token, self._api_url) as client:
            answer = await client.chat_postMessage(
                channel=self._dm_channels.get(address.to, address.platform_id),
                thread_ts=address.thread,
                metadata={"event_type": _EVENT_TYPE, "event_payload": {"key": key}} if key else None,
                **render.message(card, address.thread, self._command),
                **_AS_PLAIN_TEXT,
            )
            channel = answer.get("channel") or address.platform_id
            if address.is_direct and channel.startswith("D"):
                self._dm_channels[address.to] = channel
            return f"{channel}:{answer['ts']}"

    async def update(self, address: Address, message_id: str, card: Card) -> None:
        channel, _, ts = message_id.partition(":")
        async with self.guard.posting(), web_client(self._token, self._api_url) as client:
            await client.chat_update(
                channel=channel, ts=ts, **render.message(card, address.thread, self._command), **_AS_WRITTEN
            )

    async def post_ephemeral(self, channel: str, thread: str | None, user: str, card: Card) -> None:
        async with self.guard.posting(), web_client(self._token, self._api_url) as client:
            await client.chat_postEphemeral(
                channel=channel,
                thread_ts=thread,
                user=user,
                **render.message(card, thread, self._command),
                **_AS_WRITTEN,
            )

    async def open_modal(self, trigger: str, prompt: Prompt, metadata: str) -> None:
        async with self.guard.not_posting(PREPARE_SECONDS), web_client(self._token, self._api_url) as client:
            await client.views_open(trigger_id=trigger, view=render.modal(prompt, metadata))

    async def respond(self, response_url: str, thread: str | None, card: Card, *, replace: bool) -> None:
        """Answer through a response URL, which works even where the bot is not a member."""
        body = render.message(card, thread, self._command) | _AS_PLAIN_TEXT | {"replace_original": replace}
        if not replace:
            body |= {"response_type": "ephemeral"} | ({"thread_ts": thread} if thread else {})
        async with self.guard.posting():
            await _post_to(response_url, json=body)

    async def upload(self, address: Address, upload: Upload) -> str:
        channel, picture = await self._channel(address), await picture_in(upload)
        async with web_client(self._token, self._api_url) as client:
            # Only the last of the three calls shows the file.
            async with self.guard.not_posting(UPLOAD_SECONDS):
                slot = await client.files_getUploadURLExternal(
                    filename=picture.name if picture else upload.name,
                    length=upload.size,
                    alt_txt=upload.name if picture else None,
                )
                await _post_to(slot["upload_url"], data=UploadBody(upload))
            async with self.guard.posting():
                await client.files_completeUploadExternal(
                    files=[{"id": slot["file_id"], "title": upload.name}],
                    channel_id=channel,
                    thread_ts=address.thread,
                    initial_comment=render.caption(upload.caption) or None,
                )
        return str(slot["file_id"])

    async def find(self, address: Address, key: str, since: int) -> str | None:
        channel, cursor = await self._channel(address), None
        for _ in range(MAX_PAGES):
            async with self.guard.not_posting(), web_client(self._token, self._api_url) as client:
                # No `oldest`: by a clock that is far ahead, it would hide the very message.
                query: Json = {"channel": channel, "cursor": cursor, "limit": 200, "include_all_metadata": True}
                if address.thread:
                    page = await client.conversations_replies(ts=address.thread, **query)
                else:
                    page = await client.conversations_history(**query)
                times = [float(message["ts"]) for message in page["messages"]]
                for message in page["messages"]:
                    if ((message.get("metadata") or {}).get("event_payload") or {}).get("key") == key:
                        return f"{channel}:{message['ts']}"
            cursor = (page.get("response_metadata") or {}).get("next_cursor")
            # A channel's pages run back in time, and a thread's run forward.
            went_far_enough = not address.thread and times and long_before(min(times), since)
            if went_far_enough or not (cursor or page.get("has_more")):
                return None
            if not cursor:
                break
        raise cannot_read_back("too much was posted since")

    async def _channel(self, address: Address) -> str:
        """Find the channel's id. A user's id is enough to post, but files and history need the DM's own."""
        if not address.is_direct:
            return address.platform_id
        if address.to not in self._dm_channels:
            async with self.guard.not_posting(PREPARE_SECONDS), web_client(self._token, self._api_url) as client:
                answer = await client.conversations_open(users=address.platform_id)
                self._dm_channels[address.to] = answer["channel"]["id"]
        return self._dm_channels[address.to]


async def _post_to(url: str, **body: Any) -> None:
    async with aiohttp.ClientSession(connector=FreshConnector(), raise_for_status=True) as session:
        (await session.post(url, proxy=proxy_for(url), **body)).release()
