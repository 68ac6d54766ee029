"""Who may see, change and start what. Every interface asks here, on each request."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from adapters.contract import Inbound
from bot.errors import did_you_mean
from bot.runtimes.prompts import agent_named
from bot.settings.jobs import JobSettings
from bot.settings.provider import SettingsProvider
from ledger.addresses import Address, Origin
from ledger.database import Ledger
from ledger.directory import UNCLAIMED, People
from ledger.errors import Forbidden, NotFound, Unavailable
from ledger.people import chat_moves, guests
from ledger.people.history import TERMINAL, Author
from ledger.tasks.lookup import EVERYTHING, Scope
from ledger.tasks.ownership import Requester
from ledger.tasks.subject import Subject
from ledger.transaction import Tx
from taskbell_client.text import one_line

_GUEST_NAME_WIDTH = 40


@dataclass(frozen=True)
class Actor:
    """Someone who is known here: a named person, or a guest of an open chat, whose id is that of their DM."""

    person_id: str
    name: str
    operator: bool
    place: Address
    session_key: str
    also_in: tuple[Address, ...] = ()  # A Discord thread's channel, or a Telegram group's former id.
    names: frozenset[str] = frozenset()  # Their own under [people], and their groups'. A guest has none.
    is_stranger: bool = False  # They were removed, or their chat was closed, after they asked for something.

    @classmethod
    def of(
        cls, people: People, person_id: str, place: Address, also_in: tuple[Address, ...], session_key: str = ""
    ) -> "Actor":
        """Make the actor for a person in a chat. The session is that chat's, unless one is given."""
        name, operator = people.name_of(person_id), people.is_operator(person_id)
        groups = (group for group, members in people.groups.items() if name in members)
        names = frozenset((name, *groups) if people.with_id(person_id) else ())
        is_stranger = not (names or any(map(people.is_open, (place, *also_in))))
        key = session_key or people.session_at(place)
        return cls(person_id, name, operator, place, key, also_in, names, is_stranger)

    @property
    def is_listed(self) -> bool:
        """Whether they are under [people] now."""
        return bool(self.names)

    @property
    def author(self) -> Author:
        return Author(str(self.place), self.person_id)

    @property
    def scope(self) -> Scope:
        if not self.place.is_direct:
            return Scope.of_chat(self.session_key)
        return EVERYTHING if self.operator else Scope.of_chat(self.session_key, dm_of=self.person_id)

    @property
    def description(self) -> str:
        return "the owner" if self.name == UNCLAIMED else self.name

    @property
    def access(self) -> "Access":
        return Access(self.description, self.scope, self, self.author)

    def as_requester(self, created_by: str) -> Requester:
        return Requester(
            origin=Origin.of_address(self.place),
            person_id=self.person_id,
            created_by=created_by,
            asked_in_chat=True,
            also_in=self.also_in,
        )

    def is_allowed(self, allow: Sequence[str] | None) -> bool:
        """Check a setting's `allow`, which names people, groups and chats. Without one, only operators are allowed."""
        if allow is None or self.is_stranger:
            return self.operator
        chats = People(open_chats=tuple(Address.parse(entry) for entry in allow if ":" in entry))
        return not self.names.isdisjoint(allow) or any(map(chats.is_open, (self.place, *self.also_in)))


@dataclass(frozen=True)
class Access:
    """What a caller may see and change. With no `actor`, that is everything within `scope`."""

    description: str  # Names the caller in the record, as in "Cancelled by the operator."
    scope: Scope = EVERYTHING
    actor: Actor | None = None  # The person in a chat who asks, or for whom an agent asks.
    author: Author = TERMINAL  # Names the caller in the history.

    def as_asker(self) -> Requester:
        """Say who starts a cron job by hand, and from which chats. Its result goes where the job says."""
        if actor := self.actor:
            return Requester(person_id=actor.person_id, asked_in_chat=True, also_in=(actor.place, *actor.also_in))
        return Requester()

    def controls(self, subject: Subject) -> bool:
        return not self.actor or self.actor.operator or subject.requested_by == self.actor.person_id

    def require_control(self, subject: Subject, doing: str) -> None:
        if not self.controls(subject):
            raise Forbidden(f"Only the requester of {subject.ref} and operators can {doing}.")


COMMAND_LINE = Access("the operator")
CONTROL_UI = Access("the owner, in the Control UI", author=Author("Control UI"))


async def identify(tx: Tx, inbound: Inbound) -> Actor | None:
    """Return who sent a message, or None for a stranger."""
    place = inbound.place
    also_in = tuple(filter(None, (inbound.parent, await chat_moves.former_address(tx, place))))
    if not inbound.is_anonymous and (person := tx.people.at(inbound.sender)):
        return Actor.of(tx.people, person.id, place, also_in)
    if any(map(tx.people.is_open, (place, *also_in))):
        return Actor.of(tx.people, inbound.sender.chat, place, also_in)
    return None


async def identify_and_remember(ledger: Ledger, inbound: Inbound) -> Actor | None:
    """As `identify`, and keep the display name of a guest who addresses the bot."""
    actor, rules = await ledger.read(identify, inbound), ledger.rules()
    is_addressed = inbound.command is not None or inbound.is_to_bot or inbound.reply_to
    if actor is None or actor.is_listed or inbound.is_anonymous or not is_addressed:
        return actor
    name = one_line(rules.scrub(inbound.sender_name), _GUEST_NAME_WIDTH)
    if name and name != rules.people.guests.get(actor.person_id):
        with suppress(Unavailable):  # The command itself says so, if it needs to write.
            await ledger.write_first(guests.remember, actor.person_id, name)
            rules.people.guests[actor.person_id] = name
    return replace(actor, name=rules.people.name_of(actor.person_id))


def jobs_for(actor: Actor, settings: SettingsProvider) -> dict[str, JobSettings]:
    return {name: job for name, job in settings.current.jobs.items() if actor.is_allowed(job.allow)}


def require_agent(actor: Actor, settings: SettingsProvider, name: str) -> None:
    if not actor.is_allowed(agent_named(settings, name).allow):
        raise Forbidden(f"You may not use the agent {name} here.")


def require_job(actor: Actor, settings: SettingsProvider, name: str) -> None:
    allowed = jobs_for(actor, settings)
    if name in settings.current.jobs and name not in allowed:
        why = " Its `allow` in the settings names neither you nor this chat." if actor.operator else ""
        raise Forbidden(f"You may not run {name} here.{why}")
    if name not in allowed:
        raise NotFound(f"There is no job {one_line(name, 40)}.{did_you_mean(name, allowed)} /tasks run lists yours.")
