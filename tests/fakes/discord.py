"""Discord's REST API and interactions on loopback."""

import asyncio
import json
import time
import zlib
from collections import defaultdict

from aiohttp import web

from ledger.addresses import Address
from tests.fakes import discord_messages, pictures
from tests.fakes import discord_objects as objects
from tests.fakes.discord_gateway import FakeGateway
from tests.fakes.platform import FakePlatform, require
from tests.fakes.server import Refusal, json_response
from tests.fakes.waiting import until

_EPOCH_MS = 1_420_070_400_000
_EPHEMERAL = 64
_COMMAND, _PRESS, _FILLED = 2, 3, 5
_MESSAGE, _DEFER_MESSAGE, _DEFER_UPDATE, _UPDATE, _CHOICES, _MODAL = 4, 5, 6, 7, 8, 9


def _error(status, code, message):
    return json_response({"code": code, "message": message}, status)


def _untranslated(value):
    if isinstance(value, dict):
        return {key: _untranslated(each) for key, each in value.items() if not key.endswith("_localizations")}
    return [_untranslated(each) for each in value] if isinstance(value, list) else value


class FakeDiscord(FakePlatform):
    name = "discord"

    def __init__(self):
        super().__init__()
        self.gateway = FakeGateway(self)
        self.commands = defaultdict(list)
        self.choices = None
        self.can_open_dms = True
        self.interactions_endpoint = None
        self.nonce_seconds = 180
        self._parents = {}
        self._dm_channels = {}
        self._history = defaultdict(dict)  # Channel id to message id to (message, post), oldest first.
        self._nonces = {}
        self._interactions = {}
        self._filled = set()  # The exchanges that began with a filled modal.
        self._thinking = {}  # Token to the flags of a deferred response.

    def settings(self, account="default"):
        token = self.issue(f"fake-discord-token-{account}", account)
        return {"token": token, "api_url": f"{self.url}/api/v10", "gateway_url": self.gateway.url}

    async def connected(self, account="default"):
        await asyncio.sleep(0.01)  # Lets the socket of a bot that has just died close.
        await until(lambda: self.gateway.sockets[account])

    def add_thread(self, thread_id, parent_id):
        self._parents[str(thread_id)] = str(parent_id)

    def delete(self, post):
        for messages in self._history.values():
            messages.pop(post.id, None)

    def bot_user(self, account):
        return objects.user(10**12 + zlib.crc32(account.encode()), "taskbell", bot=True)

    def command_event(self, exchange, text, age):
        action, _, args = text.partition(" ")
        options = [{"type": 3, "name": name, "value": value} for name, value in (("action", action), ("args", args))]
        data = {"id": "1", "type": 1, "name": "tasks", "options": [option for option in options if option["value"]]}
        return self.interaction_event(exchange, _COMMAND, data, age)

    def press_event(self, exchange, handle):
        data = handle if isinstance(handle, dict) else {"component_type": 2, "custom_id": handle}
        return self._on_pressed_message(exchange, _PRESS, data)

    def fill_event(self, exchange, prompt, text):
        self._filled.add(exchange)
        field = {"type": 4, "id": 2, "custom_id": prompt.payload["components"][0]["component"]["custom_id"]}
        components = [{"type": 18, "id": 1, "component": field | {"value": text}}]
        data = {"custom_id": prompt.payload["custom_id"], "components": components}
        return self._on_pressed_message(exchange, _FILLED, data)

    def reply_event(self, exchange, post, text):
        """A reply pings the author unless that is switched off, and so the bot may read it."""
        reference = {"message_id": post.id, "channel_id": self._channel(exchange.place)["id"]}
        mentions = [self.bot_user(post.account)]
        return self.message_event(exchange, text, type=19, message_reference=reference, mentions=mentions)

    def _on_pressed_message(self, exchange, kind, data):
        name, event = self.interaction_event(exchange, kind, data)
        if post := exchange.pressed:
            event["message"] = objects.message(post.id, event["channel_id"], self.bot_user(post.account), {})
        return name, event

    def interaction_event(self, exchange, kind, data, age=0):
        place, interaction_id = exchange.place, self._snowflake(age)
        self._interactions[f"token-{interaction_id}"] = exchange
        channel = self._channel(place)
        in_guild = {
            "guild_id": objects.GUILD_ID,
            "member": objects.member(exchange.sender) | {"user": self._user(exchange)},
            "context": 0,
        }
        return "INTERACTION_CREATE", {
            "id": interaction_id,
            "application_id": self.bot_user(place.account)["id"],
            "type": kind,
            "token": f"token-{interaction_id}",
            "version": 1,
            "attachment_size_limit": 10 * 1024 * 1024,
            "data": data,
            "channel": channel,
            "channel_id": channel["id"],
        } | ({"user": self._user(exchange), "context": 1} if place.is_direct else in_guild)

    def message_event(self, exchange, text, **fields):
        channel_id = self._channel(exchange.place)["id"]
        message = objects.message(self._snowflake(), channel_id, self._user(exchange), {"content": text})
        self._history[channel_id][message["id"]] = (message, None)
        return "MESSAGE_CREATE", message | ({} if exchange.place.is_direct else {"guild_id": objects.GUILD_ID}) | fields

    async def deliver(self, exchange, event):
        await self.gateway.dispatch(exchange.place.account, *event)

    def routes(self):
        api, messages, webhook = "/api/v10", "/channels/{channel}/messages", "/webhooks/{application}/{token}"
        return [
            web.get("/gateway", self.gateway.serve),
            web.get(f"{api}/{{what:gateway|users/@me|oauth2/applications/@me}}", self._describe),
            web.route("*", api + "/applications/{application}/commands", self._commands),
            web.post(api + "/users/@me/channels", self._open_dm),
            web.get(api + "/channels/{channel}", self._get_channel),
            web.get(api + messages, self._read_history),
            web.post(api + messages, self._create),
            web.patch(api + messages + "/{message}", self._edit),
            web.post(api + "/interactions/{id}/{token}/callback", self._callback),
            web.post(api + webhook, self._follow_up),
            web.route("*", api + webhook + "/messages/@original", self._follow_up),
        ]

    def too_many_requests(self, seconds):
        body = {"message": "You are being rate limited.", "retry_after": round(seconds, 3), "global": False}
        return json_response(body, 429, {"Via": "1.1 google", "Retry-After": str(int(seconds) + 1)})

    def server_error(self):
        return _error(500, 0, "500: Internal Server Error")

    def bad_payload(self, problem):
        return _error(400, 50035, f"Invalid Form Body: {problem}")

    def _user(self, exchange):
        return objects.user(exchange.sender, global_name=self.names.get(exchange.sender))

    def _snowflake(self, age=0):
        return str((int((time.time() - age) * 1000) - _EPOCH_MS) << 22 | next(self.numbers) % 2**22)

    def _channel(self, place):
        if not place.is_direct:
            return objects.guild_channel(place.platform_id, self._parents.get(place.platform_id))
        return objects.dm_channel(self._dm_channels.setdefault(place, self._snowflake()), place.platform_id)

    def _account(self, request):
        if account := self.account_of(request.headers.get("Authorization", "").removeprefix("Bot ")):
            return account
        raise Refusal(_error(401, 0, "401: Unauthorized"))

    def _place(self, request):
        account, channel_id = self._account(request), request.match_info["channel"]
        dm = next((place for place, dm_id in self._dm_channels.items() if dm_id == channel_id), None)
        return dm or Address("discord", f"channel:{channel_id}", account)

    def _check_place(self, place):
        parent = self._parents.get(place.platform_id)
        if self.is_refused(place) and place.is_direct:
            raise Refusal(_error(403, 50007, "Cannot send messages to this user"))
        if self.is_refused(place) or (parent and self.is_refused(Address("discord", f"channel:{parent}"))):
            raise Refusal(_error(403, 50001, "Missing Access"))

    async def _describe(self, request):
        bot = self.bot_user(self._account(request))
        application = objects.application(bot["id"], self.interactions_endpoint)
        answers = {"gateway": {"url": self.gateway.url}, "users/@me": bot}
        return json_response(answers.get(request.match_info["what"], application))

    async def _commands(self, request):
        account = self._account(request)
        if request.method == "PUT":
            self.commands[account] = await request.json()
        is_whole = request.method == "PUT" or request.query.get("with_localizations") == "true"
        return json_response(self.commands[account] if is_whole else _untranslated(self.commands[account]))

    async def _open_dm(self, request):
        user = Address("discord", f"user:{(await request.json())['recipient_id']}", self._account(request))
        return json_response(self._channel(user)) if self.can_open_dms else self.server_error()

    async def _get_channel(self, request):
        return json_response(self._channel(self._place(request)))

    async def _read_history(self, request):
        place, before = self._place(request), int(request.query.get("before", 2**64))
        if not place.is_direct:
            self._check_place(place)
        history = {} if self.deny_history else self._history[request.match_info["channel"]]
        newest_first = [message for message, _ in reversed(history.values()) if int(message["id"]) < before]
        return json_response(newest_first[: min(int(request.query.get("limit", 50)), 100)])

    async def _create(self, request):
        place, channel_id, file = self._place(request), request.match_info["channel"], None
        if request.content_type == "multipart/form-data":
            form = await request.post()
            body, file = json.loads(form["payload_json"]), (form["files[0]"].filename, form["files[0]"].file.read())
        else:
            body = await request.json()

        def accept():
            self._check_place(place)
            shown, nonce = self.checked(discord_messages.read, body), (place.account, body.get("nonce"))
            if file and len(file[1]) > 10 * 1024 * 1024:
                self.violations.append(("file too large", file[0]))
                return _error(413, 40005, "Request entity too large")
            first, sent = self._nonces.get(nonce, (None, 0))
            if first and body.get("enforce_nonce") and time.monotonic() - sent < self.nonce_seconds:
                is_there = first["id"] in self._history[first["channel_id"]]
                return json_response(first) if is_there else _error(404, 10008, "Unknown Message")
            post = self.show(place, self._snowflake(), shown, body, file=file, is_reply="nonce" not in body)
            post.is_picture = bool(file) and pictures.is_previewed(*file)
            message = self._remember(place, post)
            self._nonces[nonce] = (message, time.monotonic())
            return json_response(message)

        return await self.posting(request, accept, [((place.account, channel_id), 5, 5), (place.account, 50, 1)])

    async def _edit(self, request):
        place, body = self._place(request), await request.json()

        def accept():
            self._check_place(place)
            _, post = self._history[request.match_info["channel"]].get(request.match_info["message"], (None, None))
            if post is None:
                return _error(404, 10008, "Unknown Message")
            self.show_edit(post, self.checked(discord_messages.read, body), body)
            return json_response(self._remember(place, post))

        return await self.posting(request, accept, [((place, "edits"), 5, 5), (place.account, 50, 1)])

    def _remember(self, place, post):
        message = objects.message(post.id, self._channel(place)["id"], self.bot_user(place.account), post.payload)
        if not post.private:
            self._history[message["channel_id"]][post.id] = (message, post)
        return message

    def _answer(self, exchange, body, *, replacing):
        shown, post = self.checked(discord_messages.read, body), exchange.pressed
        if replacing:
            self.show_edit(post, shown, body, exchange)
        else:
            private = bool(body.get("flags", 0) & _EPHEMERAL)
            post = self.show(exchange.place, self._snowflake(), shown, body, exchange, is_reply=True, private=private)
        exchange.acknowledged = True
        return json_response(self._remember(exchange.place, post))

    async def _callback(self, request):
        token, body = request.match_info["token"], await request.json()
        exchange, kind, data = self._interactions[token], body["type"], body.get("data", {})
        if exchange.acknowledged:
            return _error(400, 40060, "Interaction has already been acknowledged.")
        if exchange.age > 3:
            self.violations.append(("acknowledged after 3 s", body))
            return _error(404, 10062, "Unknown interaction")
        self.checked(require, exchange.pressed or kind not in (_UPDATE, _DEFER_UPDATE), "type: there is no message")
        if kind == _MODAL:
            self.checked(require, exchange not in self._filled, "type: a modal cannot answer a modal")
            shown = self.checked(discord_messages.read_modal, data)
            self.show(exchange.place, "", shown, data, exchange, is_reply=True, private=True)
        if kind in (_MESSAGE, _UPDATE):
            return await self.posting(request, lambda: self._answer(exchange, data, replacing=kind == _UPDATE))
        if kind == _CHOICES:
            texts = [choice[key] for choice in data["choices"] for key in ("name", "value")]
            self.checked(require, len(texts) <= 50 and all(1 <= len(text) <= 100 for text in texts), "choices")
            self.choices = data["choices"]
        if kind == _DEFER_MESSAGE:
            self._thinking[token] = data.get("flags", 0)
        exchange.acknowledge(final_if_prompt=kind == _DEFER_UPDATE)
        return web.Response(status=204)

    async def _follow_up(self, request):
        token = request.match_info["token"]
        exchange = self._interactions[token]
        if not exchange.acknowledged:
            return _error(404, 10015, "Unknown Webhook")
        if request.method == "DELETE":
            exchange.settled = True
            return web.Response(status=204)
        body = await request.json()
        if token in self._thinking:
            body["flags"] = self._thinking[token]
        replacing = request.method == "PATCH" and token not in self._thinking
        return await self.posting(request, lambda: self._answer(exchange, body, replacing=replacing))
