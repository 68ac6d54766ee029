"""Parse and write addresses: the places where a message can be posted."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

DEFAULT_ACCOUNT = "default"
ACCOUNT_PATTERN = r"[a-z0-9][a-z0-9_-]{0,63}"


class AddressError(ValueError):
    """Text that names no place to post."""


class Grammar(NamedTuple):
    """How one platform's addresses are written."""

    to: str  # The pattern of what follows `PLATFORM:`.
    examples: str
    person_example: str | None = None
    is_labelled: bool = False  # `to` is `user:ID` or `channel:ID`, and not a bare id.
    shared_prefix: str = "channel:"  # How `to` starts for a group or channel. Empty if the platform has no DMs.
    has_capital_ids: bool = False
    names_account: bool = False  # `to` is an account's name, since each account posts to one place.
    thread_word: str = "thread"
    thread: str | None = None  # The pattern of a thread's id, if an address can have one.
    main_thread: str | None = None  # The thread id that means the chat itself.
    board_includes_threads: bool = False  # A chat's board also shows the tasks of its threads.


# By platform. The ledger knows none itself: importing `adapters.registry` fills this in.
GRAMMARS: dict[str, Grammar] = {}
_CONSOLE_GRAMMAR = Grammar("console", "console")


def grammar_of(channel: str | None) -> Grammar:
    """Look up a grammar. A platform that is unknown, as in an imported task, gets the console's plain one."""
    return GRAMMARS.get(channel or "", _CONSOLE_GRAMMAR)


def person_examples() -> str:
    *others, last = [grammar.person_example for grammar in GRAMMARS.values() if grammar.person_example] or ["console"]
    return f"{', '.join(others)} or {last}" if others else last


def _channels() -> tuple[str, ...]:
    return (*GRAMMARS, "console")


@dataclass(frozen=True)
class Address:
    """One complete place to post. `channel` is the platform, and `to` the chat as its grammar writes it."""

    channel: str
    to: str
    account: str = DEFAULT_ACCOUNT
    thread: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Address":
        return Origin.parse(text).as_address()

    @property
    def is_direct(self) -> bool:
        return not self.to.startswith(grammar_of(self.channel).shared_prefix)

    @property
    def platform_id(self) -> str:
        """The user, chat or channel id as the platform knows it."""
        return self.to.rpartition(":")[2]

    @property
    def chat(self) -> str:
        """The written address of the chat or user alone, whatever the account and thread."""
        return "console" if self.channel == "console" else f"{self.channel}:{self.to}"

    def without_thread(self) -> Self:
        return replace(self, thread=None)

    def __str__(self) -> str:
        grammar = grammar_of(self.channel)
        thread = f":{grammar.thread_word}:{self.thread}" if self.thread else ""
        account = "" if self.account == DEFAULT_ACCOUNT or grammar.names_account else f"@{self.account}"
        return f"{self.chat}{thread}{account}"


CONSOLE = Address("console", "console")


@dataclass(frozen=True)
class Origin:
    """Where work was asked for: an address of which any part may be missing."""

    channel: str | None = None
    to: str | None = None
    account: str | None = None
    thread: str | None = None

    @classmethod
    @lru_cache(maxsize=1024)
    def parse(cls, text: str) -> "Origin":
        """Read a written address. Only its account may be left out."""
        place, at, account = text.strip().partition("@")
        channel, _, to = place.partition(":")
        if channel.lower() not in _channels():
            raise AddressError(f"{text!r} is not an address: it must start with one of {', '.join(_channels())}.")
        if (at and not account) or not (to or channel.lower() == "console"):
            raise AddressError(f"{text!r} is not an address. Write it like {grammar_of(channel.lower()).examples}.")
        return cls.of(channel, to or None, account or None)

    @classmethod
    def of_address(cls, address: Address) -> "Origin":
        return cls(address.channel, address.to, address.account, address.thread)

    @classmethod
    def of(
        cls, channel: str | None = None, to: str | None = None, account: str | None = None, thread: str | None = None
    ) -> "Origin":
        """Check and normalise loose parts. `to` may repeat the channel, and may carry the thread."""
        channel = channel.strip().lower() if channel else None
        account = account.strip().lower() if account else None
        if channel and channel not in _channels():
            raise AddressError(f"{channel!r} is not a platform. Use one of {', '.join(_channels())}.")
        if account and not re.fullmatch(ACCOUNT_PATTERN, account):
            raise AddressError(f"{account!r} is not an account name: use letters, digits, - and _.")
        if channel == "console":
            to = to or "console"
        if to:
            prefix, _, rest = to.strip().partition(":")
            if prefix.lower() in _channels() and rest and channel in (None, prefix.lower()):
                channel, to = prefix.lower(), rest
            words = "|".join(grammar.thread_word for grammar in (*GRAMMARS.values(), _CONSOLE_GRAMMAR))
            to, *inner = re.split(f":(?:{words}):", to.strip(), maxsplit=1, flags=re.IGNORECASE)
            thread = inner[0] if inner else thread or None
        grammar = grammar_of(channel)
        if to and ":" in to and (grammar.is_labelled or not channel):
            label, _, chat_id = to.rpartition(":")
            to = f"{label.lower()}:{chat_id.upper() if grammar.has_capital_ids or not channel else chat_id}"
        if to and grammar.names_account:
            to = account = to.lower()
        if thread == grammar.main_thread:
            thread = None
        origin = cls(channel, to or None, account, thread)
        if not any(origin.fits(name) for name in _channels()):
            written = ":".join(part for part in (channel, to, thread) if part)
            examples = grammar.examples if channel else person_examples()
            raise AddressError(f"{written!r} is not an address. Write it like {examples}.")
        return origin

    def fits(self, channel: str) -> bool:
        """Whether the parts that are present make sense on that platform."""
        grammar = grammar_of(channel)
        return (
            (self.channel == channel or (self.channel is None and not grammar.names_account))
            and (self.to is None or bool(re.fullmatch(grammar.to, self.to)))
            and (self.thread is None or bool(grammar.thread and re.fullmatch(grammar.thread, self.thread)))
        )

    @property
    def names_a_place(self) -> bool:
        return bool(self.channel and self.to)

    def as_address(self) -> Address:
        if not (self.channel and self.to):
            raise AddressError("The address needs both a platform and a chat.")
        return Address(self.channel, self.to, self.account or DEFAULT_ACCOUNT, self.thread)

    def completed_from(self, route: Address | None) -> Address | None:
        """Fill the missing parts from a last route, never mixing two platforms or two accounts."""
        if route is None or not self.fits(route.channel) or self.account not in (None, route.account):
            return self.as_address() if self.names_a_place else None
        if self.to:
            return Address(route.channel, self.to, route.account, self.thread)
        return replace(route, thread=self.thread or route.thread)

    def to_json(self) -> dict[str, str]:
        parts = {"channel": self.channel, "to": self.to, "accountId": self.account, "threadId": self.thread}
        return {name: value for name, value in parts.items() if value}

    def __str__(self) -> str:
        if not (self.names_a_place and self.channel in _channels()):
            return ", ".join(f"{name} {value}" for name, value in self.to_json().items())
        place = str(replace(self.as_address(), account=DEFAULT_ACCOUNT))
        return f"{place}@{self.account}" if self.account and not grammar_of(self.channel).names_account else place

    def __bool__(self) -> bool:
        return bool(self.channel or self.to or self.account or self.thread)
