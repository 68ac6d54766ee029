"""Make an adapter for each account in the settings. An SDK is imported only if its platform is used."""

from collections.abc import Iterable, Iterator

from adapters.contract import Adapter, CheckResult
from bot.settings.loading import TOKEN_VARIABLES
from bot.settings.model import Settings
from ledger.addresses import DEFAULT_ACCOUNT

AccountKey = tuple[str, str]


def missing_tokens(settings: Settings) -> dict[AccountKey, str]:
    """The accounts that cannot be started, each with its fix."""
    missing = {}
    for variable, (channel, key) in TOKEN_VARIABLES.items():
        for name, account in getattr(settings, channel).items():
            if not getattr(account, key):
                other_way = f", or set {variable}" if name == DEFAULT_ACCOUNT else ""
                missing[channel, name] = f"It has no {key}. Add one under [{channel}.{name}]{other_way}."
    return missing


def adapters_for(settings: Settings) -> dict[AccountKey, Adapter]:
    adapters: dict[AccountKey, Adapter] = {}
    for name, telegram in settings.telegram.items():
        from adapters.telegram.adapter import TelegramAdapter

        adapters["telegram", name] = TelegramAdapter(name, **dict(telegram))
    for name, slack in settings.slack.items():
        from adapters.slack.adapter import SlackAdapter

        adapters["slack", name] = SlackAdapter(name, **dict(slack))
    for name, discord in settings.discord.items():
        from adapters.discord.adapter import DiscordAdapter

        adapters["discord", name] = DiscordAdapter(name, **dict(discord))
    return adapters


def relevant(check_results: Iterable[CheckResult], settings: Settings, key: AccountKey) -> Iterator[CheckResult]:
    """An account's checkups that matter with these settings.

    One about agents in groups is a problem only if the settings name a group there: the bot may be used in DMs alone.
    """
    has_group = any(chat.channel == key[0] for chat in settings.open_chats)
    for check_result in check_results:
        if not check_result.about_agents_in_groups or (settings.agents and has_group):
            yield check_result
        elif settings.agents:
            yield CheckResult(f"{check_result.finding}. To change that: {check_result.fix}")
