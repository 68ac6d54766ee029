"""The `[PLATFORM.ACCOUNT]` tables, built from what each platform's `spec.py` declares."""

from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, create_model, model_validator

from adapters.registry import PLATFORMS
from adapters.spec import Option, Platform
from bot.settings.tables import Table, Url, matching
from ledger.addresses import ACCOUNT_PATTERN

AccountKey = tuple[str, str]  # The platform's name, and the account's.

_Token = Annotated[str, matching(r"[!-~]*", "A token has no spaces or special characters. Copy it again.")]
_AccountName = Annotated[str, matching(ACCOUNT_PATTERN, "An account's name is small letters, digits, - and _.")]


def _option_field(option: Option) -> tuple[Any, object]:
    if isinstance(option.default, bool):
        return bool, option.default
    text: Any = Url if option.is_url else Annotated[str, matching(option.pattern, option.hint)]
    return text | None if option.default is None else text, option.default


def _accounts_field(platform: Platform) -> tuple[Any, object]:
    keys: dict[str, Any] = {token.key: (_Token, Field("", repr=False)) for token in platform.tokens}
    keys |= {option.key: _option_field(option) for option in platform.options}
    table = create_model(f"{platform.title}Settings", __base__=Table, **keys)
    return dict[_AccountName, table], Field(default_factory=dict)  # type: ignore[valid-type]


if TYPE_CHECKING:
    _Fields = Table
else:
    _Fields = create_model(
        "Fields", __base__=Table, **{name: _accounts_field(each) for name, each in PLATFORMS.items()}
    )


class PlatformTables(_Fields):
    """The part of the settings that has one field for each platform."""

    def accounts_on(self, platform: str) -> dict[str, dict[str, Any]]:
        """Give the keys and values of each of a platform's accounts, by the account's name."""
        return {name: dict(table) for name, table in getattr(self, platform).items()}

    @property
    def accounts(self) -> dict[AccountKey, dict[str, Any]]:
        return {(each, name): table for each in PLATFORMS for name, table in self.accounts_on(each).items()}

    @property
    def has_chat_account(self) -> bool:
        """Whether people can write to the bot on any platform."""
        return any(PLATFORMS[platform].abilities.receives for platform, _ in self.accounts)

    @model_validator(mode="after")
    def _check_accounts(self) -> Self:
        for channel, platform in PLATFORMS.items():
            accounts = self.accounts_on(channel)
            if platform.check_accounts:
                platform.check_accounts(list(accounts.values()))
            # Two connections with one token would split its commands between them, or answer each twice.
            for key in (token.key for token in platform.tokens if platform.abilities.receives):
                users: dict[str, str] = {}
                for name, account in accounts.items():
                    if account[key] and (first := users.setdefault(account[key], name)) != name:
                        raise ValueError(
                            f"[{channel}.{first}] and [{channel}.{name}] have the same {key}. Each needs its own."
                        )
        return self
