"""Discord's interactions and messages as neutral events."""

import re

import discord

from adapters.connection import time_in_id
from adapters.contract import Inbound
from ledger.addresses import Address


def read_interaction(interaction: discord.Interaction, account: str, command: str, value: str | None = None) -> Inbound:
    channel, sender = interaction.channel, _user(interaction.user.id, account)
    # A DM between two people is also without a guild, but the bot is not in it.
    is_among_others = interaction.context.private_channel or isinstance(channel, discord.GroupChannel)
    is_own_dm = interaction.guild_id is None and not is_among_others
    return Inbound(
        id=str(interaction.id),
        place=sender if is_own_dm else _channel(interaction.channel_id, account),
        sender=sender,
        command=command,
        sent_at=time_in_id(interaction.created_at.timestamp()),
        pressed=interaction.type in (discord.InteractionType.component, discord.InteractionType.modal_submit),
        value=value,
        sender_name=interaction.user.display_name,
        parent=_parent(channel, account),
    )


def read_message(message: discord.Message, account: str, channel: object, bot_id: int) -> Inbound:
    sender, is_direct = _user(message.author.id, account), isinstance(message.channel, discord.DMChannel)
    # The bot has a role of its own name, and Discord's picker often inserts that in its place.
    role = message.guild.self_role if message.guild else None
    names = f"!?{bot_id}|&{role.id}" if role else f"!?{bot_id}"
    text, mentions = re.subn(rf"<@(?:{names})>[,:]?", "", message.content)
    is_always_shown = is_direct or any(user.id == bot_id for user in message.mentions)
    return Inbound(
        id=str(message.id),
        place=sender if is_direct else _channel(message.channel.id, account),
        sender=sender,
        command=None,
        sent_at=time_in_id(message.created_at.timestamp()),
        parent=_parent(channel, account),
        sender_name=message.author.display_name,
        text=text.strip(),
        is_to_bot=is_always_shown or bool(mentions) or role in message.role_mentions,
        reply_to=str(message.reference.message_id) if message.reference else None,
        # Without the Message Content intent, other messages arrive empty, even one that mentions the bot's role.
        is_text_withheld=not (is_always_shown or message.content or message.attachments or message.stickers),
    )


def _user(user_id: int, account: str) -> Address:
    return Address("discord", f"user:{user_id}", account)


def _channel(channel_id: int | None, account: str) -> Address:
    if channel_id is None:
        raise ValueError("Discord named no channel")
    return Address("discord", f"channel:{channel_id}", account)


def _parent(channel: object, account: str) -> Address | None:
    return _channel(channel.parent_id, account) if isinstance(channel, discord.Thread) else None
