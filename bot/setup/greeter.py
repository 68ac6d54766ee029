"""Run a bot just long enough to learn whose it is.

Anyone can write to a bot, so writing first proves nothing. Each sender is answered with a code of their own, and the
one whose code is typed at the terminal is the user.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

from adapters.contract import Adapter, Card, ConnectError, Inbound, Reply, Suggestion
from bot.errors import CommandError
from bot.setup import prompts
from ledger.addresses import Address
from ledger.directory import People
from ledger.timing import SECOND

_CONNECT_SECONDS = 30


class Greeter:
    """The adapter's `Host`."""

    def __init__(self, adapter: Adapter, oldest_message: int, people: People) -> None:
        self.adapter = adapter
        self.bot_name = ""
        self._oldest_message = oldest_message
        self._people = people
        self._passed_over: set[Address] = set()
        self._is_ready = asyncio.Event()
        self._codes: dict[Address, str] = {}
        self._wants_a_user = False

    async def while_connected(self, work: Callable[[], Awaitable[None]], *, wants_a_user: bool) -> None:
        async def once_ready() -> None:
            try:
                await asyncio.wait_for(self._is_ready.wait(), _CONNECT_SECONDS)
            except TimeoutError:
                raise CommandError(
                    "The bot could not connect. Stop any other program that uses it, and try again."
                ) from None
            await work()

        self._wants_a_user = wants_a_user
        both = asyncio.create_task(self.adapter.run(self)), asyncio.create_task(once_ready())
        try:
            done, _ = await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        except ConnectError as error:
            raise CommandError(f"The bot could not connect: {error}") from None
        finally:
            for task in both:
                task.cancel()
            await asyncio.gather(*both, return_exceptions=True)

    async def user(self) -> Address:
        while True:
            typed = "".join(filter(str.isdigit, await prompts.line("Type the code that it answers with")))
            for sender, code in self._codes.items():
                if code == typed:
                    self._wants_a_user = False
                    return sender
            print("✗ The bot gave nobody that code." if self._codes else "✗ No message has reached the bot yet.")

    def ready(self, bot_name: str) -> None:
        self.bot_name = bot_name
        self._is_ready.set()

    def trouble(self, reason: str) -> None:
        print(f"\n! The bot is not receiving, and keeps trying: {reason}", flush=True)

    async def handle(self, inbound: Inbound) -> Reply | None:
        is_backlog = inbound.sent_at is not None and time.time() * SECOND - inbound.sent_at > self._oldest_message
        is_known = self._people.at(inbound.sender) is not None
        if is_known and self._wants_a_user and not is_backlog and inbound.sender not in self._passed_over:
            self._passed_over.add(inbound.sender)
            print(f"\n! {inbound.sender} is in the settings already, so it gets no code.", flush=True)
        if is_backlog or not self._wants_a_user or is_known:
            # Never finish handling it, so that the platform can deliver it again to the service.
            await asyncio.Future()
        if not inbound.place.is_direct:
            return None if inbound.command is None else Reply(Card(text="To set me up, send me a direct message."))
        while inbound.sender not in self._codes:
            if (code := f"{secrets.randbelow(10**8):08}") not in self._codes.values():
                self._codes[inbound.sender] = code
        code = self._codes[inbound.sender]
        return Reply(Card(text=f"If you are running taskbell init, type this code there: {code[:4]} {code[4:]}"))

    def paced(self, place: Address) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def suggest(self, inbound: Inbound) -> Sequence[Suggestion]:
        return ()

    async def chat_moved(self, old: Address, new: Address) -> None:
        """The service learns of it when it next posts there."""
