"""What a platform's `spec.py` declares: all that the rest of Taskbell knows of it before its SDK is imported."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ledger.addresses import Grammar

if TYPE_CHECKING:
    from adapters.contract import Adapter


class Token(NamedTuple):
    """A secret key of an account's table. An account needs it to start, and it is masked everywhere."""

    key: str
    name: str  # As people and the adapter's `check` call it.
    variable: str | None = None  # Sets it for the account `default`.
    where: str = ""  # How to get one.


class Option(NamedTuple):
    """Any other key of an account's table. It is a flag if its default is one, and otherwise text."""

    key: str
    default: str | bool | None
    is_url: bool = False
    pattern: str = r"(?s).*"
    hint: str = ""  # The error for a value that does not fit the pattern.


class Guide(NamedTuple):
    """What `taskbell init` says, besides where each token comes from."""

    first_message: str  # How to write to the bot, whose name replaces `{bot}`.
    manifest: Path | None = None  # A file to paste when making the bot.


class Abilities(NamedTuple):
    receives: bool = True  # False for a platform that is only sent to.
    replies_in_threads: bool = True  # A message in a thread can say which message it answers.
    withheld_text_hint: str = ""  # The answer to a message whose text the platform does not show the bot.


class Platform(NamedTuple):
    title: str
    grammar: Grammar
    # Imports the adapter and its SDK. The class is called with an account's name, and its table as keywords.
    load_adapter: "Callable[[], Callable[..., Adapter]]"
    tokens: tuple[Token, ...] = ()
    options: tuple[Option, ...] = ()
    guide: Guide | None = None  # Without one, `taskbell init` does not offer the platform.
    abilities: Abilities = Abilities()
    sdk_loggers: tuple[str, ...] = ()
    # Given the tables of all its accounts, raises `ValueError` if they cannot be used together.
    check_accounts: Callable[[Sequence[Mapping[str, Any]]], None] | None = None

    def has_key(self, key: str) -> bool:
        return key in [token.key for token in self.tokens] + [option.key for option in self.options]
