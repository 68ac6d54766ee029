"""Discord's addresses, settings, set-up guide and abilities."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from adapters.spec import Abilities, Guide, Option, Platform, Token
from ledger.addresses import Grammar

if TYPE_CHECKING:
    from adapters.discord.adapter import DiscordAdapter


def _load_adapter() -> "type[DiscordAdapter]":
    from adapters.discord.adapter import DiscordAdapter

    return DiscordAdapter


def _check_accounts(accounts: Sequence[Mapping[str, Any]]) -> None:
    if len({(account["api_url"], account["gateway_url"]) for account in accounts}) > 1:
        raise ValueError("All Discord accounts must have the same api_url and gateway_url: discord.py keeps one.")


PLATFORM = Platform(
    title="Discord",
    grammar=Grammar(
        to=r"(user|channel):[0-9]{1,20}",
        examples="discord:user:55 or discord:channel:200 (threads too)",
        person_example="discord:user:55",
        is_labelled=True,
    ),
    load_adapter=_load_adapter,
    tokens=(
        Token(
            "token",
            "bot token",
            "DISCORD_BOT_TOKEN",
            "At https://discord.com/developers/applications make an application, and use Reset Token on its\n"
            "Bot page. Leave the privileged intents off.",
        ),
    ),
    options=(
        Option("api_url", "https://discord.com/api/v10", is_url=True),
        Option("gateway_url", None, is_url=True),
        Option("message_content", False),
    ),
    guide=Guide("In your server's member list, pick {bot}, and send it any direct message."),
    abilities=Abilities(
        withheld_text_hint="Discord does not show me that message. "
        "Mention me in it: pick the bot from the list, not its role."
    ),
    sdk_loggers=("discord",),
    check_accounts=_check_accounts,
)
