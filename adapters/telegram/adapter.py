"""One Telegram bot account."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial

import httpx
from telegram import Bot, CallbackQuery, LinkPreviewOptions, Message, Update
from telegram.constants import ParseMode
from telegram.error import BadRequest
from telegram.request import HTTPXRequest

from adapters.attempts import (
    CALL_SECONDS,
    CONNECT_SECONDS,
    PREPARE_SECONDS,
    UPLOAD_SECONDS,
    Attempts,
    TokenRefused,
    failed_checkup,
    patiently,
    unless_refused,
)
from adapters.contract import Card, Checkup, Failure, Host, Limits, Rate, SendError, Upload
from adapters.link import Link
from adapters.readback import will_not_tell
from adapters.telegram import render
from adapters.telegram.errors import classify
from adapters.telegram.inbound import MENU, read_message, read_move, read_press
from adapters.telegram.polling import poll
from ledger.addresses import Address

_NO_PREVIEW = LinkPreviewOptions(is_disabled=True)


class TelegramAdapter:
    limits = Limits(
        per_chat=(Rate(1, 1),), per_shared_chat=(Rate(20, 60),), per_account=(Rate(30, 1),), upload_bytes=50_000_000
    )

    def __init__(self, account: str, *, token: str, api_url: str = "https://api.telegram.org") -> None:
        self._account = account
        self._token = token.strip()
        self._api_url = api_url.rstrip("/")
        self._attempts = Attempts(classify, self._token)
        self._running_bot: Bot | None = None

    async def run(self, host: Host) -> None:
        link = Link(f"telegram.{self._account}", host, self._attempts)
        await link.serve(self._receive(link))

    async def send(self, address: Address, card: Card, key: str) -> str:
        return await self._post(address, card, silently=False)

    async def edit(self, address: Address, message_id: str, card: Card) -> None:
        async with self._attempts.posting():
            try:
                await self._bot.edit_message_text(
                    render.card_html(card),
                    int(address.to),
                    int(message_id),
                    parse_mode=ParseMode.HTML,
                    reply_markup=render.keyboard(card),
                    link_preview_options=_NO_PREVIEW,
                )
            except BadRequest as error:
                if "not modified" not in error.message.lower():
                    raise

    async def upload(self, address: Address, upload: Upload, key: str) -> str:
        async with self._attempts.posting(UPLOAD_SECONDS):
            message = await self._bot.send_document(
                int(address.to),
                upload.rewound().read(),
                filename=upload.name,
                caption=render.caption_html(upload.caption) or None,
                parse_mode=ParseMode.HTML,
                message_thread_id=_topic(address),
                read_timeout=UPLOAD_SECONDS,
                write_timeout=UPLOAD_SECONDS,
            )
            return str(message.message_id)

    async def find(self, address: Address, key: str, since: int) -> str | None:
        raise will_not_tell("Telegram shows a bot no history")

    async def check(self) -> Sequence[Checkup]:
        try:
            async with self._signed_in() as bot, self._attempts.asking():
                webhook = await bot.get_webhook_info()
        except SendError as error:
            return [failed_checkup("bot token", error)]
        checkups = [Checkup(f"Signed in as @{bot.username}")]
        if webhook.url:
            fix = "Stop the program that sets it, or give Taskbell a bot of its own. `taskbell serve` removes it."
            checkups.append(Checkup("A webhook is set, and takes the bot's commands", fix))
        return checkups

    @property
    def _bot(self) -> Bot:
        if self._running_bot is None:
            raise SendError(Failure.TRANSIENT, "not connected to Telegram")
        return self._running_bot

    @asynccontextmanager
    async def _signed_in(self) -> AsyncIterator[Bot]:
        request = HTTPXRequest(
            connect_timeout=CONNECT_SECONDS,
            read_timeout=CALL_SECONDS,
            write_timeout=CALL_SECONDS,
            # A kept connection that died unnoticed would look like a lost answer, which Telegram cannot settle.
            httpx_kwargs={"limits": httpx.Limits(max_connections=None, max_keepalive_connections=0)},
        )
        try:
            async with self._attempts.asking():
                bot = Bot(self._token, f"{self._api_url}/bot", request=request, get_updates_request=request)
                await bot.initialize()
            yield bot
        finally:
            await request.shutdown()

    async def _receive(self, link: Link) -> None:
        async with self._signed_in() as bot:
            self._running_bot = bot
            try:
                await asyncio.wait([link.start(self._optionally(bot.delete_webhook), "remove the webhook")])
                link.start(self._optionally(partial(bot.set_my_commands, MENU)), "set the command menu")
                await poll(bot, link, self._attempts, partial(self._handle, link.host))
            finally:
                self._running_bot = None

    async def _optionally(self, call: Callable[[], Awaitable[bool]]) -> None:
        """A missing method and a malformed token are both a 404, so here that must not end the run."""
        try:
            async with Attempts(classify, self._token).asking(PREPARE_SECONDS):
                await call()
        except TokenRefused:
            raise SendError(Failure.PERMANENT, "the server does not offer that") from None

    async def _handle(self, host: Host, update: Update) -> None:
        if update.message:
            await self._answer_message(host, update.message)
        elif update.callback_query:
            await self._answer_press(host, update.callback_query)

    async def _answer_message(self, host: Host, message: Message) -> None:
        if move := read_move(message, self._account):
            await host.chat_moved(*move)
        elif (inbound := read_message(message, self._account, self._bot.username)) and (
            reply := await host.handle(inbound)
        ):
            await self._reply(inbound.place, reply.card)

    async def _answer_press(self, host: Host, press: CallbackQuery) -> None:
        inbound = read_press(press, self._account)
        reply = await host.handle(inbound) if inbound else None
        toast = render.toast(reply.card) if reply and not reply.replaces_pressed else None
        acknowledged = await self._acknowledge(press, toast)
        if not (inbound and reply and press.message) or (toast and acknowledged):
            return
        replace = partial(self.edit, inbound.place, str(press.message.message_id), reply.card)
        if not (reply.replaces_pressed and await unless_refused(replace)):
            await self._reply(inbound.place, reply.card)

    async def _acknowledge(self, press: CallbackQuery, toast: str | None) -> bool:
        """Stop the button's spinner. Telegram refuses when the answer comes late."""
        try:
            async with self._attempts.asking():
                await press.answer(toast)
        except SendError:
            return False
        return True

    async def _reply(self, place: Address, card: Card) -> None:
        # Whoever asked is looking at the chat, so only results ring.
        await patiently(partial(self._post, place, card, silently=True))

    async def _post(self, address: Address, card: Card, *, silently: bool) -> str:
        async with self._attempts.posting():
            message = await self._bot.send_message(
                int(address.to),
                render.card_html(card),
                parse_mode=ParseMode.HTML,
                reply_markup=render.keyboard(card),
                link_preview_options=_NO_PREVIEW,
                message_thread_id=_topic(address),
                disable_notification=silently or None,
            )
            return str(message.message_id)


def _topic(address: Address) -> int | None:
    return int(address.thread) if address.thread else None
