"""Talk to the dispatcher directly, on a ledger whose clock the test moves."""

import itertools

import pytest
import tomlkit

from adapters.contract import MAX_CARD_TEXT, MAX_CHOICES, MAX_COMMAND_BYTES, Inbound
from bot.chat.claim import Claim
from bot.chat.dispatcher import Dispatcher
from ledger.addresses import Address
from taskbell_client.text import width
from tests.support.home import PEOPLE

ME, ANA, GUEST, CHANNEL = "slack:user:U1", "slack:user:U2", "slack:user:U9", "slack:channel:C1"


def controls(card):
    """Each label that can be pressed or picked, with its command."""
    in_rows = {f"{button.label} {entry.tag}": button.command for entry in card.entries for button in entry.buttons}
    return in_rows | {each.label: each.command for each in (*(card.menu.choices if card.menu else ()), *card.buttons)}


def text_of(card):
    rows = (part for entry in card.entries for part in (entry.title, entry.ref, entry.facts, entry.note))
    return "\n".join(filter(None, (card.title, card.ref, card.facts, card.text, card.output, *rows, card.footer)))


class Chat:
    def __init__(self, simulator):
        self.ledger, self.settings = simulator.ledger, simulator.settings
        self._ids = itertools.count()
        self.configure()

    def configure(self, **settings):
        self.settings.reload(tomlkit.dumps(PEOPLE | settings))
        self.ledger.current_rules = self.settings.rules

    async def send(self, command, sender=ME, place=CHANNEL, **details):
        """Returns the reply, once it is known to keep the promises that adapters rely on."""
        inbound = Inbound(str(next(self._ids)), Address.parse(place), Address.parse(sender), command, **details)
        reply = await Dispatcher(self.settings, self.ledger, Claim(self.settings, self.ledger)).handle(None, inbound)
        if reply:
            card = reply.card
            assert "failed inside Taskbell" not in card.text
            assert all(len(command.encode()) <= MAX_COMMAND_BYTES for command in controls(card).values())
            assert width(text_of(card)) <= MAX_CARD_TEXT
            assert card.menu is None or len(card.menu.choices) <= MAX_CHOICES
        return reply

    async def press(self, reply, label, sender=ME, place=CHANNEL):
        return await self.send(controls(reply.card)[label], sender, place, pressed=True)

    async def fill(self, reply, label, value, sender=ME):
        prompt = (await self.press(reply, label, sender)).prompt
        return await self.send(prompt.command, sender, pressed=True, value=value)


@pytest.fixture
def chat(simulator):
    return Chat(simulator)
