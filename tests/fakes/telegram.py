"""The Telegram Bot API on loopback."""

import asyncio
import json
import math
import time
import zlib
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace

from aiohttp import web

from ledger.addresses import Address
from tests.fakes import pictures, telegram_messages
from tests.fakes.platform import Exchange, FakePlatform, Shown, require
from tests.fakes.server import Refusal, json_response
from tests.fakes.waiting import until

BOT_NAME = "TaskbellBot"
_JSON_FIELDS = ("allowed_updates", "commands", "disable_notification", "link_preview_options", "reply_markup")


def _ok(result):
    return json_response({"ok": True, "result": result})


def _error(status, description, **parameters):
    body = {"ok": False, "error_code": status, "description": description}
    return json_response(body | ({"parameters": parameters} if parameters else {}), status)


def _is_private(message):
    """Privacy mode lets through commands, replies to the bot and service messages, but no mention."""
    answers_bot = message.get("reply_to_message", {}).get("from", {}).get("username") == BOT_NAME
    return bool(message.get("text")) and not (message["text"].startswith("/") or answers_bot)


class FakeTelegram(FakePlatform):
    """Updates wait here until a poll confirms them, so commands survive the bot's absence."""

    name = "telegram"

    def __init__(self):
        super().__init__()
        self.webhook_url = ""
        self.is_admin = False  # In every group.
        self.typed = {}  # What people wrote and is still there, by chat and message id.
        self.menu = None
        self.privacy_mode = False  # As for a bot that was set up for agents. A new bot has it on.
        self.unknown_methods = set()
        self.presses_expire = False
        self.unconfirmed = defaultdict(list)  # Account to (exchange, update).
        self._presses = {}
        self._moves = {}
        self._messages = {}
        self._last_polls = {}  # Account to (offset, start).
        self._polls_seen = Counter()
        self._polls_open = Counter()
        self._news = defaultdict(asyncio.Event)

    def settings(self, account="default"):
        token = f"{zlib.crc32(account.encode())}:fake-telegram-token-{account}"
        return {"token": self.issue(token, account), "api_url": self.url}

    async def connected(self, account="default"):
        await asyncio.sleep(0.01)  # Lets the poll of a bot that has just died close.
        seen = self._polls_seen[account]
        await until(lambda: self._polls_open[account] or self._polls_seen[account] > seen)

    def revoke(self, account="default"):
        super().revoke(account)
        self._news[account].set()

    def migrate(self, old_id, new_id, *, announce=True):
        """Turn a group into a supergroup. Unannounced, the bot learns of it only when it next posts there."""
        self._moves[str(old_id)] = int(new_id)
        for account in set(self._accounts.values()) if announce else ():
            exchange = Exchange(Address("telegram", str(old_id), account), "1")
            self._queue(exchange, self.message_event(exchange, None, migrate_to_chat_id=int(new_id)))

    async def command_anonymously(self, place, text="", *, as_channel=False):
        """Give a command as an anonymous admin, or in the name of one's channel."""
        exchange = await self._begin(place, "telegram:1087968824", "default", wait=True)
        message = self.command_event(exchange, text, 0)["message"]
        message["from"] |= {"is_bot": True, "username": "Channel_Bot" if as_channel else "GroupAnonymousBot"}
        message["sender_chat"] = {"id": -100999, "type": "channel"} if as_channel else message["chat"]
        return await self._finish(exchange, {"message": message})

    def command_event(self, exchange, text, age):
        return self.message_event(exchange, f"/tasks {text}".strip(), date=int(time.time() - age))

    def message_event(self, exchange, text, **fields):
        message = self._message(exchange.place, next(self.numbers)) | {"from": self._user(exchange), "text": text}
        if text and text.startswith("/"):
            message["entities"] = [{"type": "bot_command", "offset": 0, "length": len(text.split()[0])}]
        self.typed[exchange.place.to, str(message["message_id"])] = text
        return {"message": message | fields}

    def press_event(self, exchange, data):
        press_id = str(next(self.numbers))
        self._presses[press_id] = exchange
        message = self._message(exchange.place, exchange.pressed.id)
        press = {"id": press_id, "from": self._user(exchange), "chat_instance": "1", "data": data, "message": message}
        return {"callback_query": press}

    def reply_event(self, exchange, post, text):
        bot = {"id": zlib.crc32(post.account.encode()), "is_bot": True, "first_name": "Taskbell", "username": BOT_NAME}
        quoted = {"from": bot, "text": post.text, "entities": telegram_messages.link_entities(post.payload)}
        return self.message_event(exchange, text, reply_to_message=self._message(exchange.place, post.id) | quoted)

    fill_event = reply_event

    async def deliver(self, exchange, event):
        if self.privacy_mode and not exchange.place.is_direct and _is_private(event.get("message", {})):
            exchange.settled = True
        else:
            self._queue(exchange, event)

    def routes(self):
        return [web.route("*", "/bot{token}/{method}", self._call)]

    def too_many_requests(self, seconds):
        return _error(429, f"Too Many Requests: retry after {math.ceil(seconds)}", retry_after=math.ceil(seconds))

    def server_error(self):
        return _error(500, "Internal Server Error")

    def bad_payload(self, problem):
        return _error(400, f"Bad Request: {problem}")

    def _user(self, exchange):
        name = self.names.get(exchange.sender, f"User {exchange.sender}")
        return {"id": int(exchange.sender), "is_bot": False, "first_name": name}

    def _queue(self, exchange, event):
        self.unconfirmed[exchange.place.account].append((exchange, event | {"update_id": next(self.numbers)}))
        self._news[exchange.place.account].set()

    def _message(self, place, message_id):
        chat = {"id": int(place.to), "type": "private" if place.is_direct else "supergroup"}
        topic = {"message_thread_id": int(place.thread), "is_topic_message": True} if place.thread else {}
        return {"message_id": int(message_id), "date": int(time.time()), "chat": chat} | topic

    def _account(self, request):
        if account := self.account_of(request.match_info["token"]):
            return account
        raise Refusal(_error(401, "Unauthorized"))

    async def _call(self, request):
        account, method = self._account(request), request.match_info["method"]
        fields = {
            name: json.loads(value) if name in _JSON_FIELDS else value for name, value in (await request.post()).items()
        }
        match "" if method in self.unknown_methods else method:
            case "getMe":
                bot_id = int(request.match_info["token"].partition(":")[0])
                bot = {"id": bot_id, "is_bot": True, "first_name": "Taskbell", "username": BOT_NAME}
                return _ok(bot | {"can_read_all_group_messages": not self.privacy_mode})
            case "getUpdates":
                return await self._poll(request, account, fields)
            case "getWebhookInfo":
                return _ok({"url": self.webhook_url, "has_custom_certificate": False, "pending_update_count": 0})
            case "deleteWebhook":
                self.webhook_url = ""
                return _ok(True)
            case "setMyCommands":
                self.menu = [command["command"] for command in fields["commands"]]
                return _ok(True)
            case "answerCallbackQuery":
                return self._answer_press(fields)
            case "deleteMessage" if (key := (fields["chat_id"], fields["message_id"])) in self.typed:
                if key[0].startswith("-") and not self.is_admin:
                    return _error(400, "Bad Request: message can't be deleted")
                del self.typed[key]
                return _ok(True)
            case "deleteMessage":
                if not (post := self._messages.pop((account, fields["chat_id"], fields["message_id"]), None)):
                    return _error(400, "Bad Request: message to delete not found")
                post.is_deleted = True
                self.posts.remove(post)
                return _ok(True)
            case "sendMessage" | "sendDocument" | "sendPhoto" | "sendAnimation" | "editMessageText":
                place = Address("telegram", fields["chat_id"], account, fields.get("message_thread_id"))
                accept = self._edit if method == "editMessageText" else self._send
                return await self.posting(request, lambda: accept(place, fields), self._rates(place))
        return _error(404, "Not Found")

    def _rates(self, place):
        chat = (place.account, place.to)
        # "About one a second" allows short bursts.
        return [(chat, 3, 3), (place.account, 30, 1)] + ([] if place.is_direct else [(chat, 20, 60)])

    async def _poll(self, request, account, fields):
        queue, offset, now = self.unconfirmed[account], int(fields.get("offset", 0)), time.monotonic()
        last_offset, last_start = self._last_polls.get(account, (None, 0))
        self._last_polls[account] = (offset, now)
        limit = 1 if offset == last_offset and now < last_start + 0.5 else int(fields.get("limit", 100))
        while queue and queue[0][1]["update_id"] < offset:
            queue.pop(0)[0].settled = True
        self._polls_seen[account] += 1
        if not queue and not self.webhook_url:
            self._news[account].clear()
            self._polls_open[account] += 1
            try:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._news[account].wait(), float(fields.get("timeout", 0)))
            finally:
                self._polls_open[account] -= 1
        self._account(request)
        if self.webhook_url:
            return _error(409, "Conflict: can't use getUpdates method while webhook is active")
        return _ok([update for _, update in queue[:limit]])

    def _answer_press(self, fields):
        exchange = self._presses.pop(fields["callback_query_id"], None)
        if exchange is None or self.presses_expire:
            return _error(400, "Bad Request: query is too old and response timeout expired or query ID is invalid")
        if text := fields.get("text"):
            self.checked(require, len(text) <= 200, "MESSAGE_TOO_LONG")
            self.show(exchange.place, "", Shown(text), fields, exchange, is_reply=True, private=True)
        return _ok(True)

    def _check_place(self, place):
        if place.to in self._moves:
            moved = "Bad Request: group chat was upgraded to a supergroup chat"
            raise Refusal(_error(400, moved, migrate_to_chat_id=self._moves[place.to]))
        if self.is_refused(replace(place, thread=None)):
            raise Refusal(_error(403, f"Forbidden: bot was {'blocked by the user' if place.is_direct else 'kicked'}"))
        if place.thread == "1" or self.is_refused(place):
            raise Refusal(_error(400, "Bad Request: message thread not found"))

    def _send(self, place, fields):
        self._check_place(place)
        shown, file = self.checked(telegram_messages.read, fields), None
        kind = next((kind for kind in telegram_messages.FILE_FIELDS if kind in fields), None)
        if kind:
            document = fields.pop(kind)
            file = (document.filename, document.file.read())
            if kind == "photo" and (problem := telegram_messages.photo_problem(file[1])):
                return self.bad_payload(problem)
            self.checked(require, file[1], "file must be non-empty")
            if len(file[1]) > 50_000_000:
                self.violations.append(("file too large", file[0]))
                return _error(413, "Request Entity Too Large")
        # The API does not tell a reply from a notice, but the adapter sends only replies silently.
        is_reply = bool(fields.get("disable_notification"))
        post = self.show(place, str(next(self.numbers)), shown, fields, file=file, is_reply=is_reply)
        post.is_picture = kind in ("photo", "animation") and pictures.is_decodable(file[1])
        self._messages[place.account, place.to, post.id] = post
        return _ok(self._message(place, post.id))

    def _edit(self, place, fields):
        self._check_place(place)
        post = self._messages.get((place.account, place.to, fields["message_id"]))
        if post is None:
            return _error(400, "Bad Request: message to edit not found")
        edits = post.edits
        self.show_edit(post, self.checked(telegram_messages.read, fields), fields)
        if post.edits == edits:
            return _error(400, "Bad Request: message is not modified")
        return _ok(self._message(place, post.id))
