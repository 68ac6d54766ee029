"""The types that chat commands receive and return."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from adapters.contract import Card, Reply
from bot.operations.access import Actor
from bot.settings.provider import SettingsProvider
from ledger.database import Ledger
from ledger.tasks.records import Task
from ledger.transaction import Tx


@dataclass(frozen=True)
class Request:
    actor: Actor
    words: Sequence[str]  # With secrets masked.
    exact: str  # The words as they were typed.
    pressed: bool
    settings: SettingsProvider

    @property
    def typed_id(self) -> str:
        # Phones add a full stop, and a copied id may bring its backticks.
        return self.words[0].strip("`#.,")


@dataclass(frozen=True)
class LogWanted:
    """A request to send a log to the actor's DM. That needs the network, so it is done outside the transaction."""

    task: Task


Answer = Reply | LogWanted


@dataclass(frozen=True)
class Action:
    run: Callable[[Tx, Request], Awaitable[Answer]]
    arguments: str = ""  # With a [bracketed] part, the action checks them itself.
    summary: str = ""  # Actions without one belong to buttons, and stay out of the help.
    writes: bool = False


Operation = Callable[[Tx], Awaitable[Answer]]


@dataclass(frozen=True)
class PreparedAction:
    """An action that first reads a file or checks a pattern, and then returns the operation to write."""

    prepare: Callable[[Ledger, Request], Awaitable[Operation]]
    arguments: str
    summary: str


def say(text: str, *, replaces_pressed: bool = False) -> Reply:
    return Reply(Card(text=text), replaces_pressed)
