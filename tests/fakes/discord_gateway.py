"""Discord's gateway on loopback, with sessions that can be resumed."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import web

from tests.fakes import discord_objects as objects

_DISPATCH, _HEARTBEAT, _IDENTIFY, _RESUME, _INVALID_SESSION, _HELLO, _HEARTBEAT_ACK = 0, 1, 2, 6, 9, 10, 11
_PRIVILEGED_INTENTS = 1 << 1 | 1 << 8 | 1 << 15


@dataclass
class _Session:
    id: str
    frames: list = field(default_factory=list)


class FakeGateway:
    def __init__(self, platform):
        self._platform = platform
        self.identifies = 0
        self.sessions = {}
        self.sockets = defaultdict(list)

    @property
    def url(self):
        return f"{self._platform.url.replace('http', 'ws')}/gateway"

    async def dispatch(self, account, name, data):
        """Without a socket the event waits for a resume. A new session never sees it."""
        if session := self.sessions.get(account):
            session.frames.append({"op": _DISPATCH, "t": name, "s": len(session.frames) + 1, "d": data})
            for socket in self.sockets[account][-1:]:
                with suppress(ConnectionError):
                    await socket.send_json(session.frames[-1])

    async def close(self, account, code):
        for socket in list(self.sockets[account]):
            await socket.close(code=code)

    async def serve(self, request):
        socket = web.WebSocketResponse(timeout=0.5)
        await socket.prepare(request)
        await socket.send_json({"op": _HELLO, "d": {"heartbeat_interval": 41250}})
        try:
            async for message in socket:
                frame = message.json()
                if frame["op"] == _HEARTBEAT:
                    await socket.send_json({"op": _HEARTBEAT_ACK})
                elif frame["op"] in (_IDENTIFY, _RESUME):
                    await self._sign_in(socket, frame["op"], frame["d"])
        except ConnectionError:
            pass
        finally:
            for sockets in self.sockets.values():
                if socket in sockets:
                    sockets.remove(socket)
        return socket

    async def _sign_in(self, socket, operation, data):
        account = self._platform.account_of(data["token"])
        session = self.sessions.get(account)
        if account is None or data.get("intents", 0) & _PRIVILEGED_INTENTS:
            await socket.close(code=4014 if account else 4004)
        elif operation == _IDENTIFY:
            self.identifies += 1
            session = self.sessions[account] = _Session(f"session-{self.identifies}")
            self.sockets[account].append(socket)
            bot, guilds = self._platform.bot_user(account), [{"id": objects.GUILD_ID, "unavailable": True}]
            ready = {"user": bot, "guilds": guilds, "resume_gateway_url": self.url, "session_id": session.id}
            await self.dispatch(account, "READY", ready)
            await self.dispatch(account, "GUILD_CREATE", objects.guild(bot))
        elif session and session.id == data["session_id"]:
            for frame in session.frames[data["seq"] :]:
                await socket.send_json(frame)
            self.sockets[account].append(socket)
            await self.dispatch(account, "RESUMED", {})
        else:
            await socket.send_json({"op": _INVALID_SESSION, "d": False})
