"""Make an adapter for each account in the settings. An SDK is imported only if its platform is used."""

from adapters.contract import Adapter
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
