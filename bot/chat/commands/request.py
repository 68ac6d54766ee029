"""The types that chat commands receive and return."""

import hashlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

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
    value: str | None = None  # What was typed into a prompt. It is not masked.
    is_anonymous: bool = False

    @property
    def mark(self) -> str:
        """A short mark of the person, by which a list's buttons know who opened it."""
        return hashlib.sha256(self.actor.person_id.encode()).hexdigest()[:6]

    @property
    def is_on_own_list(self) -> bool:
        """Whether this is a press on a list that they opened. Anyone else gets a card of their own."""
        return self.pressed and self.mark in self.words[-1:]

    @property
    def page_start(self) -> int:
        """How many rows of a list to skip. A button that turns the page sends that as its first word."""
        return int(self.words[0][:6]) if self.words and self.words[0].isdecimal() else 0

    @property
    def typed_id(self) -> str:
        # Phones add a full stop, and a copied id may bring its backticks.
        return self.words[0].strip("`#.,")


@dataclass(frozen=True)
class LogWanted:
    """A request to send a log to the actor's DM. That needs the network, so it is done outside the transaction."""

    task: Task
    is_patch: bool = False


Answer = Reply | LogWanted


Operation = Callable[[Tx], Awaitable[Answer]]


class Group(StrEnum):
    """The headings of the help, in order."""

    LOOK = "Look"
    START = "Start"
    MANAGE = "Manage"
    ANSWER = "Answer"
    SCHEDULES = "Schedules"
    CHECKS = "Checks"
    AGENTS = "Agents"


@dataclass(frozen=True, kw_only=True)
class _InHelp:
    group: Group = Group.MANAGE
    # Who is offered it. That grants nothing: each action makes its own check.
    shown_to: Callable[[Actor, SettingsProvider], bool] = lambda actor, settings: True


@dataclass(frozen=True)
class Action(_InHelp):
    run: Callable[[Tx, Request], Awaitable[Answer]]
    arguments: str = ""  # With a [bracketed] part, the action checks them itself.
    summary: str = ""  # Actions without one belong to buttons, and stay out of the help.
    writes: bool = False


@dataclass(frozen=True)
class PreparedAction(_InHelp):
    """An action that first reads a file or checks a pattern, and then returns the operation to write."""

    prepare: Callable[[Ledger, Request], Awaitable[Operation]]
    arguments: str = ""
    summary: str = ""


def say(text: str, *, replaces_pressed: bool = False) -> Reply:
    return Reply(Card(text=text), replaces_pressed)


def removing_input(operation: Operation) -> Operation:
    """Have the message that was typed deleted, since it holds a secret."""

    async def run(tx: Tx) -> Answer:
        answer = await operation(tx)
        return replace(answer, removes_input=True) if isinstance(answer, Reply) else answer

    return run
