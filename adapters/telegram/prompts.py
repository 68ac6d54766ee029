"""Prompts as forced replies. A reply quotes its prompt, so a link in the prompt carries all that must be remembered."""

import base64
import re
from typing import NamedTuple

from telegram import ForceReply, Message

from adapters.contract import Card, Inbound, Prompt
from adapters.layout import dotted
from adapters.telegram.render import card_html
from taskbell_client.text import clip, one_line

_LINK = re.compile(r"https://t\.me/\w+\?prompt=(?P<card>\d*)-(?P<command>[A-Z2-7]*)")


class Asked(NamedTuple):
    command: str
    card_id: str | None  # The message whose button led to the prompt.


def prompt_html(prompt: Prompt, inbound: Inbound, card_id: str | None, bot_name: str) -> str:
    command = base64.b32encode(prompt.command.encode()).decode().rstrip("=")
    card = Card(
        one_line(prompt.title, 200),
        text=clip(prompt.label, 1000),
        output=clip(prompt.initial, 1000),  # A reply cannot be filled in beforehand, but this can be copied.
        footer=dotted(one_line(prompt.placeholder, 200), "Reply to this message."),
        mentions=() if inbound.place.is_direct else (inbound.sender.platform_id,),
    )
    return f'<a href="https://t.me/{bot_name}?prompt={card_id or ""}-{command}">✏️</a> {card_html(card)}'


def forced_reply(prompt: Prompt, inbound: Inbound) -> ForceReply:
    """Make the markup that opens a reply field. In a group, it opens only for the person whom the prompt mentions."""
    return ForceReply(not inbound.place.is_direct, one_line(prompt.placeholder or prompt.label, 64) or None)


def asked_in(message: Message) -> Asked | None:
    """Read one of the bot's own messages as a prompt."""
    for entity in message.entities:
        if entity.offset == 0 and (link := _LINK.fullmatch(entity.url or "")):
            command = base64.b32decode(link["command"] + "=" * (-len(link["command"]) % 8))
            return Asked(command.decode(), link["card"] or None)
    return None
