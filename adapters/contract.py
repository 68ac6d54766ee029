"""The interface between the application and an adapter: cards out, inbound events in, and classified errors."""

import os
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from enum import StrEnum
from typing import IO, Protocol, runtime_checkable

from adapters.prose import Prose
from ledger.addresses import Address

# What the application promises about a card, in UTF-16 units before any escaping.
MAX_CARD_TEXT = 3200
MAX_ENTRIES = 20
MAX_ENTRIES_WITH_BUTTONS = 5
MAX_COMMAND_BYTES = 60
MAX_MENTIONS = 20
MAX_CHOICES = 25
MAX_VALUE = 3000  # What a modal lets a person type.


class Tone(StrEnum):
    NEUTRAL = "neutral"
    ACTIVE = "active"
    GOOD = "good"
    WARNING = "warning"
    BAD = "bad"


@dataclass(frozen=True)
class Button:
    """A button on a card.

    A press comes back as an `Inbound` with this `command`, so buttons need no memory and outlive restarts.
    """

    label: str
    command: str
    danger: bool = False


@dataclass(frozen=True)
class Menu:
    """A list to pick from: a select, or buttons where the platform has none. A pick is a press of that button."""

    placeholder: str
    choices: tuple[Button, ...]


@dataclass(frozen=True)
class Prompt:
    """Asks for one text, in a modal or a forced reply. It comes back as an `Inbound` with `command` and `value`.

    Where none can open, a button with `command` is shown. So answer `command` without a value with this prompt again.
    """

    title: str
    label: str  # What to type. A modal shows about 45 characters.
    command: str
    placeholder: str = ""
    initial: str = ""
    is_multiline: bool = False


@dataclass(frozen=True)
class Entry:
    """One item of a board or digest.

    Its buttons' labels end with its `tag`. With no tag, they end with its `ref` where they cannot sit beside it.
    """

    title: str
    ref: str = ""
    facts: str = ""
    note: str = ""
    buttons: tuple[Button, ...] = ()
    tag: str | None = None  # What a person knows the row by, such as the number in its title. It may be empty.


@dataclass(frozen=True)
class Card:
    """A message, shown in the order of these fields. Its text is literal: it pings nobody and forms no markup."""

    title: str = ""
    ref: str = ""  # An id or address to copy, in monospace, on the same line as `facts`.
    facts: str = ""
    text: str = ""
    output: str = ""  # What a program printed, as a monospace block.
    entries: tuple[Entry, ...] = ()
    footer: str = ""
    buttons: tuple[Button, ...] = ()
    tone: Tone = Tone.NEUTRAL
    mentions: tuple[str, ...] = ()  # The platform ids of the only users to ping.
    menu: Menu | None = None  # Shown above `buttons`.
    body: Prose = ()  # Formatted text, shown below `text`. It takes `prose.room_for` of `MAX_CARD_TEXT`.


@dataclass(frozen=True)
class Upload:
    """A file to post. Its caller opens and closes `file`, and an adapter reads it from the start."""

    name: str
    file: IO[bytes]
    caption: str

    @property
    def size(self) -> int:
        return self.file.seek(0, os.SEEK_END)

    def rewound(self) -> IO[bytes]:
        self.file.seek(0)
        return self.file


@dataclass(frozen=True)
class Inbound:
    """Something a human did. A DM's `place` is its user's address, with the thread if there is one."""

    id: str  # The same when the platform delivers it again, and unique within the account.
    place: Address
    sender: Address
    command: str | None  # What followed `/tasks`, or a button's command. None for an ordinary message.
    sent_at: int | None = None  # Epoch milliseconds, if the platform gives it.
    pressed: bool = False
    parent: Address | None = None  # The channel of a Discord thread.
    text: str = ""  # An ordinary message's words, without a mention of the bot.
    is_to_bot: bool = False  # It is in the bot's DM, mentions it, or is a reply to it.
    reply_to: str | None = None  # The id, as `send` gave it, of the message that it answers.
    is_text_withheld: bool = False
    is_anonymous: bool = False  # A command sent in a group's or a channel's name. `sender` is then the chat itself.
    value: str | None = None  # What was typed into a `Prompt`. It counts as a press on the card that led to the prompt.
    sender_name: str = ""  # What the sender calls themselves, if the platform says. It proves nothing.


@dataclass(frozen=True)
class Reply:
    """The answer to a command. In a shared chat only its sender sees it, where the platform can do that."""

    card: Card
    replaces_pressed: bool = False
    prompt: Prompt | None = None  # Opens in place of `card`, which is shown only where the prompt cannot open.
    # It only confirms what a shared chat is about to see. So it is not posted for all to read, and on Telegram the
    # card that it would replace is deleted.
    is_ack: bool = False
    removes_input: bool = False  # What was typed holds a secret. Where that is a message, it is deleted.


@dataclass(frozen=True)
class Suggestion:
    label: str
    value: str


class Failure(StrEnum):
    TRANSIENT = "transient"  # Certainly not posted, and worth trying again.
    PERMANENT = "permanent"  # Certainly not posted, and never will be there.
    UNKNOWN = "unknown"  # It may have been posted.


class SendError(Exception):
    """The one error of `send`, `edit`, `upload` and `find`. Its text is for people, and holds no token."""

    def __init__(self, failure: Failure, reason: str, *, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.failure = failure
        self.retry_after = retry_after


class ChatMoved(SendError):
    """Telegram turned the group into a supergroup, which has another id."""

    def __init__(self, new_to: str) -> None:
        super().__init__(Failure.TRANSIENT, f"the group moved to {new_to}")
        self.new_to = new_to


class ConnectError(Exception):
    """An account cannot connect. With `needs_fix`, only the operator can fix it, and the text says how."""

    def __init__(self, reason: str, *, needs_fix: bool = False) -> None:
        super().__init__(reason)
        self.needs_fix = needs_fix


@dataclass(frozen=True)
class Rate:
    count: int
    seconds: float


@dataclass(frozen=True)
class PlatformLimits:
    """What the sender must know of a platform. Posts, edits and uploads all count against the rates."""

    per_chat: tuple[Rate, ...] = ()
    per_shared_chat: tuple[Rate, ...] = ()  # On top of `per_chat`.
    per_account: tuple[Rate, ...] = ()
    edits_per_account: tuple[Rate, ...] = ()
    upload_bytes: int = 50 * 1024 * 1024
    repeat_safe_seconds: float = 0  # For this long, sending a key again cannot post twice.
    finds_messages: bool = False
    finds_uploads: bool = False
    holds_uploads_apart: bool = False  # A 429 on an upload says nothing about text.


@dataclass(frozen=True)
class CheckResult:
    """One finding of `Adapter.check` or `taskbell doctor`. It is a problem only if it has a `fix`."""

    finding: str
    fix: str | None = None
    failed_token: str | None = None  # Such as "bot token", when that one did not sign in.
    about_agents_in_groups: bool = False  # It matters only where people talk to an agent in a shared chat.


class Host(Protocol):
    """The application, as one account's adapter sees it."""

    def ready(self, bot_name: str) -> None:
        """Report that the account can send, and is receiving. Call it again when a trouble has passed."""

    def trouble(self, reason: str) -> None:
        """Report that the account is signed in and may send, but is not receiving. The adapter keeps trying."""

    async def handle(self, inbound: Inbound) -> Reply | None:
        """Act, and give the answer if one is due. Never raises, but may outlast a platform's reply deadline."""

    def paced(self, place: Address) -> AbstractAsyncContextManager[None]:
        """Guard one attempt to post or edit an answer. Entering waits for the chat's pace and for any hold on it.

        A `SendError` with `retry_after` that passes through starts a hold. Entering raises a permanent `SendError`
        if too many answers already wait for that chat.
        """

    async def suggest(self, inbound: Inbound) -> Sequence[Suggestion]:
        """Complete the last word of `inbound.command`, which is empty after a trailing space."""

    async def chat_moved(self, old: Address, new: Address) -> None: ...


class Adapter(Protocol):
    """One bot account. The caller paces, times out and repeats sends, so an adapter makes one attempt a call."""

    @property
    def limits(self) -> PlatformLimits: ...

    async def run(self, host: Host) -> None:
        """Connect and serve until cancelled, then close everything. May be called again after a `ConnectError`."""

    async def send(self, address: Address, card: Card, key: str) -> str:
        """Post a card, and return the id that `edit` takes. `key` is at most 25 letters and digits."""

    async def edit(self, address: Address, message_id: str, card: Card) -> None:
        """Replace a posted card. A permanent error means that it can no longer be edited."""

    async def upload(self, address: Address, upload: Upload, key: str) -> str: ...

    async def find(self, address: Address, key: str, since: int) -> str | None:
        """Read back what was sent with `key` at or after `since` (epoch milliseconds, by our clock).

        None means that it is certainly not there. A permanent error means that the platform cannot be read back.
        """

    async def check(self) -> Sequence[CheckResult]:
        """Try the tokens and scopes without posting, and without disturbing a running service."""


@runtime_checkable
class Invitable(Protocol):
    """An adapter whose bot must be added to a server before anyone can write to it."""

    async def invite_link(self) -> str: ...
