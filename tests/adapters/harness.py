"""A real adapter, its fake platform, and a host that records what it hears."""

import asyncio
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from adapters.contract import Button, Card, ConnectError, Entry, Reply, SendError, Tone
from adapters.discord.adapter import DiscordAdapter
from adapters.slack.adapter import SlackAdapter
from adapters.telegram.adapter import TelegramAdapter
from ledger.addresses import Address
from tests.fakes.discord import FakeDiscord
from tests.fakes.platform import Exchange
from tests.fakes.slack import FakeSlack
from tests.fakes.telegram import FakeTelegram
from tests.fakes.waiting import until

NOTICE = Card(
    title="✅ make test",
    ref="k3x9ab",
    facts="succeeded in 2m 5s",
    output="41 passed",
    footer="may be a repeat",
    buttons=(Button("Details", "show k3x9ab"),),
    tone=Tone.GOOD,
)
BOARD = Card(
    title="Tasks",
    facts="5 active",
    entries=tuple(
        Entry(
            "🔄 deploy",
            ref,
            "cli · running for 3m",
            "▰▰▰▱▱ 60% step 3",
            (Button("Details", f"show {ref}"), Button("Cancel", f"cancel {ref}", danger=True)),
        )
        for ref in ("task01", "task02", "task03", "task04", "task05")
    ),
    footer="+2 more",
    buttons=(Button("Refresh", ""),),
)


@dataclass(frozen=True)
class Platform:
    fake: type
    adapter: type
    user: str
    chat: str
    thread: str


PLATFORMS = {
    "telegram": Platform(
        FakeTelegram, TelegramAdapter, "telegram:111", "telegram:-100123", "telegram:-100123:topic:42"
    ),
    "slack": Platform(FakeSlack, SlackAdapter, "slack:user:U1", "slack:channel:C1", "slack:channel:C1:thread:171.001"),
    "discord": Platform(FakeDiscord, DiscordAdapter, "discord:user:55", "discord:channel:200", "discord:channel:201"),
}


class RecordingHost:
    def __init__(self):
        self.states = []
        self.heard = []
        self.moves = []
        self.paced_attempts = []  # Each is (place, the wait that the platform asked for).
        self.reply = Reply(BOARD)
        self.suggestions = []
        self.release = asyncio.Event()  # The command "slow" waits for this.

    def ready(self, bot_name):
        self.states.append("ready")

    def trouble(self, reason):
        self.states.append(reason)

    async def handle(self, inbound):
        self.heard.append(inbound)
        if inbound.command == "slow":
            await self.release.wait()
        return None if inbound.command is None else self.reply

    @asynccontextmanager
    async def paced(self, place):
        try:
            yield
        except SendError as error:
            self.paced_attempts.append((str(place), error.retry_after))
            raise
        self.paced_attempts.append((str(place), None))

    async def suggest(self, inbound):
        self.heard.append(inbound)
        return self.suggestions

    async def chat_moved(self, old, new):
        self.moves.append((str(old), str(new)))


class AdapterHarness:
    def __init__(self, fake, account="default", **settings):
        platform = PLATFORMS[fake.name]
        self.user, self.chat, self.thread = platform.user, platform.chat, platform.thread
        self.fake = fake
        self.account = account
        self.host = RecordingHost()
        self.adapter = platform.adapter(account, **fake.settings(account) | settings)
        self.run = None

    async def start(self):
        self.host.states.clear()
        self.run = asyncio.create_task(self.adapter.run(self.host))
        await until(lambda: self.host.states or self.run.done())
        if self.host.states == ["ready"]:
            await self.fake.connected(self.account)

    async def stop(self):
        self.run.cancel()
        with suppress(asyncio.CancelledError, ConnectError):
            await self.run

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        await self.stop()

    def address(self, written):
        return Address.parse(f"{written}@{self.account}")

    async def send(self, to, card=NOTICE, key=None):
        await self.adapter.send(self.address(to), card, key or f"key{next(self.fake.numbers)}")
        return self.fake.posts[-1]

    async def deliver(self, place, make_event):
        """Deliver an event that the fake's common interface has no word for."""
        exchange = Exchange(self.address(place), self.address(self.user).platform_id)
        await self.fake.deliver(exchange, make_event(exchange))
        return exchange

    async def heard_so_far(self):
        """What the host heard of all that was delivered. A last command shows that nothing is still on its way."""
        await self.fake.command(self.user, self.user, "last", account=self.account)
        heard, self.host.heard = self.host.heard, []
        return [inbound for inbound in heard if inbound.command != "last"]


@asynccontextmanager
async def running(name):
    async with PLATFORMS[name].fake() as fake, AdapterHarness(fake) as harness:
        yield harness


async def failure_of(call):
    try:
        await call
    except SendError as error:
        return error
    raise AssertionError("the call succeeded")
