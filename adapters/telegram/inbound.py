"""Telegram updates as neutral events."""

import re

from telegram import CallbackQuery, MaybeInaccessibleMessage, Message

from adapters.contract import Inbound
from adapters.telegram.prompts import Asked, asked_in
from adapters.telegram.render import PRESS_PREFIX
from ledger.addresses import Address

MENU = (("tasks", "Show and manage background tasks"), ("status", "What is running now"), ("help", "How to use me"))
_COMMAND = re.compile(r"\s*/(?P<name>\w+)(?:@(?P<bot>\w+))?(?:\s+(?P<rest>.*))?", re.DOTALL)
_SHORTCUTS = {"status": "status", "start": "help", "help": "help"}
_GENERAL_TOPIC = 1


def read_message(message: Message, account: str, bot_name: str) -> Inbound | None:
    # With `sender_chat`, an anonymous admin or a channel is speaking, and `from_user` is a placeholder.
    user, is_anonymous = message.from_user, message.sender_chat is not None
    if user is None or (user.is_bot and not is_anonymous) or not (message.text or message.effective_attachment):
        return None
    # In a topic, every message counts as a reply to the one that opened it.
    answered = (
        message.reply_to_message
        if message.reply_to_message and not message.reply_to_message.forum_topic_created
        else None
    )
    # Forwarding someone's command is not giving it.
    typed = None if message.forward_origin else _COMMAND.fullmatch(message.text or "")
    name = typed["name"].lower() if typed else ""
    command = value = None
    if name != "tasks" and (asked := prompt_answered_by(message, bot_name)):  # A value may be a path, such as /help.
        command, value = asked.command, message.text
    elif typed:
        if typed["bot"] and typed["bot"].lower() != bot_name.lower():
            return None
        command = (typed["rest"] or "").strip() if name == "tasks" else _SHORTCUTS.get(name)
    if is_anonymous and command is None:
        return None
    text, mentions = re.subn(rf"(?i)(?<!\w)@{re.escape(bot_name)}\b[,:]?", "", message.text or message.caption or "")
    return Inbound(
        id=f"{message.chat.id}:{message.message_id}",
        place=_place(message, account),
        sender=_address(message.chat.id if is_anonymous else user.id, account),
        command=command,
        sent_at=int(message.date.timestamp() * 1000),
        text=text.strip(),
        is_to_bot=message.chat.id > 0 or bool(mentions) or _is_from(answered, bot_name),
        reply_to=str(answered.message_id) if answered else None,
        is_anonymous=is_anonymous,
        pressed=value is not None,
        value=value,
        sender_name="" if is_anonymous else user.full_name,
    )


def prompt_answered_by(message: Message, bot_name: str) -> Asked | None:
    answered = message.reply_to_message
    return asked_in(answered) if message.text and answered and _is_from(answered, bot_name) else None


def read_press(press: CallbackQuery, account: str) -> Inbound | None:
    if press.from_user.is_bot or press.message is None or not press.data or not press.data.startswith(PRESS_PREFIX):
        return None
    return Inbound(
        id=f"press:{press.id}",
        place=_place(press.message, account),
        sender=_address(press.from_user.id, account),
        command=press.data.removeprefix(PRESS_PREFIX),
        pressed=True,
        sender_name=press.from_user.full_name,
    )


def read_move(message: Message, account: str) -> tuple[Address, Address] | None:
    """The old and the new address of a group that became a supergroup. Both chats announce it."""
    old, new = message.migrate_from_chat_id or message.chat.id, message.migrate_to_chat_id or message.chat.id
    return (_address(old, account), _address(new, account)) if old != new else None


def _is_from(message: Message | None, bot_name: str) -> bool:
    return bool(message and message.from_user and message.from_user.username == bot_name)


def _place(message: MaybeInaccessibleMessage, account: str) -> Address:
    # Outside topics, `message_thread_id` names a chain of replies, which is no place to post.
    topic = message.message_thread_id if isinstance(message, Message) and message.is_topic_message else None
    return _address(message.chat.id, account, str(topic) if topic and topic != _GENERAL_TOPIC else None)


def _address(chat_id: int, account: str, topic: str | None = None) -> Address:
    return Address("telegram", str(chat_id), account, topic)
