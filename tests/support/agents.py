"""A service whose agents are scripts."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from ledger.addresses import Address
from tests.fakes import slack, telegram
from tests.fakes.platform import Exchange
from tests.fakes.waiting import until
from tests.support.home import PEOPLE

SCRIPTED = [sys.executable, "-P", str(Path(__file__).parents[1] / "fakes" / "agent.py")]


def do(*steps):
    return f"DO {json.dumps(steps)}"


async def tell(fake, place, sender, text, reply_to=None, *, mention=True):
    """Say something to the bot, with a mention where the chat is shared. `reply_to` is one of its posts."""
    exchange, fields = Exchange(Address.parse(place), Address.parse(sender).platform_id), {}
    if fake.name == "telegram":
        name = f"@{telegram.BOT_NAME}"
        if reply_to:
            bot = {"id": 1, "is_bot": True, "first_name": "Taskbell", "username": telegram.BOT_NAME}
            chat = {"id": int(exchange.place.to), "type": "private"}
            fields = {"reply_to_message": {"message_id": int(reply_to.id), "date": 1, "chat": chat, "from": bot}}
    elif fake.name == "slack":
        name, fields = f"<@{slack.BOT_USER}>", {"thread_ts": reply_to.id} if reply_to else {}
    else:
        name = f"<@{fake.bot_user('default')['id']}>"
        fields = {"message_reference": {"message_id": reply_to.id, "channel_id": "1"}} if reply_to else {}
    await fake.connected()
    await fake.deliver(
        exchange,
        fake.message_event(exchange, f"{name} {text}" if mention and not exchange.place.is_direct else text, **fields),
    )


class Agents:
    def __init__(self, home):
        self.home = home
        self.folder = home.path / "agents"
        self.folder.mkdir()

    async def serve(self, fake, main=None, others=None, **settings):
        usual = {"command": SCRIPTED, "cwd": str(self.folder), "allow": ["me", "ana"]}
        agents = {name: usual | (own or {}) for name, own in {"main": main, "codex": {}, **(others or {})}.items()}
        settings["timing"] = {"kill_after": "300ms"} | settings.get("timing", {})
        self.home.configure(fake, agents=agents, **PEOPLE, **settings)
        await self.home.serve(env={"PASSED": "1", "NOT_PASSED": "1"})
        await fake.connected()
        return fake

    def on(self, kind, *steps):
        (self.folder / f"{kind}.json").write_text(json.dumps(steps))

    def heard(self, key="prompt"):
        log = self.folder / "heard.jsonl"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [record for record in map(json.loads, lines) if key in record]

    async def have_heard(self, count, key="prompt"):
        return await until(lambda: len(self.heard(key)) >= count and self.heard(key), 60)

    def let_go(self, name="go"):
        (self.folder / name).touch()


@pytest.fixture
def agents(home, fakes):
    yield (agents := Agents(home))
    for record in agents.heard("socket"):  # A service that is killed leaves these for its next start.
        if (folder := Path(record["socket"]).parent).name.startswith("taskbell-"):
            shutil.rmtree(folder, ignore_errors=True)
    if home.service:
        home.check_log()
    said = "".join(post.text for fake in fakes.values() for post in fake.posts)
    assert [
        leak for leak in ("TOOL OUTPUT", "A THOUGHT", "REPLAYED HISTORY", "HEARTBEAT_OK", "NO_REPLY") if leak in said
    ] == []
