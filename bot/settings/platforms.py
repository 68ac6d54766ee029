"""Make an adapter for each account in the settings. An SDK is imported only if its platform is used."""

from collections.abc import Iterable, Iterator

from adapters.contract import Adapter, CheckResult
from adapters.registry import PLATFORMS
from bot.settings.model import Settings
from bot.settings.platform_tables import AccountKey
from ledger.addresses import DEFAULT_ACCOUNT


def missing_tokens(settings: Settings) -> dict[AccountKey, str]:
    """List the accounts that cannot be started, each with its fix."""
    missing = {}
    for (platform, name), account in settings.accounts.items():
        for token in PLATFORMS[platform].tokens:
            if not account[token.key]:
                other_way = f", or set {token.variable}" if token.variable and name == DEFAULT_ACCOUNT else ""
                missing[platform, name] = f"It has no {token.key}. Add one under [{platform}.{name}]{other_way}."
    return missing


def adapters_for(settings: Settings) -> dict[AccountKey, Adapter]:
    return {
        (platform, name): PLATFORMS[platform].load_adapter()(name, **account)
        for (platform, name), account in settings.accounts.items()
    }


def relevant(check_results: Iterable[CheckResult], settings: Settings, key: AccountKey) -> Iterator[CheckResult]:
    """Keep those of an account's check results that matter with these settings.

    One about agents in groups is a problem only if the settings name a group there: the bot may be used in DMs alone.
    """
    has_group = any(chat.channel == key[0] for chat in settings.open_chats)
    for check_result in check_results:
        if not check_result.about_agents_in_groups or (settings.agents and has_group):
            yield check_result
        elif settings.agents:
            yield CheckResult(f"{check_result.finding}. To change that: {check_result.fix}")
