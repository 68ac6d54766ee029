"""Slack payloads as neutral events."""

import json
import re
from dataclasses import dataclass
from typing import NamedTuple

from adapters.connection import time_in_id
from adapters.contract import Inbound
from adapters.slack.render import Json, read_button
from ledger.addresses import Address

_TYPED_BY_A_PERSON = (None, "file_share", "thread_broadcast")
_LINK = re.compile(r"<(?P<url>\w+:[^|>]+)(?:\|(?P<label>[^>]*))?>")


class Origin(NamedTuple):
    """Where a command or a press came from. A modal belongs to no chat, so it carries this with it."""

    channel: str
    thread: str | None
    response_url: str
    has_card: bool

    def packed_with(self, command: str) -> str:
        return json.dumps([command, *self])


@dataclass(frozen=True)
class Reader:
    account: str
    bot_user: str
    command: str

    def slash_command(self, body: Json, envelope_id: str) -> Inbound:
        return Inbound(
            id=body.get("trigger_id") or envelope_id,
            place=self._place(body["channel_id"], body["user_id"], None),
            sender=self._user(body["user_id"]),
            command=_as_typed(body.get("text") or ""),
            sender_name=body.get("user_name") or "",
        )

    def press(self, body: Json, envelope_id: str) -> Inbound:
        action, user = body["actions"][0], body["user"]["id"]
        thread, command = read_button((action.get("selected_option") or action)["value"])
        return Inbound(
            id=body.get("trigger_id") or envelope_id,
            place=self._place(pressed_channel(body), user, thread),
            sender=self._user(user),
            command=command,
            sent_at=time_in_id(float(action.get("action_ts", 0))),
            pressed=True,
            sender_name=_name(body["user"]),
        )

    def filled_modal(self, body: Json) -> tuple[Inbound, Origin]:
        view, user = body["view"], body["user"]["id"]
        command, *packed = json.loads(view["private_metadata"])
        origin = Origin(*packed)
        inbound = Inbound(
            id=view["id"],
            place=self._place(origin.channel, user, origin.thread),
            sender=self._user(user),
            command=command,
            pressed=True,
            value=view["state"]["values"]["value"]["value"].get("value") or "",
            sender_name=_name(body["user"]),
        )
        return inbound, origin

    def message(self, body: Json) -> Inbound | None:
        event = body["event"]
        user, channel, text = event.get("user"), event.get("channel", ""), event.get("text") or ""
        if not user or user == self.bot_user or event.get("bot_id") or event.get("edited"):
            return None
        is_mention, is_direct = event["type"] == "app_mention", channel.startswith("D")
        mention = re.search(rf"<@{self.bot_user}(\|[^>]*)?>[\s:,]*", text)
        # Words that arrive as both kinds of event count once: as a message in a DM, as a mention elsewhere.
        is_second_copy = is_mention if is_direct else mention and not is_mention
        if is_second_copy or event.get("subtype") not in _TYPED_BY_A_PERSON:
            return None
        addressed = text[mention.end() :] if mention else text if is_direct else ""
        words = "|".join(re.escape(word) for word in ("tasks", self.command.lstrip("/")))
        typed = re.fullmatch(rf"\s*/?(?:{words})(\s.*)?", addressed, re.IGNORECASE | re.DOTALL)
        thread = event.get("thread_ts")
        return Inbound(
            id=body.get("event_id") or f"{channel}:{event['ts']}",
            place=self._place(channel, user, thread if thread != event.get("ts") else None),
            sender=self._user(user),
            command=_as_typed(typed[1] or "") if typed else None,
            sent_at=time_in_id(float(body.get("event_time") or event.get("ts", 0))),
            text=_as_typed(text.replace(mention[0], "", 1) if mention else text),
            is_to_bot=is_mention or is_direct,
            reply_to=f"{channel}:{thread}" if thread else None,
            sender_name=_name(event.get("user_profile") or {}),
        )

    def _user(self, user: str) -> Address:
        return Address("slack", f"user:{user}", self.account)

    def _place(self, channel: str, user: str, thread: str | None) -> Address:
        return Address(
            "slack", f"user:{user}" if channel.startswith("D") else f"channel:{channel}", self.account, thread
        )


def pressed_channel(body: Json) -> str:
    return str((body.get("channel") or {}).get("id") or body["container"]["channel_id"])


def _name(user: Json) -> str:
    return next((str(user[key]) for key in ("display_name", "real_name", "name", "username") if user.get(key)), "")


def _as_typed(text: str) -> str:
    """Undo what Slack does to typed text: it wraps whatever looks like a link, and escapes three characters."""

    def unwrapped(link: re.Match[str]) -> str:
        return link["label"] if link["label"] and link["url"].endswith(link["label"]) else link["url"]

    return _LINK.sub(unwrapped, text).replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").strip()
