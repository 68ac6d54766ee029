"""Telegram's addresses, settings, set-up guide and abilities."""

from typing import TYPE_CHECKING

from adapters.spec import Guide, Option, Platform, Token
from ledger.addresses import Grammar

if TYPE_CHECKING:
    from adapters.telegram.adapter import TelegramAdapter


def _load_adapter() -> "type[TelegramAdapter]":
    from adapters.telegram.adapter import TelegramAdapter

    return TelegramAdapter


PLATFORM = Platform(
    title="Telegram",
    grammar=Grammar(
        to=r"-?[1-9][0-9]{0,19}",
        examples="telegram:111 or telegram:-100123:topic:42",
        person_example="telegram:111",
        shared_prefix="-",
        thread_word="topic",
        thread=r"[0-9]{1,12}",
        main_thread="1",  # The General topic is the group itself, and Telegram refuses its id.
    ),
    load_adapter=_load_adapter,
    tokens=(
        Token(
            "token",
            "bot token",
            "TELEGRAM_BOT_TOKEN",
            "Send /newbot to https://t.me/BotFather. It answers with a token.",
        ),
    ),
    options=(Option("api_url", "https://api.telegram.org", is_url=True),),
    guide=Guide("Open https://t.me/{bot} and press Start, or send the bot any message."),
    sdk_loggers=("httpcore", "httpx", "telegram"),
)
