"""What an action is given, and what it answers."""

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
    words: Sequence[str]  # Fit to be shown.
    exact: str  # The same, as it was typed.
    pressed: bool
    settings: SettingsProvider

    @property
    def typed_id(self) -> str:
        # Phones add a full stop, and a copied id may bring its backticks.
        return self.words[0].strip("`#.,")


@dataclass(frozen=True)
class LogWanted:
    """The answer goes to the visitor's DM, which takes the network, and so happens outside the ledger."""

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
    """An action that reads a file or checks a pattern. It does that first, and gives the operation to write."""

    prepare: Callable[[Ledger, Request], Awaitable[Operation]]
    arguments: str
    summary: str


def say(text: str, *, replaces_pressed: bool = False) -> Reply:
    return Reply(Card(text=text), replaces_pressed)
