"""What the fake Telegram, Slack and Discord have in common: all that a test needs to play the people in a chat."""

import itertools
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

import adapters.registry  # noqa: F401  The ledger parses addresses with its grammars.
from adapters.connection import ACK_SECONDS
from ledger.addresses import Address
from tests.fakes.server import FakeServer, Refusal
from tests.fakes.waiting import until


@dataclass
class Shown:
    """A payload as the platform would show it."""

    text: str = ""
    buttons: dict[str, str] = field(default_factory=dict)  # Label to command.
    pings: list[str] = field(default_factory=list)  # User ids, or "everyone".
    markup: list[str] = field(default_factory=list)  # What became a link, a preview, an emoji or otherwise tappable.
    handles: dict = field(default_factory=dict, repr=False)  # Label to what a press sends back.
    choices: dict[str, str] = field(default_factory=dict)  # What can be picked, label to command.
    styled: list[tuple[str, str]] = field(default_factory=list, repr=False)  # Such as ("bold", its text).
    is_prompt: bool = False  # A modal, or a message that forces a reply.


@dataclass(eq=False, kw_only=True)
class Post(Shown):
    address: str
    account: str
    id: str
    payload: dict = field(repr=False)
    file: tuple[str, bytes] | None = None
    is_picture: bool = False  # The file shows in the chat, without being opened.
    is_deleted: bool = False
    edits: int = 0
    is_reply: bool = False
    private: bool = False

    __eq__ = object.__eq__
    __hash__ = object.__hash__


@dataclass(eq=False)
class Exchange:
    """Something that a person did, and what the bot made of it."""

    place: Address
    sender: str
    pressed: Post | None = None
    answer: Post | None = None
    acknowledged: bool = False
    settled: bool = False  # The bot is known to be done with it.
    awaited: bool = False
    started: float = field(default_factory=time.monotonic)

    @property
    def age(self):
        return time.monotonic() - self.started

    def acknowledge(self, *, final_if_prompt):
        """The adapters acknowledge early only what they are done with, so a test need not wait out a silence."""
        self.acknowledged = True
        self.settled |= final_if_prompt and self.age < ACK_SECONDS


class Violation(Exception):
    """A payload breaks one of the platform's limits."""


def require(condition, problem):
    if not condition:
        raise Violation(problem)


class FakePlatform(FakeServer):
    """Subclasses give `name`, `settings`, `connected`, `deliver`, the `*_event` methods and `bad_payload`."""

    def __init__(self):
        super().__init__()
        self.posts = []
        self.violations = []
        self.names = {}  # A user's id to their display name.
        self.deny_history = False
        self.numbers = itertools.count(1)
        self._accounts = {}
        self._refused = set()
        self._awaited = []
        self._opened_from = {}  # A prompt to the post whose button opened it.
        self._last_delivery = None

    def posts_to(self, address):
        return [post for post in self.posts if post.address == str(address)]

    async def wait_for_post(self, address, containing="", timeout=20):
        def first():
            return next((post for post in self.posts_to(address) if containing in post.text), None)

        try:
            return await until(first, timeout)
        except TimeoutError:
            raise TimeoutError(f"no post to {address} with {containing!r}; the last are {self.posts[-5:]}") from None

    async def command(self, place, sender, text="", *, age=0, account="default", wait=True):
        exchange = await self._begin(place, sender, account, wait)
        return await self._finish(exchange, self.command_event(exchange, text, age))

    async def press(self, post, label, sender, *, wait=True):
        exchange = await self._begin(post.address, sender, post.account, wait)
        exchange.pressed = post
        return await self._finish(exchange, self.press_event(exchange, post.handles[label]))

    async def pick(self, post, label, sender, *, wait=True):
        assert label in post.choices, f"{label!r} is not among {list(post.choices)}"
        return await self.press(post, label, sender, wait=wait)

    async def fill(self, prompt, text, sender, *, wait=True):
        """Type into the prompt that a press or a command gave as its answer."""
        assert prompt.is_prompt, prompt
        exchange = await self._begin(prompt.address, sender, prompt.account, wait)
        exchange.pressed = self._opened_from.get(prompt)
        return await self._finish(exchange, self.fill_event(exchange, prompt, text))

    async def reply(self, post, sender, text, *, wait=False):
        exchange = await self._begin(post.address, sender, post.account, wait)
        return await self._finish(exchange, self.reply_event(exchange, post, text))

    async def say(self, place, sender, text, *, account="default"):
        exchange = await self._begin(place, sender, account, wait=False)
        await self._finish(exchange, self.message_event(exchange, text))

    async def redeliver(self):
        await self.deliver(*self._last_delivery)

    def refuse(self, address):
        """Refuse posts there for good. A chat takes its threads with it."""
        self._refused.add(str(address))

    def allow(self, address):
        self._refused.discard(str(address))

    def revoke(self, account="default"):
        self._accounts = {token: name for token, name in self._accounts.items() if name != account}

    # The rest is for subclasses.

    def issue(self, token, account):
        self._accounts[token] = account
        return token

    def account_of(self, token):
        return self._accounts.get(token)

    def is_refused(self, address):
        return written(address) in self._refused

    def checked(self, read, *payload):
        """Run `read`, and answer a broken limit as the platform does."""
        try:
            return read(*payload)
        except Violation as violation:
            self.violations.append((str(violation), payload))
            raise Refusal(self.bad_payload(str(violation))) from None

    def show(self, address, message_id, shown, payload, exchange=None, **details):
        post = Post(
            **vars(shown), address=written(address), account=address.account, id=message_id, payload=payload, **details
        )
        self.posts.append(post)
        if post.is_reply:
            self._note_answer(post, exchange, lambda waiting: waiting.place == address)
        return post

    def show_edit(self, post, shown, payload, exchange=None):
        if (shown.text, shown.buttons, shown.choices) != (post.text, post.buttons, post.choices):
            post.edits += 1
        vars(post).update(vars(shown), payload=payload, pings=post.pings)
        self._note_answer(post, exchange, lambda waiting: waiting.pressed is post)

    def _note_answer(self, post, exchange, is_for):
        exchange = exchange or next((each for each in self._awaited if not each.answer and is_for(each)), None)
        if exchange:
            exchange.answer = post
            if post.is_prompt:
                self._opened_from[post] = exchange.pressed

    async def _begin(self, place, sender, account, wait):
        if wait:
            await self.connected(account)
        place = replace(Address.parse(str(place)), account=account)
        return Exchange(place, Address.parse(str(sender)).platform_id, awaited=wait)

    async def _finish(self, exchange, event):
        self._last_delivery = (exchange, event)
        if not exchange.awaited:
            return await self.deliver(exchange, event)
        self._awaited.append(exchange)
        try:
            await self.deliver(exchange, event)
            with suppress(TimeoutError):  # Not every silence can be told from a slow answer.
                await until(lambda: exchange.answer or exchange.settled)
        finally:
            self._awaited.remove(exchange)
        return exchange.answer


def written(address):
    return str(replace(address, account="default"))
