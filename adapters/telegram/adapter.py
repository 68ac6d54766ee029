"""One Telegram bot account."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from telegram import (
    Bot,
    CallbackQuery,
    ForceReply,
    InlineKeyboardMarkup,
    InputFile,
    LinkPreviewOptions,
    Message,
    Update,
)
from telegram.constants import ParseMode
from telegram.error import BadRequest

from adapters.calls import PREPARE_SECONDS, UPLOAD_SECONDS, CallGuard, TokenRefused, failed_check_result
from adapters.connection import Connection
from adapters.contract import Card, CheckResult, Failure, Host, Inbound, PlatformLimits, Rate, Reply, SendError, Upload
from adapters.layout import shown_card
from adapters.pictures import picture_in
from adapters.readback import cannot_read_back
from adapters.telegram import prompts, render
from adapters.telegram.errors import classify
from adapters.telegram.inbound import MENU, prompt_answered_by, read_message, read_move, read_press
from adapters.telegram.polling import poll
from adapters.telegram.transport import new_request
from ledger.addresses import Address

_Controls = InlineKeyboardMarkup | ForceReply | None

_MAX_PHOTO_BYTES = 10_000_000
_NO_PREVIEW = LinkPreviewOptions(is_disabled=True)
_SECRET_IN_A_GROUP = (
    "Your message holds a secret, and this group can read it. Please delete it: I can only do that as an admin."
)
_PRIVACY_MODE = CheckResult(
    "Privacy mode is on, so an agent hears no @mention in a group, unless the bot is an admin there",
    "Send /setprivacy to @BotFather and choose Disable. Then remove the bot from each group, and add it again.",
    about_agents_in_groups=True,
)


class TelegramAdapter:
    limits = PlatformLimits(
        per_chat=(Rate(1, 1),), per_shared_chat=(Rate(20, 60),), per_account=(Rate(30, 1),), upload_bytes=50_000_000
    )

    def __init__(self, account: str, *, token: str, api_url: str = "https://api.telegram.org") -> None:
        self._account = account
        self._token = token.strip()
        self._api_url = api_url.rstrip("/")
        self._guard = CallGuard(classify, self._token)
        self._running_bot: Bot | None = None

    async def run(self, host: Host) -> None:
        connection = Connection(f"telegram.{self._account}", host, self._guard)
        await connection.serve(self._receive(connection))

    async def send(self, address: Address, card: Card, key: str) -> str:
        return await self._post(address, render.card_html(card), render.keyboard(card), silently=False)

    async def edit(self, address: Address, message_id: str, card: Card) -> None:
        async with self._guard.posting():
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
        def file() -> InputFile:
            return InputFile(upload.rewound(), upload.name, read_file_handle=False)

        details: dict[str, Any] = {
            "caption": render.caption_html(upload.caption) or None,
            "parse_mode": ParseMode.HTML,
            "message_thread_id": _topic(address),
            "read_timeout": UPLOAD_SECONDS,
            "write_timeout": UPLOAD_SECONDS,
        }
        async with self._guard.posting(UPLOAD_SECONDS):
            picture = await picture_in(upload)
            if picture and (picture.format == "gif" or upload.size <= _MAX_PHOTO_BYTES):
                send = self._bot.send_animation if picture.format == "gif" else self._bot.send_photo
                with suppress(BadRequest):  # It is too large, too narrow or damaged, and nothing was posted.
                    return str((await send(int(address.to), file(), **details)).message_id)
            return str((await self._bot.send_document(int(address.to), file(), **details)).message_id)

    async def find(self, address: Address, key: str, since: int) -> str | None:
        raise cannot_read_back("Telegram shows a bot no history")

    async def check(self) -> Sequence[CheckResult]:
        try:
            async with self._signed_in() as bot, self._guard.not_posting():
                webhook = await bot.get_webhook_info()
        except SendError as error:
            return [failed_check_result("bot token", error)]
        check_results = [CheckResult(f"Signed in as @{bot.username}")]
        if webhook.url:
            fix = "Stop the program that sets it, or give Taskbell a bot of its own. `taskbell serve` removes it."
            check_results.append(CheckResult("A webhook is set, and takes the bot's commands", fix))
        if not bot.bot.can_read_all_group_messages:
            check_results.append(_PRIVACY_MODE)
        return check_results

    @property
    def _bot(self) -> Bot:
        if self._running_bot is None:
            raise SendError(Failure.TRANSIENT, "not connected to Telegram")
        return self._running_bot

    @asynccontextmanager
    async def _signed_in(self) -> AsyncIterator[Bot]:
        request = new_request()
        try:
            async with self._guard.not_posting():
                bot = Bot(self._token, f"{self._api_url}/bot", request=request, get_updates_request=request)
                await bot.initialize()
            yield bot
        finally:
            await request.shutdown()

    async def _receive(self, connection: Connection) -> None:
        async with self._signed_in() as bot:
            self._running_bot = bot
            try:
                await asyncio.wait([connection.start(self._optionally(bot.delete_webhook), "remove the webhook")])
                connection.start(self._optionally(partial(bot.set_my_commands, MENU)), "set the command menu")
                await poll(bot, connection, self._guard, partial(self._handle, connection))
            finally:
                self._running_bot = None

    async def _optionally(self, call: Callable[[], Awaitable[bool]]) -> None:
        """Make a call that the server may lack. Its 404 looks like a refused token, and must not end the run."""
        try:
            async with CallGuard(classify, self._token).not_posting(PREPARE_SECONDS):
                await call()
        except TokenRefused:
            raise SendError(Failure.PERMANENT, "the server does not offer that") from None

    async def _handle(self, connection: Connection, update: Update) -> None:
        if update.message:
            await self._answer_message(connection, update.message)
        elif update.callback_query:
            await self._answer_press(connection, update.callback_query)

    async def _answer_message(self, connection: Connection, message: Message) -> None:
        if move := read_move(message, self._account):
            await connection.host.chat_moved(*move)
            return
        inbound = read_message(message, self._account, self._bot.username)
        if not (inbound and (reply := await connection.host.handle(inbound))):
            return
        asked = prompt_answered_by(message, self._bot.username) if inbound.value is not None else None
        is_exposed = reply.removes_input and not await self._delete(inbound.place, str(message.message_id))
        await self._show(connection, inbound, reply, asked.card_id if asked else None)
        if is_exposed and not inbound.place.is_direct:
            warning = Card(text=_SECRET_IN_A_GROUP, mentions=(inbound.sender.platform_id,))
            await self._reply(connection, inbound.place, render.card_html(warning), None)
        if asked and reply.replaces_pressed and message.reply_to_message:
            await self._delete(inbound.place, str(message.reply_to_message.message_id))

    async def _answer_press(self, connection: Connection, press: CallbackQuery) -> None:
        inbound = read_press(press, self._account)
        reply = await connection.host.handle(inbound) if inbound else None
        may_flash = reply and not reply.prompt and (reply.is_ack or not reply.replaces_pressed)
        toast = render.toast(reply.card) if reply and may_flash else None
        has_flashed = await self._acknowledge(press, toast) and toast
        if inbound and reply and press.message and (reply.replaces_pressed or not has_flashed):
            await self._show(connection, inbound, reply, str(press.message.message_id))

    async def _show(self, connection: Connection, inbound: Inbound, reply: Reply, pressed_id: str | None) -> None:
        place, card, replaced = inbound.place, shown_card(reply), pressed_id if reply.replaces_pressed else None
        is_unseen = reply.is_ack and not place.is_direct
        if reply.prompt and inbound.value is None:  # After a value, the card may say what was wrong with it.
            text = prompts.prompt_html(reply.prompt, inbound, pressed_id, self._bot.username)
            await self._reply(connection, place, text, prompts.forced_reply(reply.prompt, inbound))
        elif is_unseen and (replaced is None or await self._delete(place, replaced)):
            return
        elif not (
            replaced and await connection.answer_unless_refused(place, partial(self.edit, place, replaced, card))
        ):
            await self._reply(connection, place, render.card_html(card), render.keyboard(card))

    async def _delete(self, place: Address, message_id: str) -> bool:
        """Delete a message. Telegram refuses after 48 hours, and a member's in a group unless we are an admin."""
        try:
            async with self._guard.not_posting(PREPARE_SECONDS):
                return await self._bot.delete_message(int(place.to), int(message_id))
        except SendError:
            return False

    async def _acknowledge(self, press: CallbackQuery, toast: str | None) -> bool:
        """Stop the button's spinner. Telegram refuses when the answer comes late."""
        try:
            async with self._guard.not_posting():
                await press.answer(toast)
        except SendError:
            return False
        return True

    async def _reply(self, connection: Connection, place: Address, text: str, controls: _Controls) -> None:
        # Whoever asked is looking at the chat, so only results ring.
        await connection.answer(place, partial(self._post, place, text, controls, silently=True))

    async def _post(self, address: Address, text: str, controls: _Controls, *, silently: bool) -> str:
        async with self._guard.posting():
            message = await self._bot.send_message(
                int(address.to),
                text,
                parse_mode=ParseMode.HTML,
                reply_markup=controls,
                link_preview_options=_NO_PREVIEW,
                message_thread_id=_topic(address),
                disable_notification=silently or None,
            )
            return str(message.message_id)


def _topic(address: Address) -> int | None:
    return int(address.thread) if address.thread else None
