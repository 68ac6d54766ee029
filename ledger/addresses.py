"""Places to post, and how they are written."""

import re
from dataclasses import dataclass, replace
from typing import Self

DEFAULT_ACCOUNT = "default"
ACCOUNT_PATTERN = r"[a-z0-9][a-z0-9_-]{0,63}"


class AddressError(ValueError):
    """Text that names no place to post."""


@dataclass(frozen=True)
class _Grammar:
    to: str
    examples: str
    thread_word: str | None = None
    thread: str | None = None


_GRAMMARS = {
    "telegram": _Grammar(r"-?[1-9][0-9]{0,19}", "telegram:111 or telegram:-100123:topic:42", "topic", r"[0-9]{1,12}"),
    "slack": _Grammar(
        r"(user|channel):[A-Z][A-Z0-9]{1,30}",
        "slack:user:U1, slack:channel:C1 or slack:channel:C1:thread:171.001 (ids, not names)",
        "thread",
        r"[0-9]{1,12}\.[0-9]{1,9}",
    ),
    "discord": _Grammar(r"(user|channel):[0-9]{1,20}", "discord:user:55 or discord:channel:200 (threads too)"),
    "console": _Grammar("console", "console"),
}
CHANNELS = tuple(_GRAMMARS)


@dataclass(frozen=True)
class Address:
    """One complete place to post. `to` is `111` on Telegram, and `user:ID` or `channel:ID` on Slack and Discord."""

    channel: str
    to: str
    account: str = DEFAULT_ACCOUNT
    thread: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Address":
        return Origin.parse(text).as_address()

    @property
    def is_direct(self) -> bool:
        return not self.to.startswith(("channel:", "-"))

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
        thread = f":{_GRAMMARS[self.channel].thread_word}:{self.thread}" if self.thread else ""
        account = "" if self.account == DEFAULT_ACCOUNT else f"@{self.account}"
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
    def parse(cls, text: str) -> "Origin":
        """Read a written address. Only its account may be left out."""
        place, at, account = text.strip().partition("@")
        channel, _, to = place.partition(":")
        grammar = _GRAMMARS.get(channel.lower())
        if grammar is None:
            raise AddressError(f"{text!r} is not an address: it must start with one of {', '.join(CHANNELS)}.")
        if (at and not account) or not (to or channel.lower() == "console"):
            raise AddressError(f"{text!r} is not an address. Write it like {grammar.examples}.")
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
        if channel and channel not in _GRAMMARS:
            raise AddressError(f"{channel!r} is not a platform. Use one of {', '.join(CHANNELS)}.")
        if account and not re.fullmatch(ACCOUNT_PATTERN, account):
            raise AddressError(f"{account!r} is not an account name: use letters, digits, - and _.")
        if channel == "console":
            to = to or "console"
        if to:
            prefix, _, rest = to.strip().partition(":")
            if prefix.lower() in _GRAMMARS and rest and channel in (None, prefix.lower()):
                channel, to = prefix.lower(), rest
            to, *inner = re.split(r":(?:topic|thread):", to.strip(), maxsplit=1, flags=re.IGNORECASE)
            kind, colon, platform_id = to.rpartition(":")
            to = f"{kind.lower()}:{platform_id.upper()}" if colon else to
            thread = inner[0] if inner else thread or None
        if channel == "telegram" and thread == "1":
            thread = None  # The General topic is the group itself, and Telegram refuses its id.
        origin = cls(channel, to or None, account, thread)
        if not any(origin.fits(name) for name in CHANNELS):
            written = ":".join(part for part in (channel, to, thread) if part)
            examples = _GRAMMARS[channel].examples if channel else "telegram:111 or slack:channel:C1"
            raise AddressError(f"{written!r} is not an address. Write it like {examples}.")
        return origin

    def fits(self, channel: str) -> bool:
        """Whether the parts that are present make sense on that platform."""
        grammar = _GRAMMARS[channel]
        return (
            self.channel in (None, channel)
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
        if not (self.names_a_place and self.channel in _GRAMMARS):
            return ", ".join(f"{name} {value}" for name, value in self.to_json().items())
        place = str(replace(self.as_address(), account=DEFAULT_ACCOUNT))
        return f"{place}@{self.account}" if self.account else place

    def __bool__(self) -> bool:
        return bool(self.to_json())
