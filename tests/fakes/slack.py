"""Slack's Web API and Socket Mode on loopback."""

import asyncio
import html
import json
import math
import re
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from aiohttp import web

from ledger.addresses import Address
from tests.fakes import pictures, slack_messages
from tests.fakes.platform import FakePlatform, require
from tests.fakes.server import Refusal, json_response
from tests.fakes.waiting import until

BOT_USER = "UBOT"
MANIFEST = Path(__file__).parents[2] / "config" / "slack-manifest.yaml"
_SCOPE_OF = {"chat": "chat:write", "files": "files:write", "conversations.open": "im:write"}
_EPHEMERAL_ARGUMENTS = {"attachments", "blocks", "channel", "link_names", "parse", "text", "thread_ts", "user"}


def manifest_scopes():
    listed = re.search(r"^    bot:\n((?:      - .*\n)+)", MANIFEST.read_text(), re.MULTILINE)[1]
    return set(re.findall(r"- ([\w:]+)", listed))


def _ok(headers=None, **body):
    return json_response({"ok": True, **body}, headers=headers)


def _error(code, **details):
    return json_response({"ok": False, "error": code, **details})


def _channel(place):
    return f"D{place.platform_id}" if place.is_direct else place.platform_id


class FakeSlack(FakePlatform):
    """The DM of user U1 is DU1. Events wait for a socket; slash commands and presses without one are lost."""

    name = "slack"

    def __init__(self):
        super().__init__()
        self.scopes = manifest_scopes()
        self.page_size = 200
        self.trigger_seconds = 3
        self.sockets = defaultdict(list)
        self.unacknowledged = {}  # Envelope id to (exchange, envelope).
        self._exchanges = {}
        self._responses = Counter()
        self._history = defaultdict(list)  # (Account, channel, thread) to messages, oldest first.
        self._messages = {}
        self._files = {}
        self._last_ts = 0

    def settings(self, account="default"):
        tokens = {f"{kind}_token": f"{prefix}-fake-{account}" for kind, prefix in (("bot", "xoxb"), ("app", "xapp"))}
        return {key: self.issue(token, account) for key, token in tokens.items()} | {"api_url": f"{self.url}/api"}

    async def connected(self, account="default"):
        await asyncio.sleep(0.01)  # Lets the socket of a bot that has just died close.
        await until(lambda: self.sockets[account])

    def command_event(self, exchange, text, age):
        place = exchange.place
        if place.thread or age:  # Slash commands work in no thread, and carry no time.
            return self.message_event(exchange, f"{'' if place.is_direct else f'<@{BOT_USER}> '}tasks {text}", age)
        body = {"command": "/tasks", "text": html.escape(text, quote=False), "user_id": exchange.sender}
        body["user_name"] = self.names.get(exchange.sender, "")
        return "slash_commands", body | {"channel_id": _channel(place), "team_id": "T1"} | self._trigger(exchange)

    def message_event(self, exchange, text, age=0, **fields):
        place, mention = exchange.place, f"<@{BOT_USER}>"
        event = {
            "type": "app_mention" if mention in text and not place.is_direct else "message",
            "user": exchange.sender,
            "text": html.escape(text, quote=False).replace(html.escape(mention), mention),
            "channel": _channel(place),
            "ts": self._next_ts(),
        } | ({"thread_ts": place.thread} if place.thread else {})
        if name := self.names.get(exchange.sender):
            event["user_profile"] = {"display_name": name}
        self._history[place.account, _channel(place), place.thread].append(event)
        body = {"type": "event_callback", "team_id": "T1", "event_id": f"Ev{next(self.numbers)}"}
        return "events_api", body | {"event_time": int(time.time() - age), "event": event | fields}

    def press_event(self, exchange, button):
        post, channel = exchange.pressed, _channel(exchange.place)
        # An ephemeral message comes without `message`, and here without its thread.
        thread = {"thread_ts": exchange.place.thread} if exchange.place.thread else {}
        body = {
            "type": "block_actions",
            "team": {"id": "T1"},
            "user": self._user(exchange),
            "channel": {"id": channel},
            "container": {
                "type": "message",
                "message_ts": post.id,
                "channel_id": channel,
                "is_ephemeral": post.private,
            },
            "actions": [button | {"action_ts": self._next_ts()}],
        } | ({} if post.private else {"message": {"ts": post.id, **thread}})
        return "interactive", body | self._trigger(exchange)

    def fill_event(self, exchange, prompt, text):
        view = prompt.payload["view"]
        block = view["blocks"][-1]
        values = {block["block_id"]: {block["element"]["action_id"]: {"type": "plain_text_input", "value": text}}}
        # The bot answers through the response URL of whatever opened the modal.
        self._exchanges[prompt.payload["trigger_id"]] = exchange
        body = {"type": "view_submission", "team": {"id": "T1"}, "user": self._user(exchange), "response_urls": []}
        return "interactive", body | {"view": view | {"id": prompt.id, "state": {"values": values}}}

    def reply_event(self, exchange, post, text):
        """Slack's only reply is in a thread, and names the thread's first message."""
        exchange.place = replace(exchange.place, thread=exchange.place.thread or post.id)
        return self.message_event(exchange, text)

    def expire_response_urls(self):
        self._responses.update(dict.fromkeys(self._exchanges, 5))

    async def deliver(self, exchange, event):
        kind, payload = event
        is_in_channel = payload.get("event", {}).get("type") == "message" and not exchange.place.is_direct
        if is_in_channel and "- message.channels" not in MANIFEST.read_text():
            exchange.settled = True
            return
        envelope = {"type": kind, "envelope_id": f"envelope-{next(self.numbers)}", "payload": payload}
        self.unacknowledged[envelope["envelope_id"]] = (exchange, envelope)
        for socket in self.sockets[exchange.place.account][-1:]:
            await self._push(socket, exchange, envelope)

    def routes(self):
        return [
            web.route("*", "/api/{method}", self._call),
            web.get("/socket/{account}", self._socket_mode),
            web.post("/respond/{trigger}", self._respond),
            web.post("/upload/{file}", self._receive_file),
        ]

    def too_many_requests(self, seconds):
        return json_response({"ok": False, "error": "ratelimited"}, 429, {"Retry-After": str(math.ceil(seconds))})

    def server_error(self):
        return web.Response(status=500, text="<html>Server Error</html>", content_type="text/html")

    def bad_payload(self, problem):
        return _error(problem)

    def _user(self, exchange):
        return {"id": exchange.sender, "name": self.names.get(exchange.sender, "")}

    def _next_ts(self):
        self._last_ts = max(self._last_ts + 1, time.time_ns() // 1000)
        return f"{self._last_ts // 10**6}.{self._last_ts % 10**6:06}"

    def _trigger(self, exchange):
        trigger = f"trigger-{next(self.numbers)}"
        self._exchanges[trigger] = exchange
        return {"trigger_id": trigger, "response_url": f"{self.url}/respond/{trigger}"}

    async def _push(self, socket, exchange, envelope):
        exchange.started = time.monotonic()
        with suppress(ConnectionError):
            await socket.send_json(envelope)

    async def _socket_mode(self, request):
        account, socket = request.match_info["account"], web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello"})
        self.sockets[account].append(socket)
        try:
            for exchange, envelope in list(self.unacknowledged.values()):
                if exchange.place.account == account and envelope["type"] == "events_api":
                    await self._push(socket, exchange, envelope)
            async for message in socket:
                exchange, envelope = self.unacknowledged.pop(message.json()["envelope_id"], (None, None))
                if exchange and exchange.age > 3:
                    self.violations.append(("acknowledged after 3 s", envelope))
                if exchange:
                    exchange.acknowledge(final_if_prompt=True)
        finally:
            self.sockets[account].remove(socket)
        return socket

    async def _call(self, request):
        method, token = request.match_info["method"], request.headers.get("Authorization", "").removeprefix("Bearer ")
        body = await request.json() if request.content_type == "application/json" else await request.post()
        fields, account = {**request.query, **body}, self.account_of(token)
        if account is None:
            return _error("invalid_auth")
        if token.startswith("xapp") != (method == "apps.connections.open"):
            return _error("not_allowed_token_type")
        self._need_scope(_SCOPE_OF.get(method) or _SCOPE_OF.get(method.partition(".")[0]))
        match method:
            case "apps.connections.open":
                return _ok(url=f"{self.url.replace('http', 'ws')}/socket/{account}")
            case "auth.test":
                scopes = {"x-oauth-scopes": ",".join(sorted(self.scopes))}
                return _ok(scopes, team_id="T1", user="taskbell", user_id=BOT_USER, bot_id="B1")
            case "conversations.open":
                return _ok(channel={"id": f"D{fields['users']}"})
            case "conversations.history" | "conversations.replies":
                return self._read_history(self._place(account, fields["channel"], fields.get("ts")), fields)
            case "files.getUploadURLExternal":
                self.checked(require, int(fields["length"]) > 0, "invalid_arguments")
                file_id = f"F{next(self.numbers)}"
                self._files[file_id] = (fields["filename"], None)
                return _ok(file_id=file_id, upload_url=f"{self.url}/upload/{file_id}")
            case "views.open":
                return self._open_modal(fields)
            case "chat.update":
                return await self.posting(request, lambda: self._update(account, fields), [((account, method), 50, 60)])
            case "chat.postMessage" | "chat.postEphemeral" | "files.completeUploadExternal":
                place = self._place(account, fields.get("channel") or fields["channel_id"], fields.get("thread_ts"))
                accept = self._share_file if method.startswith("files") else self._post
                # "About one a second" allows short bursts. The other two methods have a budget by the minute.
                rate = ((account, place.to), 3, 3) if method == "chat.postMessage" else ((account, method), 100, 60)
                return await self.posting(request, lambda: accept(place, fields), [rate])
        return _error("unknown_method")

    def _need_scope(self, scope):
        if scope and scope not in self.scopes:
            raise Refusal(_error("missing_scope", needed=scope))

    def _place(self, account, channel, thread):
        is_direct = channel.startswith(("D", "U", "W"))
        place = Address("slack", f"user:{channel.removeprefix('D')}" if is_direct else f"channel:{channel}", account)
        return replace(place, thread=thread)

    def _check_place(self, place):
        if self.is_refused(replace(place, thread=None)):
            raise Refusal(_error("channel_not_found" if place.is_direct else "not_in_channel"))
        if self.is_refused(place):
            raise Refusal(_error("cannot_reply_to_message"))

    def _post(self, place, fields):
        self._check_place(place)
        shown, ts, metadata = self.checked(slack_messages.read, fields), self._next_ts(), fields.get("metadata")
        if "user" in fields:
            self.checked(require, fields.keys() <= _EPHEMERAL_ARGUMENTS, "invalid_arguments")
        elif fields.get("unfurl_links", True) or fields.get("unfurl_media", True):
            shown.markup += re.findall(r"https?://\S+", shown.text)
        post = self.show(place, ts, shown, fields, is_reply=not metadata, private="user" in fields)
        if post.private:
            return _ok(message_ts=ts)
        message = {"type": "message", "ts": ts, "user": BOT_USER, "bot_id": "B1", "text": fields.get("text")}
        if metadata and re.fullmatch(r"[\w-]+", metadata["event_type"]):  # Else it is dropped, with only a warning.
            message["metadata"] = metadata
        self._history[place.account, _channel(place), place.thread].append(message)
        self._messages[place.account, _channel(place), ts] = post
        return _ok(channel=_channel(place), ts=ts)

    def _open_modal(self, fields):
        exchange = self._exchanges[fields["trigger_id"]]
        if exchange.age > self.trigger_seconds:
            return _error("expired_trigger_id")
        view_id, shown = f"V{next(self.numbers)}", self.checked(slack_messages.read_modal, fields["view"])
        self.show(exchange.place, view_id, shown, fields, exchange, is_reply=True, private=True)
        return _ok(view={"id": view_id})

    def _update(self, account, fields):
        self._check_place(self._place(account, fields["channel"], None))
        if not (post := self._messages.get((account, fields["channel"], fields["ts"]))):
            return _error("message_not_found")
        self.show_edit(post, self.checked(slack_messages.read, fields), fields)
        return _ok(channel=fields["channel"], ts=post.id)

    def _read_history(self, place, fields):
        self._need_scope(
            "a history scope" if self.deny_history else "im:history" if place.is_direct else "channels:history"
        )
        self._check_place(place)
        if fields["channel"] != _channel(place):
            return _error("channel_not_found")
        history = self._history[place.account, _channel(place), place.thread]
        messages = [message for message in history if float(message["ts"]) > float(fields.get("oldest", 0))]
        if fields.get("include_all_metadata") not in ("1", "true"):
            messages = [{key: value for key, value in each.items() if key != "metadata"} for each in messages]
        if not place.thread:
            messages.reverse()
        stamps = [message["ts"] for message in messages]
        start = stamps.index(fields["cursor"]) if "cursor" in fields else 0
        end = start + min(int(fields.get("limit", 100)), self.page_size)
        cursor = stamps[end] if end < len(stamps) else ""
        return _ok(messages=messages[start:end], has_more=bool(cursor), response_metadata={"next_cursor": cursor})

    async def _receive_file(self, request):
        file_id = request.match_info["file"]
        self._files[file_id] = (self._files[file_id][0], await request.read())
        return web.Response(text="OK")

    def _share_file(self, place, fields):
        self._check_place(place)
        self.checked(require, fields["channel_id"] == _channel(place), "invalid_channel")
        file_id, comment = json.loads(fields["files"])[0]["id"], fields.get("initial_comment")
        name, data = self._files.pop(file_id)
        self.checked(require, data, "file_not_found")
        shown = self.checked(slack_messages.read, {"text": comment or name})
        self.show(place, file_id, shown, fields, file=(name, data), is_picture=pictures.is_previewed(name, data))
        return _ok(files=[{"id": file_id}])

    async def _respond(self, request):
        trigger, fields = request.match_info["trigger"], await request.json()
        exchange = self._exchanges[trigger]

        def accept():
            self._responses[trigger] += 1
            if self._responses[trigger] > 5:
                return web.Response(status=404, text="used_url")
            shown = self.checked(slack_messages.read, fields)
            if exchange.pressed and fields.get("replace_original", True):
                self.show_edit(exchange.pressed, shown, fields, exchange)
            else:
                place = replace(exchange.place, thread=fields.get("thread_ts"))
                private = fields.get("response_type") != "in_channel"
                self.show(place, self._next_ts(), shown, fields, exchange, is_reply=True, private=private)
            return web.Response(text="ok")

        return await self.posting(request, accept)
